"""One target's quantisation: a float model that is proved, then the fewest float layers that meet the tolerance."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable, UsageError
from doctor.jobs.annotation import annotated
from doctor.jobs.quantization import Loss, Recipe, measure_loss
from doctor.jobs.repair import repair
from doctor.ports import Arrays
from doctor.proof.batch import Batch
from doctor.proof.candidate import Candidate, Step
from doctor.proof.doubts import doubt_about
from doctor.proof.goal import Goal
from doctor.proof.interface import interface_of
from doctor.proof.judging import Runner
from doctor.proof.script import Script
from doctor.proof.trial import Culprit, Outcome, Trial
from doctor.proof.verify import Proof
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.quantize.aware import convert_aware_graph
from doctor_fixers.quantize.layers import Layer
from doctor_fixers.quantize.planning import Planner
from doctor_fixers.quantize.quantizers import Plan

_LEAST_SAMPLES = 6
_MOST_HELD_BYTES = 256 * 2**20
_LAYERS_REPORTED = 200
# A result that is hardly smaller is no quantisation.
_LARGEST_SHARE = 0.85
# A difference in speed that is worth another model.
_SLOWER, _NOTICEABLE_SECONDS = 1.05, 2e-4
_TIMED_CALLS = 10
_LEFT_INTEGERS = "; integer layers were slower than float on this machine, and --keep-integers keeps them"


def quantize(trial: Trial, recipe: Recipe) -> tuple[Candidate, Proof] | Culprit:
    if reason := backend_class(trial.target).cannot_quantize(trial.target, recipe):
        return Culprit(f"{trial.target.title} cannot run this: {reason}")
    return _Job(trial, recipe).run()


@dataclass(frozen=True)
class _Measured:
    """`worst` is the user's own metric, if there is one."""

    losses: dict[str, Loss]
    worst: float
    samples: int


