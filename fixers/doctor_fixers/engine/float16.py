"""Finds the tensors that overflow or cancel in float16, and keeps them in its range where that is exact."""

from collections.abc import Iterable, Sequence

import numpy as np

from doctor.proof.candidate import Step
from doctor.report.text import listed
from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Evaluator, Known
from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value, constant
from doctor_fixers.onnx.rescaling import ROOMY, rescaled

_LARGEST = float(np.finfo(np.float16).max)
# A difference this much smaller than its terms has about one of float16's three digits left.
_CANCELLED = 100


def fitted_to_float16(session: Session, graph: Graph, feeds: Sequence[Known]) -> tuple[Graph, list[Step], list[str]]:
    """The graph, the steps that led to it, and a phrase for each kind of trouble that is left."""
    steps = []
    if masking := [node for node in graph.nodes if _has_huge_constant(node)]:
        graph = rebuild(graph, _with_modest_constants, only=set(masking))
        steps.append(Step("narrow-masks", "brought masking constants into float16's range", _origins(masking)))
    peaks = _peaks(session, graph, feeds)
    if overflowing := _overflowing(graph, peaks, 2 * ROOMY):
        scaled = rescaled(graph, peaks)
        scaled_peaks = _peaks(session, scaled, feeds)
        if set(_overflowing(scaled, scaled_peaks, 2 * ROOMY)) < set(overflowing):
            graph, peaks = scaled, scaled_peaks
            steps.append(Step("rescale", "scaled by powers of two what would overflow in float16", overflowing))
    cancelling = _origins(node for node in graph.nodes if _cancels(node, peaks))
    troubles = {"overflow in": _overflowing(graph, peaks, _LARGEST), "digits cancel in": cancelling}
    return graph, steps, [f"{trouble} {listed(nodes)}" for trouble, nodes in troubles.items() if nodes]


def _origins(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.origin for node in nodes))


def _has_huge_constant(node: Node) -> bool:
    stored = (value.const for value in node.operands if value.const is not None and value.dtype == np.float32)
    return node.op in ("Add", "Mul", "Where", "Pad", "Clip") and any((np.abs(a) > 1e3 * _LARGEST).any() for a in stored)


def _with_modest_constants(node: Node) -> Results:
    """Such a constant stands for infinity. The trial shows whether a smaller one does as well."""

    def modest(value: Value) -> Value:
        return constant(value.const.clip(-ROOMY, ROOMY)) if value.const is not None and value.is_float else value

    return remake(node, [value and modest(value) for value in node.inputs])


def _peaks(session: Session, graph: Graph, feeds: Sequence[Known]) -> dict[Value, float]:
    """A mean counts as the sum that a kernel works it out from."""
    values = [value for node in graph.nodes for value in node.outputs if value.dtype == np.float32]
    if not values:
        return {}
    evaluator = Evaluator(session, graph.giving([op.ReduceMax(op.Abs(value), keepdims=0) for value in values]))
    try:
        seen = np.nan_to_num([evaluator(feed) for feed in feeds], posinf=0)
    finally:
        evaluator.discard()
    peaks = dict(zip(values, seen.max(axis=0).tolist(), strict=True))
    for node in graph.nodes:
        if node.op in ("ReduceMean", "GlobalAveragePool") and node[0].is_static and node.output in peaks:
            peaks[node.output] *= node[0].size / node.output.size
    return peaks


def _overflowing(graph: Graph, peaks: dict[Value, float], limit: float) -> tuple[str, ...]:
    return _origins(node for node in graph.nodes if any(peaks.get(value, 0) > limit for value in node.outputs))


def _cancels(node: Node, peaks: dict[Value, float]) -> bool:
    terms = max((peaks.get(value, 0) for value in node.operands), default=0)
    return node.op in ("Add", "Sub") and 0 < _CANCELLED * peaks.get(node.output, 0) < terms
