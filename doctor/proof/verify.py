"""The only place that says a model is right: loaded afresh, run twice, on inputs that the search did not use."""

from dataclasses import dataclass, field, replace
from typing import Any

from doctor.ports import Dims
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Outcome, Trial

# An error this close to the tolerance may cross it on another input, so it earns more samples.
_CLOSE = 0.25
_EXTRA_BATCHES = 4
_LEAST_CLEAR = 5


@dataclass(frozen=True)
class Proof:
    """`doubt` says why a model that runs is still unverified. `shapes` has None where two sizes were verified."""

    outcome: Outcome
    doubt: str | None = None
    samples: int = 0
    shapes: dict[str, Dims] = field(default_factory=dict)
    resize_failure: str | None = None
    # Set where the measure is not the usual one, as for `quantize`.
    tolerance: float | None = None
    details: dict[str, Any] = field(default_factory=dict)


class Verifier:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._unused = 0

    def prove(self, candidate: Candidate) -> Proof:
        trial, evidence = self._trial, self._trial.evidence
        trial.session.progress(f"{trial.target.label}: verifying")
        batches, outcomes, errors = [trial.batch], list[Outcome](), dict[str, float]()
        for index in range(self._unused, self._unused + 1 + _EXTRA_BATCHES):
            batch = evidence.proof(index)
            outcome = trial.judge(candidate, batch if batch.feeds else trial.batch, rounds=1 if outcomes else 2)
            if outcome.verdict == "not run":
                return Proof(
                    outcome, "its custom operators have no kernel here, so it was not run", shapes=dict(evidence.shapes)
                )
            if not outcome.works:
                # From here on the search knows these inputs, so they can prove nothing.
                trial.batch, self._unused = batch if batch.feeds else trial.batch, index + 1
                return Proof(outcome)
            batches.append(batch)
            outcomes.append(outcome)
            errors |= {name: max(error, errors.get(name, 0)) for name, error in outcome.errors.items()}
            toss_ups = sum(each.toss_ups for each in outcomes)
            samples = sum(len(each.feeds) for each in batches[1:]) - toss_ups
            doubt = evidence.doubt(batches, errors) or outcome.doubt
            if toss_ups and samples < max(_LEAST_CLEAR, 2 * toss_ups):
                doubt = (
                    f"on {toss_ups} of {samples + toss_ups} inputs a few ranked rows differ, as they do in a near tie"
                )
            settled = not doubt and max(errors.values(), default=0) <= _CLOSE * evidence.tolerance
            if settled or outcome.doubt or evidence.no_reference or evidence.random_outputs:
                break
        if not samples:
            doubt = doubt or "the source accepted no input beyond those that the search used"
        proof = Proof(replace(outcomes[0], errors=errors, toss_ups=toss_ups), doubt, samples, dict(evidence.shapes))
        return proof if candidate.pinned else self._at_second_size(candidate, proof)

    def _at_second_size(self, candidate: Candidate, proof: Proof) -> Proof:
        if not (batch := self._trial.evidence.resized):
            return proof
        if not (outcome := self._trial.judge(candidate, batch)).works:
            return replace(proof, resize_failure=str(outcome))
        shapes = {
            name: tuple(a if a == b else None for a, b in zip(shape, batch.feeds[0][name].shape, strict=True))
            for name, shape in proof.shapes.items()
        }
        return replace(proof, shapes=shapes)
