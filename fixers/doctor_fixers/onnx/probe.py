"""Runs pieces of a graph: in ONNX Runtime for the right values, and in the target for its verdict."""

import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from doctor import limits
from doctor.agreement import error_between
from doctor.errors import RuntimeFailure
from doctor.ports import show_shape
from doctor.session import Session
from doctor.trial import Outcome
from doctor_fixers.onnx import save
from doctor_fixers.onnx.backends import Backend
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value

Known = Mapping[Value, np.ndarray]
# Old enough for every kernel to exist, and new enough for nearly every node to be written as it is.
_EVALUATION_OPSET = 21


def evaluate(session: Session, graph: Graph, known: Known, wanted: Sequence[Value]) -> dict[Value, np.ndarray]:
    """`known` with the tensors among `wanted` added, from ONNX Runtime with its optimiser off."""
    missing = [v for v in dict.fromkeys(wanted) if v.const is None and v not in known and v.dtype is not None]
    if not missing:
        return dict(known)
    piece = graph.giving(missing)
    piece = replace(piece, inputs=[value for value in piece.inputs if value in piece.users])
    folder, names = session.folder(), save.output_names(piece)
    try:
        save.save(piece, folder / "model.onnx", save.lowest_opset(piece, _EVALUATION_OPSET))
        feed = {value.name: known[value] for value in piece.inputs}
        reply = session.worker("ort").call(
            "run", model=str(folder / "model.onnx"), feeds=[feed], outputs=names, optimise=False
        )
    except Decline as reason:
        raise RuntimeFailure(str(reason)) from reason
    finally:
        shutil.rmtree(folder)
    return {**known, **{value: reply["outputs"][0][name] for value, name in zip(missing, names, strict=True)}}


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
) -> Outcome:
    """The target's verdict on a piece. With no values, only whether it loads."""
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
        # Some of OpenCV's layers go wrong only on the second call.
        rounds = 2 if backend.target.runtime == "opencv" else 1
        results, _ = candidate.run(
            backend.worker, feeds, rounds, seconds=limits.CALL_SECONDS if whole else limits.PROBE_SECONDS
        )
    except RuntimeFailure as failure:
        return Outcome(failure.kind, str(failure))
    finally:
        shutil.rmtree(candidate.folder)
    for got, want in zip(results[-1].values() if results else (), expected, strict=False):
        # Later nodes rely on the shape; OpenCV has no way to return fewer than two axes.
        if got.shape != want.shape and ((exact_shapes and want.ndim > 1) or got.size != want.size):
            message = f"it gives the shape {show_shape(got.shape)}, not {show_shape(want.shape)}"
            return Outcome("wrong numbers", message, {"": math.inf})
        if (error := error_between(got, want)) > max(tolerance, 4e-3 if want.dtype == np.float16 else 0):
            return Outcome("wrong numbers", f"its result is off by {error:.2g} of its range", {"": error})
    return Outcome("works")
