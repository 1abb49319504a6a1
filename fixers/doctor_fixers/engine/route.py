"""The route through ONNX: from the smallest change to the most thorough one."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from doctor.errors import RuntimeFailure, UsageError, unknown_name
from doctor.formats.reader import format_title
from doctor.hints import DEFAULT_TOLERANCE, Shape
from doctor.ports import TO_NCHW, TO_NHWC, Arrays, State, show_shape
from doctor.proof.candidate import Candidate, Step
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor_fixers.engine.backend import Backend, backend_class
from doctor_fixers.engine.locate import first_failing_node, repair_in_context
from doctor_fixers.engine.probe import Known, isolate
from doctor_fixers.engine.search import STRICT_TOLERANCE, Search, Stuck
from doctor_fixers.onnx import layout, save
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Decline, Graph, Value, constant

_MOST_CONTEXT_REPAIRS = 12
# An error within this many tolerances may be rounding alone.
_DRIFT = 4
_NEAR = 0.2


@dataclass(frozen=True)
class Draft:
    """A source as a graph that ONNX Runtime can run. Its inputs and outputs have the source's names."""

    graph: Graph
    steps: tuple[Step, ...] = ()
    states: tuple[State, ...] = ()
    pinned: bool = False
    channels_last: bool = False
    run_options: Mapping[str, Any] = field(default_factory=dict)

    def then(self, graph: Graph, *steps: Step, **changes: Any) -> "Draft":
        return replace(self, graph=graph, steps=(*self.steps, *steps), **changes)


DraftAt = Callable[[bool], Draft | Culprit | None]


def is_open_to(trial: Trial) -> bool:
    """Whether the target's backend writes a format that will do."""
    return trial.wants(trial.target.home.written_format)


def backend_for(trial: Trial, graph: Graph) -> Backend:
    return backend_class(trial.target)(trial.target, trial.session, graph.opsets.get("", 0), trial.goal)


def candidates(trial: Trial, draft_at: DraftAt) -> Attempts:
    """`draft_at(pinned)` converts the source, or says why it cannot. It may use the input shapes when `pinned`."""
    for draft, is_last in _drafts(trial, draft_at) if is_open_to(trial) else ():
        if isinstance(draft, Draft):
            yield from _Attempt(trial, backend_for(trial, draft.graph), draft).candidates(is_last)
        elif draft:
            yield draft


def locate(trial: Trial, draft: Draft) -> Culprit | None:
    """The first node that the runtime fails alone, or else the one at which the model goes wrong."""
    graph = _pin_shapes(draft, trial.evidence.shapes, trial).graph
    backend = backend_for(trial, graph)
    search, feeds = (
        Search(backend, probing=True),
        [{value: feed[value.name] for value in graph.inputs} for feed in trial.batch.feeds],
    )
    try:
        if failing := next(search.failing(graph, feeds[0]), None):
            return Culprit(f"{failing[0]} fails alone: {failing[1]}", failing[0].origin, failing[0].name)
        if not any(map(backend.objection, graph.nodes)) and (
            node := first_failing_node(search, graph, feeds, trial.evidence.tolerance)
        ):
            return Culprit(f"{node} works alone, and fails after the nodes before it", node.origin, node.name)
    except RuntimeFailure:
        pass
    return None


def asked_shapes(trial: Trial) -> dict[str, Shape]:
    """The shapes that the user fixed with --input."""
    subject = trial.evidence.subject
    return {
        port.name: tuple(shape)
        for name, shape in subject.hints.inputs.items()
        if shape and (port := subject.input_named(name))
    }


def pinning_step(trial: Trial, shapes: Mapping[str, Shape]) -> Step | None:
    opened = [
        port.name for port in trial.evidence.subject.inputs if port.name in shapes and port.shape != shapes[port.name]
    ]
    listed = ", ".join(f"`{name}` {show_shape(shapes[name])}" for name in opened)
    limit = (
        f"it takes only {listed}; choose another shape with --input NAME=SHAPE"
        if set(opened) - set(asked_shapes(trial))
        else None
    )
    return Step("pin-shapes", f"fixed {listed}, and folded the size computations", limit=limit) if opened else None


def _drafts(trial: Trial, draft_at: DraftAt) -> Iterator[tuple[Draft | Culprit | None, bool]]:
    """Each gives up more than the one before; with each, whether its shapes are as fixed as they will get."""
    shapes, step = trial.evidence.shapes, pinning_step(trial, trial.evidence.shapes)
    if step and step.limit:
        free = draft_at(False)
        yield _pin_shapes(free, asked_shapes(trial), trial) if isinstance(free, Draft) else free, False
    if not isinstance(draft := draft_at(True), Draft):
        yield draft, True
        return
    draft = _pin_shapes(draft, shapes, trial)
    yield draft, True
    if narrowed := _pin_settings(draft, trial):
        yield narrowed, True
    if not backend_class(trial.target).is_fully_dynamic:
        from doctor_fixers.engine.bounded import bound_sizes

        if bounded := bound_sizes((narrowed or draft).graph):
            yield (
                (narrowed or draft).then(bounded, Step("bound-sizes", "padded data-dependent sizes to their bounds")),
                True,
            )


