"""One target's quantisation: a float model that is proved, then the fewest float layers that meet the tolerance."""

import contextlib
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from doctor import formats
from doctor.errors import RuntimeFailure, Unrepairable, UsageError
from doctor.hints import Hints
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
from doctor.proof.subject import Subject, open_subject
from doctor.proof.trial import Culprit, Outcome, Trial
from doctor.proof.verify import Proof
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.quantize.aware import convert_aware_graph
from doctor_fixers.quantize.effects import with_effects
from doctor_fixers.quantize.layers import Layer, named_layers, rank_layers
from doctor_fixers.quantize.quantizers import Form, OnnxQuantizer, Quantizer, TFLiteQuantizer

_LEAST_SAMPLES = 6
_RANGE_SAMPLES = 8
_MOST_HELD_BYTES = 256 * 2**20
_LAYERS_REPORTED = 200
# The search aims below the tolerance, so that the result holds on the samples that it has not seen.
_MARGINS = (0.9, 0.6, 0.3)
# A result that is hardly smaller is no quantisation.
_LARGEST_SHARE = 0.97


def quantize(trial: Trial, recipe: Recipe) -> tuple[Candidate, Proof] | Culprit:
    if reason := backend_class(trial.target).cannot_quantize(trial.target, recipe):
        return Culprit(f"{trial.target.title} cannot run this: {reason}")
    return _Job(trial, recipe).run()


def _size(candidate: Candidate) -> int:
    return sum(path.stat().st_size for path in candidate.folder.glob(f"{candidate.model}*"))


@dataclass(frozen=True)
class _Measured:
    losses: dict[str, Loss]
    seconds: float
    samples: int

    @property
    def worst(self) -> float:
        return max((loss.worst for loss in self.losses.values()), default=math.inf)


