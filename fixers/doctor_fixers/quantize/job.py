"""One target's quantisation: a float model that is proved, then the fewest float layers that meet the tolerance."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doctor import formats
from doctor.errors import RuntimeFailure, Unrepairable, UsageError
from doctor.hints import Hints
from doctor.jobs.quantization import Loss, Recipe, measure_loss
from doctor.jobs.repair import repair
from doctor.proof.candidate import Candidate, Step
from doctor.proof.evidence import Batch
from doctor.proof.goal import Goal
from doctor.proof.subject import open_subject
from doctor.proof.trial import Culprit, Outcome, Trial
from doctor.proof.verify import Proof
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.quantize.aware import convert_aware_graph
from doctor_fixers.quantize.effects import with_effects
from doctor_fixers.quantize.layers import Layer, named_layers, rank_layers
from doctor_fixers.quantize.quantizers import Form, OnnxQuantizer, Quantizer, TFLiteQuantizer

_LEAST_SAMPLES = 6
_RANGE_SAMPLES = 8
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


class _Job:
    def __init__(self, trial: Trial, recipe: Recipe) -> None:
        self.trial, self.recipe, evidence = trial, recipe, trial.evidence
        if evidence.no_reference:
            raise Unrepairable(f"the loss cannot be measured, because the source does not run: {evidence.no_reference}")
        real = evidence.real_samples
        if recipe.is_calibrated and len(real.feeds) < _LEAST_SAMPLES:
            raise UsageError(
                f"--mode {recipe.mode} is calibrated on real inputs: give {_LEAST_SAMPLES} samples or more with --data"
            )
        self.is_real = len(real.feeds) >= _LEAST_SAMPLES
        samples = real if self.is_real else evidence.proof(1) + evidence.proof(2) + evidence.proof(3)
        self.calibration, self.tuning, self.proof = (
            Batch(samples.feeds[start::3], samples.expected[start::3]) for start in range(3)
        )

    def run(self) -> tuple[Candidate, Proof] | Culprit:
        trial, recipe = self.trial, self.recipe
        # Per-channel scales need opset 13, and 16-bit ones opset 21.
        is_tflite = trial.target.home.written_format == "tflite"
        goal = (
            Goal("tflite") if is_tflite else Goal("onnx", 21 if recipe.mode == "int16x8" else 13, is_least_opset=True)
        )
        trial = self.trial = Trial(trial.target, trial.evidence, goal, trial.tried)
        if isinstance(found := repair(trial), Culprit):
            return found
        self.floating, self.float_proof = found
        self.layers: list[Layer] = []
        for candidate, kept in [(convert_aware_graph(trial, recipe), [])] if recipe.input_stats else self._candidates():
            losses, seconds = self._measure(candidate, self.proof, rounds=2)
            if (worst := self._worst(losses)) > recipe.allowed_loss:
                trial.note(
                    "the samples held back", f"the loss is {worst:.3g}, past the tolerance of {recipe.allowed_loss}"
                )
            elif _size(candidate) > _LARGEST_SHARE * _size(self.floating) and not recipe.keep_float:
                trial.note("quantisation", "the result is no smaller than the float model")
            else:
                return self._result(candidate, kept, losses, seconds)
        return trial.last_failure()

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
                    made[count] = candidate, self._worst(self._measure(candidate, self.tuning)[0])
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
                    what, f"the least loss is {min(loss for _, loss in made.values()):.3g}, past the tolerance"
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

    def _measure(self, candidate: Candidate, batch: Batch, rounds: int = 1) -> tuple[dict[str, Loss], float]:
        results, seconds = candidate.run(self.trial.worker, batch.feeds, rounds)
        names = batch.expected[0]
        losses = {
            name: measure_loss([got[name] for got in results], [want[name] for want in batch.expected * rounds])
            for name in names
        }
        return losses, statistics.median(seconds)

    @staticmethod
    def _worst(losses: dict[str, Loss]) -> float:
        return max(loss.worst for loss in losses.values())

    def _result(
        self, candidate: Candidate, kept: list[str], losses: dict[str, Loss], seconds: float
    ) -> tuple[Candidate, Proof]:
        recipe, evidence = self.recipe, self.trial.evidence
        float_seconds = self._measure(self.floating, self.proof, rounds=2)[1]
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
        doubt = evidence.doubt([self.tuning, self.proof], errors)
        proof = Proof(
            Outcome("works", "", errors, seconds),
            doubt,
            len(self.proof.feeds),
            dict(evidence.shapes),
            tolerance=recipe.allowed_loss,
            details={"quantization": details},
        )
        return replace(candidate, steps=(*candidate.steps, step), pinned=True), proof