class _Job:
    def __init__(self, trial: Trial, recipe: Recipe) -> None:
        self.trial, self.recipe, evidence = trial, recipe, trial.evidence
        if evidence.no_reference:
            raise Unrepairable(f"the loss cannot be measured, because the source does not run: {evidence.no_reference}")
        count = evidence.supplied_count if evidence.feeds_every_input else 0
        if recipe.is_calibrated and count < _LEAST_SAMPLES:
            raise UsageError(
                f"--mode {recipe.mode} is calibrated on real inputs: give {_LEAST_SAMPLES} samples or more with --data"
            )
        self.is_real = count >= _LEAST_SAMPLES
        if self.is_real:
            # A third calibrates and a third tunes, as far as memory allows. All the rest is the proof, and is streamed.
            step = 3 * math.ceil(count * evidence.feed_bytes / (3 * _MOST_HELD_BYTES))
            self.calibration, self.tuning = (
                sum(evidence.stream(range(start, count, step)), Batch([], [])) for start in (0, 1)
            )
            self.held_back: Callable[[], Iterator[Batch]] = partial(
                evidence.stream, [index for index in range(count) if index % step > 1]
            )
        else:
            self.calibration, self.tuning = evidence.proof(1), evidence.proof(2)
            self.held_back = lambda: iter([evidence.proof(3)])
        if not (self.calibration.feeds and self.tuning.feeds):
            raise Unrepairable(
                "the loss cannot be measured, because the source refuses the inputs or gives NaN for them"
            )

    def run(self) -> tuple[Candidate, Proof] | Culprit:
        trial, recipe = self.trial, self.recipe
        # Per-channel scales need opset 13, and 16-bit ones opset 21.
        is_tflite = trial.target.home.written_format == "tflite"
        goal = (
            Goal("tflite") if is_tflite else Goal("onnx", 21 if recipe.mode == "int16x8" else 13, is_least_opset=True)
        )
        trial = self.trial = Trial(trial.target, trial.evidence, replace(goal, is_for_quantizer=True), trial.tried)
        if isinstance(found := repair(trial), Culprit):
            return found
        self.floating, self.float_proof = found
        self.layers: list[Layer] = []
        self.has_left_integers = False
        for candidate, plan in self._candidates():
            candidate = annotated(candidate, trial.evidence.subject, is_rewritten=True)
            interface = interface_of(trial, candidate, [])
            with Script(trial, candidate, interface) as script:
                measured = self._measure(script.run_twice, self.held_back())
            share = candidate.size / self.floating.size
            if measured.worst > recipe.allowed_loss:
                loss = f"the loss is {measured.worst:.3g}, past the tolerance of {recipe.allowed_loss}"
                trial.note("the samples held back", loss)
            elif share > _LARGEST_SHARE and not recipe.keep_float:
                trial.note("quantisation", f"the result is hardly smaller: {share:.0%} of the float model")
            else:
                return self._result(candidate, plan, measured, self._with_free_sizes(candidate) or interface)
        return trial.last_failure()

    def _measure(self, run: Runner, batches: Iterable[Batch]) -> _Measured:
        got, wanted, samples = list[Arrays](), list[Arrays](), 0
        for batch in batches:
            results, _ = run(batch.feeds)
            got, wanted = got + results, wanted + batch.expected * (len(results) // len(batch.feeds))
            samples += len(batch.feeds)
        got = [self.trial.evidence.subject.paired(own, expected) for own, expected in zip(got, wanted, strict=True)]
        names = wanted[0] if wanted else ()
        losses = {name: measure_loss([each[name] for each in got], [each[name] for each in wanted]) for name in names}
        if not (self.recipe.metric and wanted):
            return _Measured(losses, max((loss.worst for loss in losses.values()), default=math.inf), samples)
        shaped = [{n: own[n].reshape(want[n].shape) for n in want} for own, want in zip(got, wanted, strict=True)]
        return _Measured(losses, float(np.nan_to_num(self.recipe.metric(shaped, wanted), nan=np.inf)), samples)

    def _seconds(self, candidate: Candidate) -> float:
        """The quickest of several calls, which a busy machine disturbs least."""
        calls = _TIMED_CALLS if self.trial.target.home.has_true_latency() else 1
        return min(candidate.run(self.trial.worker, self.tuning.feeds[:1], calls)[1])

    def _with_free_sizes(self, candidate: Candidate) -> dict[str, Any] | None:
        """The interface with the most sizes free that the float model has, and that hold at this loss."""
        evidence = self.trial.evidence
        whole = () if self.float_proof.resize_failure else (evidence.sizes,)
        for resized in (*whole, evidence.batch_sizes) if self.float_proof.free_sizes else ():
            # Generated inputs lie outside the calibration, so the user's own rows make up the larger batch.
            batches = [self._of_real_rows(batch) or batch for batch in resized.values()]
            interface = interface_of(self.trial, candidate, batches)
            with contextlib.suppress(RuntimeFailure), Script(self.trial, candidate, interface) as script:
                if all(self._measure(script.run, [batch]).worst <= self.recipe.allowed_loss for batch in batches):
                    return interface
        return None

    def _of_real_rows(self, batch: Batch) -> Batch | None:
        [feed], rows = batch.feeds, self.tuning.feeds
        if any(not a.ndim or any(row[name].shape[1:] != a.shape[1:] for row in rows) for name, a in feed.items()):
            return None
        stacked = {
            name: np.resize(np.concatenate([row[name] for row in rows[:4]]), a.shape) for name, a in feed.items()
        }
        return Batch([stacked], self.trial.evidence.subject.evaluate([stacked]))

    def _candidates(self) -> Iterator[tuple[Candidate, Plan]]:
        trial, recipe = self.trial, self.recipe
        if recipe.input_stats:
            yield convert_aware_graph(trial, recipe), Plan([], [], {})
            return
        planner = Planner(trial, recipe, self.floating, self.calibration.feeds, self._tuning_loss)
        for candidate, plan in planner.candidates():
            self.layers = planner.layers
            if self._is_slow(candidate):
                trial.note(f"{recipe.mode} with {len(plan.keep)} layers in float", "it is slower than float here")
                with contextlib.suppress(RuntimeFailure):
                    storing = replace(recipe, is_weight_only=True)
                    plain = Planner(trial, storing, self.floating, self.calibration.feeds, self._tuning_loss)
                    self.layers, self.has_left_integers = plain.layers, True
                    yield plain.with_small_weights_alone()
                self.layers, self.has_left_integers = planner.layers, False
            yield candidate, plan

    def _is_slow(self, candidate: Candidate) -> bool:
        """Who asks for integer edges has another device in mind than this machine."""
        is_asked = self.recipe.keep_integers or self.recipe.io_type != "float" or self.recipe.mode == "float16"
        if is_asked or not self.trial.target.home.has_true_latency():
            return False
        return self._seconds(candidate) > _SLOWER * self._seconds(self.floating) + _NOTICEABLE_SECONDS

    def _tuning_loss(self, candidate: Candidate) -> float:
        return self._measure(partial(candidate.run, self.trial.worker), [self.tuning]).worst

    def _result(
        self, candidate: Candidate, plan: Plan, measured: _Measured, interface: dict[str, Any]
    ) -> tuple[Candidate, Proof]:
        recipe, evidence, losses = self.recipe, self.trial.evidence, measured.losses
        seconds, float_seconds = self._seconds(candidate), self._seconds(self.floating)
        errors = {name: loss.worst for name, loss in losses.items()}
        limit = f"{recipe.mode} costs up to {max(errors.values()):.2%} of an output's size"
        limit += "" if self.is_real else ", on generated inputs; measure it on real ones with --data"
        limit += (
            f"; it is {seconds / float_seconds:.1f} times slower than float here"
            if seconds > 1.1 * float_seconds and self.trial.target.home.has_true_latency()
            else ""
        )
        limit += _LEFT_INTEGERS if self.has_left_integers else ""
        weighted = [layer.node for layer in self.layers if layer.has_weights]
        held = tuple(node for node in weighted if node in plan.keep)
        summary = f"quantised to {recipe.mode}"
        summary += f", but {len(held)} of {len(weighted)} layers with weights compute in float" if held else ""
        summary += f", {len(plan.stored_small)} of them from 8-bit weights" if plan.stored_small else ""
        step = Step("quantize", summary, held, limit)
        details = {
            "mode": recipe.mode,
            "float_layers": plan.keep,
            "weight_only_layers": plan.stored_small,
            "calibration_samples": len(self.calibration.feeds) if recipe.is_calibrated else 0,
            "size": candidate.size,
            "float_size": self.floating.size,
            "float_latency_ms": round(float_seconds * 1000, 4),
            "outputs": {
                name: {"groups": dict(loss.groups), "top1_agreement": loss.top1_agreement, **loss.task}
                for name, loss in losses.items()
            },
            "layers": [
                {
                    "node": layer.node,
                    "op": layer.op,
                    "error": layer.error,
                    "effect": layer.effect,
                }
                for layer in sorted(self.layers, key=lambda layer: (-(layer.effect or 0), -layer.error))[
                    :_LAYERS_REPORTED
                ]
            ],
        }
        details |= {"metric": measured.worst} if recipe.metric else {}
        doubt = doubt_about(evidence, self.calibration.expected + self.tuning.expected, errors)
        outcome = Outcome("works", "", errors, seconds, tolerance=recipe.allowed_loss)
        flaws = self.float_proof.flaws
        proof = Proof(outcome, doubt, measured.samples, interface, flaws=flaws, details={"quantization": details})
        return replace(candidate, steps=(*candidate.steps, step), pinned=True), proof
