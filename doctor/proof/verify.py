"""The only place that says a model is right: through its own run.py, on inputs that the search did not use."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from doctor import registry
from doctor.errors import RuntimeFailure
from doctor.hints import DEFAULT_TOLERANCE
from doctor.ports import Arrays, show_shape
from doctor.proof.batch import Batch
from doctor.proof.candidate import Candidate, Flaw
from doctor.proof.doubts import doubt_about
from doctor.proof.edges import LARGE_INTEGERS
from doctor.proof.float16 import judge_in_float16
from doctor.proof.interface import interface_of
from doctor.proof.judging import Outcome, compare, judge, judge_edge
from doctor.proof.noise import MOST_TOLERANCE
from doctor.proof.script import Script
from doctor.proof.trial import Trial

# An error this close to the tolerance may cross it on another input, so it earns more samples.
_CLOSE = 0.25
_MOST_BATCHES = 5
# Zeros and pixels come first.
_FEW_EDGES = 2
# In tolerances.
_SLIGHT = 10
_LEAST_SAMPLES, _LEAST_BESIDE_TOSS_UPS = 3, 5
# A measured tolerance above this could hide a wrong layer, so the layers must be checked one by one.
_TELLING_TOLERANCE = 0.1


@dataclass(frozen=True)
class Proof:
    """`doubt` says why a model that runs is still unverified. `interface` is the manifest's account of its edges.

    `flaws` are the edge inputs and nodes that it gets wrong, and `resize_failure` says why a size is not free.
    """

    outcome: Outcome
    doubt: str | None = None
    samples: int = 0
    interface: dict[str, Any] = field(default_factory=dict)
    edge_samples: int = 0
    flaws: Sequence[Flaw] = ()
    resize_failure: str | None = None
    layers_checked: bool = False
    # For a decoder, the steps of generation that it matched.
    generated_steps: int = 0
    # For a runtime that prefers float16, how the model did in it.
    in_float16: Outcome | None = None
    # More entries for the manifest, as for `quantize`.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def serious_flaws(self) -> list[Flaw]:
        return [flaw for flaw in self.flaws if not (flaw.is_extreme or flaw.is_slight)]

    @property
    def needs_float32(self) -> bool:
        return self.in_float16 is not None and not self.in_float16.works

    @property
    def free_sizes(self) -> int:
        return sum(port["source_shape"].count(None) for port in self.interface["inputs"])


class Verifier:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._evidence = trial, trial.evidence
        self._unused = 0

    def prove(self, candidate: Candidate) -> Proof:
        trial, evidence = self._trial, self._evidence
        trial.session.progress(f"{trial.target.label}: verifying")
        resized = {} if candidate.pinned else evidence.sizes
        interface = interface_of(trial, candidate, list(resized.values()))
        with Script(trial, candidate, interface) as script:
            proof = self._at_first_size(candidate, script)
            is_run = proof.outcome.verdict == "works"
            failure = self._at_other_sizes(script, resized) if is_run else None
            if is_run and "generation" in resized and not failure:
                proof = self._with_first_step(script, proof)
        if failure:
            interface = self._narrowed(candidate)
        proof = replace(proof, interface=interface, resize_failure=failure)
        if is_run and trial.target.home.prefers_float16 and not evidence.no_reference:
            halved = judge_in_float16(trial, candidate, interface, proof.outcome.error)
            precision = "float16" if halved.works else "float32"
            proof = replace(proof, interface=interface | {"precision": precision}, in_float16=halved)
        return self._with_inner_evidence(candidate, proof) if is_run else proof

    def prove_view(self, view: Callable[[Arrays], tuple[Arrays, Arrays] | None]) -> Proof:
        """For a model with other outputs than the source's.

        `view(feed)` runs it, and gives its outputs and the reference's in one form, or None if they are both empty.
        """
        evidence, outcome, samples = self._evidence, Outcome("works"), 0
        for index in range(_MOST_BATCHES):
            for got, want in filter(None, map(view, evidence.proof(index).feeds)):
                own = compare(evidence, got, want, evidence.tolerance)
                outcome, samples = outcome.joined(own), samples + (not own.toss_ups)
            if not outcome.works or samples >= max(_LEAST_SAMPLES, 2 * len(outcome.toss_ups)):
                return Proof(outcome, samples=samples)
        empty = "the inputs tried give nothing to check it on; give real ones with --data"
        return Proof(outcome, _toss_up_doubt(outcome, samples) or empty, samples)

    def _at_first_size(self, candidate: Candidate, script: Script) -> Proof:
        trial, evidence = self._trial, self._evidence
        outcome, expected, samples, doubt = None, list(trial.batch.expected), 0, None
        edges, flaws = list[Arrays](), list[Flaw]()
        for index in range(self._unused, self._unused + _MOST_BATCHES):
            batch = evidence.proof(index)
            run = script.run if outcome or trial.is_crawling else script.run_twice
            own = judge(evidence, run, batch if batch.feeds else trial.batch)
            if trial.goal.excuses(own.message) and "library" not in candidate.run_options:
                return Proof(Outcome("not run"), "its custom operators have no kernel here, so it was not run")
            if not own.works:
                # From here on the search knows these inputs, so they can prove nothing.
                trial.learn(batch if batch.feeds else trial.batch)
                self._unused = index + 1
                return Proof(own)
            if not outcome:
                edges, flaws = self._on_edges(candidate, script)
            outcome = outcome.joined(own) if outcome else own
            expected += batch.expected
            samples += len(batch.feeds) - len(own.toss_ups)
            doubt = _toss_up_doubt(outcome, samples) or doubt_about(evidence, expected + edges, outcome.errors)
            is_settled = not doubt and outcome.error <= _CLOSE * evidence.tolerance
            if is_settled or outcome.doubt or evidence.no_reference or evidence.random_outputs:
                break
        assert outcome
        for batch in self._rest_of_the_data():
            if not (own := judge(evidence, script.run, batch)).works:
                trial.learn(batch)
                return Proof(own)
            outcome, samples = outcome.joined(own), samples + len(batch.feeds) - len(own.toss_ups)
        doubt = doubt or outcome.doubt or _toss_up_doubt(outcome, samples)
        if not samples:
            doubt = doubt or "the source accepted no input beyond those that the search used"
        return Proof(outcome, doubt, samples, edge_samples=len(edges), flaws=flaws)

    def _rest_of_the_data(self) -> Iterator[Batch]:
        if self._unused:
            # The user's first samples refuted an earlier candidate, or were passed over with those that did.
            yield from [batch for batch in [self._evidence.proof(0)] if batch.feeds and self._evidence.supplied_count]
        yield from self._evidence.stream()

    def _on_edges(self, candidate: Candidate, script: Script) -> tuple[list[Arrays], list[Flaw]]:
        """The reference outputs that the model matched, and its flaws."""
        matched, flaws, hard, given = [], [], [], self._evidence.given_inputs
        for edge, expected in self._evidence.edges[: _FEW_EDGES if self._trial.is_crawling else None]:
            # Such a runtime's limit on whole numbers is known, and is always stated.
            if edge.kind == LARGE_INTEGERS and self._trial.target.is_float_only:
                continue
            # A value that the user's data always has may be built in. One that we guessed may not.
            if any(name in given and not np.array_equal(edge.feed[name], v) for name, v in candidate.settings.items()):
                continue
            try:
                outcome = judge_edge(self._evidence, script.run([edge.feed])[0][0], edge, expected)
            except RuntimeFailure as failure:
                outcome = Outcome(failure.kind, str(failure))
                script.unload()
            if outcome and outcome.works:
                matched.append(expected)
            elif outcome:
                is_slight = 0 < outcome.error <= _SLIGHT * outcome.tolerance and outcome.error < _TELLING_TOLERANCE
                is_rounding = edge.magnifies_rounding and (is_slight or self._evidence.is_measured)
                text = f"on an input with {edge.kind}, {outcome.message}"
                flaws.append(Flaw(text, edge.is_extreme or is_rounding, is_slight=is_slight))
                hard.append(edge)
        self._trial.learn_hard_inputs([edge.feed for edge in sorted(hard, key=lambda edge: edge.is_extreme)])
        return matched, flaws

    def _at_other_sizes(self, script: Script, resized: dict[str, Batch]) -> str | None:
        """One loaded model meets each size in turn, and then the first again."""
        first = Batch(self._trial.batch.feeds[:1], self._trial.batch.expected[:1])
        for batch in [*resized.values(), first] if resized else ():
            if not (outcome := judge(self._evidence, script.run, batch)).works:
                self._trial.learn_hard_inputs(batch.feeds)
                shapes = ", ".join(f"`{name}` {show_shape(array.shape)}" for name, array in batch.feeds[0].items())
                return f"at {shapes}: {outcome}"
        return None

    def _with_first_step(self, script: Script, proof: Proof) -> Proof:
        """Few runtimes take an empty tensor, and no rewrite changes that."""
        evidence = self._evidence
        assert evidence.first_step
        steps = 1 + len(evidence.sizes["generation"].feeds)
        if (outcome := judge(evidence, script.run, evidence.first_step)).works:
            return replace(proof, generated_steps=steps)
        text = f"its cache cannot be empty ({outcome}); start with one position that the mask hides"
        return replace(proof, generated_steps=steps - 1, flaws=[*proof.flaws, Flaw(text, True, is_slight=True)])

    def _narrowed(self, candidate: Candidate) -> dict[str, Any]:
        """The interface of a model that fails at some size: with only its batch free if that works, or else none."""
        resized = self._evidence.batch_sizes
        interface = interface_of(self._trial, candidate, list(resized.values()))
        if resized:
            with Script(self._trial, candidate, interface) as script:
                if not self._at_other_sizes(script, resized):
                    return interface
        return interface_of(self._trial, candidate, [])

    def _with_inner_evidence(self, candidate: Candidate, proof: Proof) -> Proof:
        """What the outputs cannot show: nodes that no input pushed far enough, and a wrong layer under the noise."""
        if self._evidence.no_reference:
            return proof
        if candidate.audit:
            proof = replace(proof, flaws=[*proof.flaws, *candidate.audit(candidate)])
        is_exact = proof.outcome.error <= DEFAULT_TOLERANCE and not proof.outcome.toss_ups
        if not self._evidence.is_measured or is_exact or self._is_source(candidate):
            return proof
        fault = None
        with contextlib.suppress(RuntimeFailure):
            fault = candidate.check_layers(self._trial.batch.feeds[0]) if candidate.check_layers else None
        if fault:
            message = f"`{fault}` is more than a step off, even on the reference's own inputs to it"
            return Proof(Outcome("wrong numbers", message, proof.outcome.errors))
        proof = replace(proof, layers_checked=fault == "")
        # At the largest tolerance, the source's own kernels may well differ by more than it on another input.
        is_unbounded = fault is None or proof.outcome.tolerance >= MOST_TOLERANCE
        if is_unbounded and proof.outcome.error > _TELLING_TOLERANCE:
            doubt = f"rounding moves the source's outputs so far that an error of {proof.outcome.error:.2g} says little"
            return replace(proof, doubt=proof.doubt or doubt)
        return proof

    def _is_source(self, candidate: Candidate) -> bool:
        """The user's own file in its own framework is one of the twins."""
        framework = registry.readers()[self._evidence.subject.source.family].framework
        return not candidate.steps and self._trial.target.runtime == framework


def _toss_up_doubt(outcome: Outcome, samples: int) -> str | None:
    count = len(outcome.toss_ups)
    if count and samples < max(_LEAST_BESIDE_TOSS_UPS, 2 * count):
        return f"on {count} of {samples + count} inputs {outcome.toss_ups[0]}"
    return None