def _pin_shapes(draft: Draft, shapes: Mapping[str, Shape], trial: Trial) -> Draft:
    if not (step := pinning_step(trial, shapes)):
        return draft
    inputs = [Value(v.dtype, shapes[v.name], v.name) if v.name in shapes else v for v in draft.graph.inputs]
    return draft.then(rebuild(draft.graph, inputs=inputs), step, pinned=shapes is trial.evidence.shapes)


def _pin_settings(draft: Draft, trial: Trial) -> Draft | None:
    """Small integer inputs that are the same in every sample, such as a rate or a length, become constants."""
    feeds = trial.evidence.search.feeds + trial.evidence.proof(0).feeds
    fixed = {
        name: array
        for name, array in feeds[0].items()
        if array.dtype.kind in "biu" and array.size <= 8 and all(np.array_equal(feed[name], array) for feed in feeds)
    }
    if not fixed or len(fixed) == len(feeds[0]):
        return None
    inputs = [constant(fixed[v.name], v.dtype) if v.name in fixed else v for v in draft.graph.inputs]
    listed = ", ".join(f"`{name}` = {array.tolist()}" for name, array in fixed.items())
    step = Step("pin-settings", f"built in {listed}", limit=f"it ignores these inputs, and always uses {listed}")
    return draft.then(rebuild(draft.graph, inputs=inputs), step, pinned=True)


