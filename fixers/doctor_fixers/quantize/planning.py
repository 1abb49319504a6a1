"""The search for the fewest layers to hold back from the quantiser."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from doctor import formats
from doctor.errors import RuntimeFailure, Unrepairable
from doctor.hints import Hints
from doctor.jobs.quantization import Recipe
from doctor.ports import Arrays
from doctor.proof.candidate import Candidate
from doctor.proof.subject import open_subject
from doctor.proof.trial import Trial
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.engine.probe import Known
from doctor_fixers.engine.route import backend_for
from doctor_fixers.engine.search import Search, Stuck
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.quantize.effects import owners, with_effects
from doctor_fixers.quantize.layers import Layer, measure_layers, named_layers
from doctor_fixers.quantize.preparation import prepared
from doctor_fixers.quantize.quantizers import Form, OnnxQuantizer, Plan, Quantizer, TFLiteQuantizer
from doctor_fixers.quantize.regions import unfit_for_integers, with_neighbours
from doctor_fixers.quantize.weights import has_weights, is_rounded

_MOST_SAMPLES = 64
# The search aims below the tolerance, so that the result holds on the samples that it has not seen.
_MARGINS = (0.9, 0.6, 0.3)


class Planner:
    """`loss_of` measures a model on the samples that steer the search."""

    def __init__(
        self,
        trial: Trial,
        recipe: Recipe,
        floating: Candidate,
        feeds: Sequence[Arrays],
        loss_of: Callable[[Candidate], float],
    ) -> None:
        self._trial, self._recipe, self._loss_of = trial, recipe, loss_of
        kind = TFLiteQuantizer if trial.target.home.written_format == "tflite" else OnnxQuantizer
        self._quantizer: Quantizer = kind(floating, recipe, trial.session)
        self._tried: dict[tuple[str, int], tuple[Candidate | None, float]] = {}
        self._open_float_model()
        self._feeds = self._as_fed(floating, feeds[:_MOST_SAMPLES])
        trial.session.progress(f"{trial.target.label}: measuring the layers' ranges")
        is_prepared = self._prepare()
        self.layers = measure_layers(self._float_model, self._feeds, recipe.mode)
        self._asked = named_layers(self.layers, recipe.keep_float)
        if is_prepared and recipe.mode != "float16":
            owned = owners(self._float_model.draft.graph, self.layers).items()
            self._asked += [name for node, name in owned if has_weights(node) and not is_rounded(node)]
        self._ranges = {layer.tensor: (layer.low, layer.high) for layer in self.layers}
        for name in (name for name, array in self._feeds[0].items() if array.dtype.kind == "f"):
            low, high = (join([join(feed[name], initial=0) for feed in self._feeds]) for join in (np.min, np.max))
            self._ranges[name] = float(low), float(high)

    def candidates(self) -> Iterator[tuple[Candidate, Plan]]:
        """Each is within the tolerance on the steering samples, and holds back more than the one before."""
        forms, goal = self._quantizer.forms, _MARGINS[0] * self._recipe.allowed_loss
        # A form that needs no layer held back is better than any that does.
        first = next((form for form in forms if self._made(form, 0)[1] <= goal), None)
        if first is not None:
            yield from self._search(first)
        for form in sorted((form for form in forms if form is not first), key=lambda form: self._made(form, 0)[1]):
            yield from self._search(form)

    def with_small_weights_alone(self) -> tuple[Candidate, Plan]:
        """No layer computes in integers, so it is as fast as float."""
        plan = self._plan(len(self.layers))
        return self._quantizer.write(self._quantizer.forms[0], plan, self._feeds[0]), plan

    def _open_float_model(self) -> None:
        session, floating = self._trial.session, self._quantizer.floating
        source = formats.read(floating.folder / floating.model, Hints(), session.folder)
        self._float_model: Any = open_subject(source, Hints(), session)

    def _as_fed(self, floating: Candidate, feeds: Sequence[Arrays]) -> list[Arrays]:
        """A state has the values that the samples before have left in it."""
        states, fed = {state.name: np.zeros(state.shape, state.dtype) for state in floating.states}, []
        for feed in feeds:
            fed.append(states | {port.name: port.apply(feed[port.source]) for port in floating.inputs if port.name})
            if states:
                [outputs] = self._float_model.evaluate(fed[-1:])
                states = {s.name: outputs[s.next].reshape(s.shape).astype(s.dtype) for s in floating.states}
        return fed

    def _known(self) -> list[Known]:
        return [{value: feed[value.name] for value in self._float_model.draft.graph.inputs} for feed in self._feeds]

    def _prepare(self) -> bool:
        """The quantiser gets the model as it is if the rewritten one will not do."""
        trial, floating = self._trial, self._quantizer.floating
        try:
            graph = self._float_model.draft.graph
            graph, steps = prepared(graph, self._known(), self._recipe, trial.session)
            if steps:
                backend, folder = backend_for(trial, graph), trial.session.folder()
                name = backend.write(Search(backend, probing=False).settle(backend.adapt(graph)[0], None), folder)
                rewritten = replace(floating, folder=folder, model=name, steps=(*floating.steps, *steps))
                if (loss := self._loss_of(rewritten)) > self._recipe.allowed_loss:
                    raise Decline(f"they alone lose {loss:.3g}")
                self._quantizer = type(self._quantizer)(rewritten, self._recipe, trial.session)
                self._open_float_model()
        except (Decline, RuntimeFailure, Stuck, Unrepairable) as error:
            trial.note("the rewrites in front of the quantiser", str(error))
            return False
        return True

    def _worst_first(self) -> list[Layer]:
        return sorted(self.layers, key=lambda layer: -(layer.error if layer.effect is None else layer.effect))

    def _plan(self, count: int, is_whole: bool = False) -> Plan:
        """The worst `count` layers compute in float.

        `is_whole` leaves in integers even those that are unfit for them, for a device that has nothing else.
        """
        mode, worst = self._recipe.mode, self._worst_first()
        # A result stays unrounded only if its readers take float too.
        floating = {node for layer in worst[:count] for node in (layer.node, *layer.readers)}.union(self._asked)
        keep = [layer.node for layer in self.layers if layer.node in floating]
        if self._recipe.is_calibrated and not is_whole:
            keep = with_neighbours(self.layers, floating | unfit_for_integers(self.layers))
        may_shrink = mode != "float16" and backend_class(self._trial.target).unpacks_weights
        weighted = {layer.node for layer in worst if layer.has_weights and may_shrink}.difference(self._asked)
        return Plan(keep, [node for node in keep if node in weighted], self._ranges)

    def _title(self, form: Form) -> str:
        return " ".join([self._recipe.mode, *(f"{key}={value}" for key, value in form.items() if key != "signature")])

    def _attempt(self, form: Form, plan: Plan) -> tuple[Candidate | None, float]:
        trial = self._trial
        trial.session.progress(f"{trial.target.label}: {self._title(form)}, {len(plan.keep)} layers in float")
        try:
            candidate = self._quantizer.write(form, plan, self._feeds[0])
            loss = self._loss_of(candidate)
        except RuntimeFailure as failure:
            trial.note(self._title(form), str(failure))
            return None, math.inf
        trial.note(f"{self._title(form)}, {len(plan.keep)} layers in float", f"the loss is {loss:.3g}")
        return candidate, loss

    def _made(self, form: Form, count: int) -> tuple[Candidate | None, float]:
        if (key := (self._title(form), count)) not in self._tried:
            self._tried[key] = self._attempt(form, self._plan(count))
        return self._tried[key]

    def _search(self, form: Form) -> Iterator[tuple[Candidate, Plan]]:
        recipe = self._recipe

        def loss_at(count: int) -> float:
            return self._made(form, count)[1]

        if recipe.io_type != "float":
            whole, loss = self._attempt(form, plan := self._plan(0, is_whole=True))
            if whole and loss <= _MARGINS[0] * recipe.allowed_loss:
                yield whole, plan
        if not self._made(form, 0)[0]:
            return
        if loss_at(0) > _MARGINS[0] * recipe.allowed_loss and recipe.mode != "float16":
            self._measure_effects()
        low, most = -1, len(self.layers)
        for margin in _MARGINS:
            goal, high = margin * recipe.allowed_loss, min(low + 1, most)
            while loss_at(high) > goal and high < most:
                low, high = high, min(4 * high + 1, most)
            while high - low > max(1, high // 4):
                middle = (low + high) // 2
                low, high = (low, middle) if loss_at(middle) <= goal else (middle, high)
            if not (candidate := self._made(form, high)[0]) or loss_at(high) > recipe.allowed_loss:
                return
            yield candidate, self._plan(high)
            low = high

    def _measure_effects(self) -> None:
        if all(layer.effect is None for layer in self.layers):
            trial = self._trial
            trial.session.progress(f"{trial.target.label}: measuring each layer's effect")
            try:
                graph = self._float_model.draft.graph
                self.layers = with_effects(self.layers, graph, self._known(), self._recipe.mode, trial.session)
            except (RuntimeFailure, Unrepairable) as error:
                trial.note("measuring each layer's effect", str(error))