def _measure(subject: Subject, run: Runner, batches: Iterable[Batch]) -> _Measured:
    got, wanted, seconds, samples = list[Arrays](), list[Arrays](), list[float](), 0
    for batch in batches:
        results, own = run(batch.feeds)
        got, wanted = got + results, wanted + batch.expected * (len(results) // len(batch.feeds))
        seconds, samples = seconds + own, samples + len(batch.feeds)
    got = [subject.paired(own, expected) for own, expected in zip(got, wanted, strict=True)]
    names = wanted[0] if wanted else ()
    losses = {name: measure_loss([each[name] for each in got], [each[name] for each in wanted]) for name in names}
    return _Measured(losses, statistics.median(seconds or [0]), samples)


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
        trial = self.trial = Trial(trial.target, trial.evidence, replace(goal, keeps_float_weights=True), trial.tried)
        if isinstance(found := repair(trial), Culprit):
            return found
        self.floating, self.float_proof = found
        self.layers: list[Layer] = []
        for candidate, kept in [(convert_aware_graph(trial, recipe), [])] if recipe.input_stats else self._candidates():
            candidate = annotated(candidate, trial.evidence.subject, is_rewritten=True)
            interface = interface_of(trial, candidate, [])
            with Script(trial, candidate, interface) as script:
                measured = _measure(self.trial.evidence.subject, script.run_twice, self.held_back())
            if measured.worst > recipe.allowed_loss:
                loss = f"the loss is {measured.worst:.3g}, past the tolerance of {recipe.allowed_loss}"
                trial.note("the samples held back", loss)
            elif _size(candidate) > _LARGEST_SHARE * _size(self.floating) and not recipe.keep_float:
                trial.note("quantisation", "the result is no smaller than the float model")
            else:
                return self._result(candidate, kept, measured, self._with_free_sizes(candidate) or interface)
        return trial.last_failure()

    def _with_free_sizes(self, candidate: Candidate) -> dict[str, Any] | None:
        """The interface with the most sizes free that the float model has, and that hold at this loss."""
        evidence = self.trial.evidence
        whole = () if self.float_proof.resize_failure else (evidence.sizes,)
        for resized in (*whole, evidence.batch_sizes) if self.float_proof.free_sizes else ():
            # Generated inputs lie outside the calibration, so the user's own rows make up the larger batch.
            batches = [self._of_real_rows(batch) or batch for batch in resized.values()]
            interface = interface_of(self.trial, candidate, batches)
            with contextlib.suppress(RuntimeFailure), Script(self.trial, candidate, interface) as script:
                if all(
                    _measure(evidence.subject, script.run, [batch]).worst <= self.recipe.allowed_loss
                    for batch in batches
                ):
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

    def _candidates(self) -> Iterator[tuple[Candidate, list[str]]]:
        trial, recipe = self.trial, self.recipe
        kind = TFLiteQuantizer if trial.target.home.written_format == "tflite" else OnnxQuantizer
        quantizer: Quantizer = kind(self.floating, recipe, trial.session)
        self._feeds = [
            {p.name: p.apply(feed[p.source]) for p in self.floating.inputs if p.name} for feed in self.calibration.feeds
        ]
        if self.floating.states:
            raise Unrepairable(
                "a model with state cannot be calibrated", advice="convert it first, and give --data for its states too"
            )
        source = formats.read(quantizer.model, Hints(), trial.session.folder)
        trial.session.progress(f"{trial.target.label}: measuring the layers' ranges")
        self._float_model: Any = open_subject(source, Hints(), trial.session)
        self.layers = rank_layers(self._float_model, self._feeds[:_RANGE_SAMPLES], recipe.mode)
        asked = named_layers(self.layers, recipe.keep_float)
        for form in quantizer.forms:
            yield from self._search(quantizer, form, asked)

    def _search(self, quantizer: Quantizer, form: Form, asked: list[str]) -> Iterator[tuple[Candidate, list[str]]]:
        what = " ".join([self.recipe.mode, *(f"{key}={value}" for key, value in form.items() if key != "signature")])
        made: dict[int, tuple[Candidate | None, float]] = {}

        def kept(count: int) -> list[str]:
            return list(dict.fromkeys(asked + [node for layer in self.layers[:count] for node in layer.float_group]))

        def loss_at(count: int) -> float:
            if count not in made:
                self.trial.session.progress(f"{self.trial.target.label}: {what}, {len(kept(count))} layers in float")
                try:
                    candidate = quantizer.write(form, kept(count), self._feeds if self.recipe.is_calibrated else [])
                    made[count] = candidate, self._tuning_loss(candidate)
                except RuntimeFailure as failure:
                    made[count] = None, float("inf")
                    self.trial.note(what, str(failure))
            return made[count][1]

        if loss_at(0) == float("inf") and not made[0][0]:
            return
        if loss_at(0) > _MARGINS[0] * self.recipe.allowed_loss and self.recipe.mode != "float16":
            self._measure_effects()
        low = -1
        for margin in _MARGINS:
            goal, high = margin * self.recipe.allowed_loss, low + 1
            while loss_at(high) > goal and high < len(self.layers):
                low, high = high, min(2 * high + 1, len(self.layers))
            while high - low > max(1, high // 8):
                middle = (low + high) // 2
                low, high = (low, middle) if loss_at(middle) <= goal else (middle, high)
            if not (candidate := made[high][0]) or loss_at(high) > self.recipe.allowed_loss:
                self.trial.note(
                    what, f"the least loss is {min(loss for _, loss in made.values()):.3g}, and {goal:.3g} was needed"
                )
                return
            yield candidate, kept(high)
            low = high

    def _measure_effects(self) -> None:
        if self.layers and self.layers[0].effect is None:
            self.trial.session.progress(f"{self.trial.target.label}: measuring each layer's effect")
            try:
                graph = self._float_model.draft.graph
                self.layers = with_effects(self.layers, graph, self._feeds[0], self.recipe.mode, self.trial.session)
            except (RuntimeFailure, Unrepairable) as error:
                self.trial.note("measuring each layer's effect", str(error))

    def _tuning_loss(self, candidate: Candidate) -> float:
        return _measure(self.trial.evidence.subject, partial(candidate.run, self.trial.worker), [self.tuning]).worst

    def _result(
        self, candidate: Candidate, kept: list[str], measured: _Measured, interface: dict[str, Any]
    ) -> tuple[Candidate, Proof]:
        recipe, evidence, losses, seconds = self.recipe, self.trial.evidence, measured.losses, measured.seconds
        with Script(self.trial, self.floating, self.float_proof.interface) as script:
            float_seconds = _measure(self.trial.evidence.subject, script.run_twice, [self.tuning]).seconds
        errors = {name: loss.worst for name, loss in losses.items()}
        limit = f"{recipe.mode} costs up to {max(errors.values()):.2%} of an output's size"
        limit += "" if self.is_real else ", on generated inputs; measure it on real ones with --data"
        limit += (
            f"; it is {seconds / float_seconds:.1f} times slower than float here"
            if seconds > 1.1 * float_seconds
            else ""
        )
        in_float = f", with {len(kept)} of its layers in float" if kept else ""
        step = Step("quantize", f"quantised to {recipe.mode}{in_float}", tuple(kept), limit)
        details = {
            "mode": recipe.mode,
            "float_layers": kept,
            "calibration_samples": len(self.calibration.feeds) if recipe.is_calibrated else 0,
            "size": _size(candidate),
            "float_size": _size(self.floating),
            "float_latency_ms": round(float_seconds * 1000, 4),
            "outputs": {
                name: {"groups": dict(loss.groups), "top1_agreement": loss.top1_agreement}
                for name, loss in losses.items()
            },
            "layers": [
                {
                    "node": layer.node,
                    "op": layer.op,
                    "error": min(layer.error, 1e9),
                    "effect": layer.effect and min(layer.effect, 1e9),
                }
                for layer in self.layers[:_LAYERS_REPORTED]
            ],
        }
        doubt = doubt_about(evidence, self.calibration.expected + self.tuning.expected, errors)
        outcome = Outcome("works", "", errors, seconds, tolerance=recipe.allowed_loss)
        flaws = self.float_proof.flaws
        proof = Proof(outcome, doubt, measured.samples, interface, flaws=flaws, details={"quantization": details})
        return replace(candidate, steps=(*candidate.steps, step), pinned=True), proof