class _Attempt:
    def __init__(self, trial: Trial, backend: Backend, draft: Draft) -> None:
        self.trial, self.backend, self.draft = trial, backend, draft
        self._least_error = math.inf
        self.perm, self.turned_inputs, self.turned_outputs = self._layouts()
        graph = layout.transposed_outputs(draft.graph, self.turned_outputs, TO_NCHW)
        if self.turned_inputs:
            graph = layout.transposed_inputs(graph, self.turned_inputs, self.perm)
        self.graph, bindings = backend.adapt(graph)
        self.inputs = layout.with_transposes(bindings, self.turned_inputs, self.perm)
        self.what = format_title(trial.target.home.written_format).removesuffix(" model")
        self.what += f" after {draft.steps[-1].fixer}" if draft.steps else ""

    def candidates(self, is_last: bool) -> Attempts:
        trial = self.trial
        try:
            quick = Search(self.backend, probing=False, check_deadline=trial.check_deadline)
            written = self._settled(quick, None)
            yield from self._try(written, quick, self.what)
            if self.draft.run_options or trial.goal.custom_ops or (not is_last and not self.backend.takes_open_sizes):
                return
            trial.session.progress(f"{trial.target.label}: probing each kind of node")
            search = Search(self.backend, probing=True, check_deadline=trial.check_deadline)
            search.close_enough = max(search.close_enough, trial.evidence.tolerance)
            graph: Graph | None = self._settled(search, self._feeds()[-1])
            if graph and search.steps != quick.steps:
                yield from self._try(graph, search, f"{self.what}, with the failing nodes lowered")
            if is_last and 0 < self._least_error < _DRIFT * min(trial.evidence.tolerance, DEFAULT_TOLERANCE):
                # Rounding that adds up has no one node to blame, so each must be as exact as it can.
                strict = Search(self.backend, probing=True, check_deadline=trial.check_deadline)
                strict.tolerance = STRICT_TOLERANCE
                exact = self._settled(strict, self._feeds()[-1])
                if strict.steps != search.steps:
                    yield from self._try(exact, strict, f"{self.what}, with the least exact nodes lowered")
            for _ in range(_MOST_CONTEXT_REPAIRS if is_last or self.backend.is_fully_dynamic else 0):
                trial.session.progress(f"{trial.target.label}: bisecting")
                if not (graph := graph and repair_in_context(search, graph, self._feeds(), trial.evidence.tolerance)):
                    break
                yield from self._try(graph, search, f"{self.what}, with a fault located by bisection")
        except Stuck as stuck:
            trial.note(self.what, f"`{stuck.node.origin}`: {stuck}")
            yield self._blame(stuck)
        except RuntimeFailure as failure:
            trial.note(self.what, f"ONNX Runtime cannot evaluate it: {failure}")

    def _settled(self, search: Search, known: Known | None) -> Graph:
        graph = search.settle(self.graph, known)
        # Lowering may reveal that an output is constant, which some runtimes cannot return as it is.
        is_constant = any(value.const is not None for value in graph.outputs)
        return search.settle(self.backend.with_fetched_outputs(graph), known) if is_constant else graph

    def _try(self, graph: Graph, search: Search, what: str) -> Iterator[Candidate]:
        states = {name for state in self.draft.states for name in (state.name, state.next)}
        try:
            written = self.backend.candidate(graph, list(self.inputs))
        except Decline as reason:
            self.trial.note(what, str(reason))
            return
        fed = {port.source: port for port in written.inputs}
        sources = [port.name for port in self.trial.evidence.subject.inputs]
        outputs = [port for port in written.outputs if port.source not in states]
        shapes = {value.name: value for value in graph.inputs}
        candidate = replace(
            written,
            inputs=tuple(fed.get(name) or replace(written.outputs[0], source=name, name=None) for name in sources),
            outputs=layout.with_transposes(outputs, self.turned_outputs, TO_NHWC),
            states=tuple(
                replace(state, shape=tuple(shapes[state.name].dims), dtype=shapes[state.name].dtype.name)
                for state in self.draft.states
                if fed[state.name].name
            ),
            steps=(*self.draft.steps, *search.steps, self._writing_step()),
            pinned=self.draft.pinned,
            run_options=self.draft.run_options,
        )
        outcome = self.trial.run(candidate, what)
        self._least_error = min(self._least_error, max(outcome.errors.values(), default=math.inf))
        if outcome.works:
            yield candidate
        else:
            shutil.rmtree(candidate.folder)

    def _writing_step(self) -> Step:
        fed = {value.name: value.dtype for value in self.graph.inputs}
        narrowed = [
            v for v in self.draft.graph.inputs if v.dtype != fed[v.name] and v.dtype.itemsize > (4 if v.is_float else 2)
        ]
        listed = ", ".join(f"`{value.name}`" for value in narrowed)
        limit = (
            f"{listed} is fed as float32: about 7 digits, and whole numbers exact up to 16,777,216" if listed else None
        )
        if self.backend.has_only_float32 and any(node.output.dtype == np.float64 for node in self.draft.graph.nodes):
            limit = limit or "float64 is computed in float32: about 7 digits remain"
        return replace(self.backend.writing_step, limit=limit)

    def _layouts(self) -> tuple[tuple[int, ...], Sequence[str], Sequence[str]]:
        """Pictures enter in the layout that the runtime's users have them in, unless `convert` says which."""
        graph, goal = self.draft.graph, self.trial.goal
        if goal.format:
            inputs = dict(zip((value.name for value in graph.inputs), graph.inputs, strict=True))
            outputs = dict(zip(graph.names, graph.outputs, strict=True))
            return TO_NCHW, _four_axes(goal.inputs_as_nchw, inputs), _four_axes(goal.outputs_as_nchw, outputs)
        states = {state.name for state in self.draft.states}
        if self.backend.picture_layout == "NCHW" and self.draft.channels_last:
            return TO_NCHW, [name for name in layout.picture_inputs(graph, 3) if name not in states], ()
        if self.backend.picture_layout == "NHWC" and not self.draft.channels_last:
            return TO_NHWC, layout.picture_inputs(graph, 1), ()
        return TO_NCHW, (), ()

    def _feeds(self) -> list[Known]:
        rng = np.random.default_rng(0)
        states: Arrays = {s.name: rng.uniform(-0.5, 0.5, s.shape).astype(s.dtype) for s in self.draft.states}
        return [
            {
                value: port.apply((feed | states)[port.source])
                for value, port in zip(self.graph.inputs, self.inputs, strict=True)
            }
            for feed in self.trial.batch.feeds
        ]

    def _blame(self, stuck: Stuck) -> Culprit:
        node, path = stuck.node, self.trial.session.folder() / "reproducer.onnx"
        piece = replace(isolate(node)[0], opsets=self.graph.opsets)
        try:
            save.save(piece, path, save.lowest_opset(piece, getattr(self.backend, "opset", 13)))
        except Decline:
            path.unlink(missing_ok=True)
        for attempt in stuck.failure.tried:
            self.trial.note(f"lowering `{node.origin}`", attempt)
        advice = "cut the model before this node with --output, and do the rest in your own code"
        if not node.output.is_static and node.output.dtype is not None and all(v.is_static for v in self.graph.inputs):
            advice = f"the size of its result depends on the data; {advice}"
        if self._least_error < _NEAR:
            advice = f"the closest result is off by {self._least_error:.2g}; if that will do, allow it with --tolerance"
        return Culprit(str(stuck), node.origin, node.name, advice, path if path.exists() else None)


def _four_axes(names: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    resolved = []
    for name in names:
        if (full := name if name in values else f"{name}:0") not in values:
            raise unknown_name("input or output", name, values)
        if len(values[full].shape or ()) != 4:
            raise UsageError(f"`{name}` has the shape {show_shape(values[full].shape)}, and NCHW needs four axes")
        resolved.append(full)
    return resolved
