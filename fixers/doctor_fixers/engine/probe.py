"""Runs pieces of a graph: in ONNX Runtime for the right values, and in the target for its verdict."""

import contextlib
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from doctor import limits
from doctor.errors import RuntimeFailure
from doctor.ports import show_shape
from doctor.proof.agreement import error_between, has_nan, where_defined
from doctor.proof.trial import Outcome
from doctor.runtimes.session import Session
from doctor_fixers.engine.backend import Backend
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import Results, rebuild
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.lowering import lowerings_for
from doctor_fixers.onnx.suppression import with_standard_operators

Known = Mapping[Value, np.ndarray]
# Old enough for every kernel to exist, and new enough for nearly every node to be written as it is.
_EVALUATION_OPSET = 21
# An unrolled loop gets a probe's time for each so many nodes.
_NODES_PER_PROBE = 2000


def evaluate(session: Session, graph: Graph, known: Known, wanted: Sequence[Value]) -> dict[Value, np.ndarray]:
    """`known` with the tensors among `wanted` added, from ONNX Runtime with its optimiser off."""
    missing = [v for v in dict.fromkeys(wanted) if v.const is None and v not in known and v.dtype is not None]
    if not missing:
        return dict(known)
    evaluator = Evaluator(session, graph.giving(missing), keep=False)
    try:
        return {**known, **dict(zip(missing, evaluator(known), strict=True))}
    finally:
        evaluator.discard()


class Evaluator:
    """A graph's outputs for its inputs' values, from ONNX Runtime with its optimiser off. It is loaded once if kept."""

    def __init__(self, session: Session, graph: Graph, keep: bool = True) -> None:
        used = [value for value in graph.inputs if value in graph.users]
        self._graph = with_standard_operators(replace(graph, inputs=used, names=()))
        self._session, self._keep = session, keep
        self._path: Path | None = None
        self.inputs = graph.inputs

    def __call__(self, known: Known) -> list[np.ndarray]:
        graph, names = self._graph, save.output_names(self._graph)
        feed = {value.name: known[value] for value in graph.inputs}
        try:
            reply = self._session.worker("ort").call(
                "run", model=str(self._written()), feeds=[feed], outputs=names, optimise=False, keep=self._keep
            )
        except RuntimeFailure as failure:
            # ONNX defines operators by others of its newest opset, which ONNX Runtime gets only a release later.
            if "is under development" not in str(failure) or (older := _an_opset_older(graph)).nodes == graph.nodes:
                raise
            self.discard()
            self._graph = older
            return self(known)
        return [reply["outputs"][0][name] for name in names]

    def discard(self) -> None:
        if self._path:
            shutil.rmtree(self._path.parent)
            self._path = None

    def _written(self) -> Path:
        if not self._path:
            path = self._session.folder() / "model.onnx"
            try:
                save.save(self._graph, path, save.lowest_opset(self._graph, _EVALUATION_OPSET))
            except Decline as reason:
                raise RuntimeFailure(str(reason)) from reason
            self._path = path
        return self._path


def _an_opset_older(graph: Graph) -> Graph:
    opset = save.lowest_opset(graph, _EVALUATION_OPSET) - 1

    def rewrite(node: Node) -> Results:
        for lowering in lowerings_for(node) if save.objection(node, opset) else ():
            with contextlib.suppress(Decline):
                return lowering.apply(node)
        return None

    return rebuild(graph, rewrite)


def isolate(node: Node) -> tuple[Graph, Node]:
    """A graph of this node alone. Its inputs stand for `node.variables`, in order."""
    inputs = {old: Value(old.dtype, old.shape, f"x{index}", old.declared) for index, old in enumerate(node.variables)}
    alone = replace(node, inputs=tuple(value and inputs.get(value, value) for value in node.inputs)).giving(
        node.outputs
    )
    return Graph(list(inputs.values()), alone.outputs), alone


def probe(
    backend: Backend,
    graph: Graph,
    known: Known | None,
    expected: Sequence[np.ndarray],
    tolerance: float,
    whole: bool = False,
    exact_shapes: bool = True,
    is_edge: bool = False,
) -> Outcome:
    """The target's verdict on a piece. With no values, only whether it loads.

    On an edge, only the places where the right value is finite count.
    """
    computed = [position for position, value in enumerate(graph.outputs) if value.const is None]
    if not computed:
        return Outcome("works")
    graph, expected = graph.giving([graph.outputs[n] for n in computed]), [expected[n] for n in computed if expected]
    try:
        adapted, inputs = backend.adapt(graph)
        candidate = backend.candidate(adapted, inputs)
    except Decline as reason:
        return Outcome("refused", str(reason))
    try:
        feeds = [] if known is None else [{value.name: known[value] for value in graph.inputs}]
        results, _ = candidate.run(
            backend.worker,
            feeds,
            backend.calls_per_probe,
            seconds=limits.CALL_SECONDS if whole else limits.PROBE_SECONDS * (1 + len(graph.nodes) / _NODES_PER_PROBE),
        )
    except RuntimeFailure as failure:
        return Outcome(failure.kind, str(failure), on_cpu=failure.on_cpu)
    finally:
        shutil.rmtree(candidate.folder)
    for got, want in zip(results[-1].values() if results else (), expected, strict=False):
        # Later nodes rely on the shape; OpenCV has no way to return fewer than two axes.
        if got.shape != want.shape and ((exact_shapes and 1 < want.ndim <= backend.most_rank) or got.size != want.size):
            message = f"it gives the shape {show_shape(got.shape)}, not {show_shape(want.shape)}"
            return Outcome("wrong numbers", message, {"": math.inf})
        # What a node makes of a NaN is its own affair, as long as the model's outputs come out right.
        got, want = where_defined(got, want) if is_edge or has_nan(want) else (got, want)
        if (error := error_between(got, want)) > max(tolerance, 4e-3 if want.dtype == np.float16 else 0):
            return Outcome("wrong numbers", f"its result is off by {error:.2g} of its size", {"": error})
    return Outcome("works")
