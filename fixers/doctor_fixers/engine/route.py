"""The route through ONNX: from the smallest change to the most thorough one."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.hints import Shape
from doctor.ports import show_shape
from doctor.proof.candidate import Step
from doctor.proof.roles import MOST_SETTINGS
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor_fixers.engine.attempt import Attempt
from doctor_fixers.engine.backend import Backend, backend_class
from doctor_fixers.engine.draft import Draft
from doctor_fixers.engine.locate import first_failing_node
from doctor_fixers.engine.search import Search
from doctor_fixers.engine.traced_batch import telling_batch
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Graph, Value, constant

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
            yield from Attempt(trial, backend_for(trial, draft.graph), draft).candidates(is_last)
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
    if step and step.limit and not trial.target.home.needs_fixed_sizes:
        free = draft_at(False)
        yield _pin_shapes(free, asked_shapes(trial), trial) if isinstance(free, Draft) else free, False
        if isinstance(free, Draft) and not trial.has_free_sizes:
            yield _with_traced_batch(free, trial), False
        if trial.has_sound_model:
            return
    if not isinstance(draft := draft_at(True), Draft):
        yield draft, True
        return
    draft = _pin_shapes(draft, shapes, trial)
    yield draft, True
    if trial.has_sound_model:
        return
    if narrowed := _pin_settings(draft, trial):
        yield narrowed, True
    if not backend_class(trial.target).is_fully_dynamic:
        from doctor_fixers.engine.bounded import bound_sizes

        if bounded := bound_sizes((narrowed or draft).graph):
            yield (
                (narrowed or draft).then(bounded, Step("bound-sizes", "padded data-dependent sizes to their bounds")),
                True,
            )


def _with_traced_batch(free: Draft, trial: Trial) -> Draft | None:
    """Every size is fixed but the batch."""
    evidence = trial.evidence
    opened = [port.name for port in evidence.subject.inputs if port.shape and port.shape[0] is None]
    is_plain = opened and all(evidence.shapes[name][0] == 1 for name in opened) and not asked_shapes(trial)
    backend = backend_for(trial, free.graph)
    if not is_plain or free.states or backend.is_fully_dynamic or not backend.takes_other_batches:
        return None
    values = sum(array.size for array in evidence.search.feeds[0].values())
    if not (batch := telling_batch(_pin_shapes(free, evidence.shapes, trial).graph, values)):
        return None
    shapes = {name: (batch, *shape[1:]) if name in opened else shape for name, shape in evidence.shapes.items()}
    inputs = [Value(value.dtype, shapes[value.name], value.name) for value in free.graph.inputs]
    step = Step("trace-batch", "folded the size computations, and kept the batch free")
    return free.then(rebuild(free.graph, inputs=inputs), step, traced_batch=batch)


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
        if array.dtype.kind in "biu"
        and array.size <= MOST_SETTINGS
        and all(np.array_equal(feed[name], array) for feed in feeds)
    }
    if not fixed or len(fixed) == len(feeds[0]):
        return None
    inputs = [constant(fixed[v.name], v.dtype) if v.name in fixed else v for v in draft.graph.inputs]
    listed = ", ".join(f"`{name}` = {array.tolist()}" for name, array in fixed.items())
    step = Step("pin-settings", f"built in {listed}", limit=f"it ignores these inputs, and always uses {listed}")
    return draft.then(rebuild(draft.graph, inputs=inputs), step, pinned=True, settings=fixed)
