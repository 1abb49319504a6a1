"""The comparisons, branches and score thresholds of our graph, for the verifier to steer inputs by."""

from collections.abc import Sequence

import numpy as np

from doctor.ports import Arrays
from doctor.proof.decisions import Decision, Kind, Watch, margin
from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Evaluator
from doctor_fixers.onnx.graph import SUPPRESS, Graph, Node, Value, constant

_ORDERS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# Any operator whose name matches may be a decision.
DECIDING = "greater|less|equal|^if$|threshold|binarizer|suppress|isnan|isinf|imputer"


def varying_values(graph: Graph) -> set[Value]:
    """The values that depend on the inputs' content."""
    varying = set(graph.inputs)
    for node in graph.nodes:
        if node.op not in ("Shape", "Size") and varying.intersection(node.operands):
            varying.update(node.outputs)
    return varying


def watch(graph: Graph, session: Session) -> Watch | None:
    """Comparisons inside loops and branches are not watched."""
    varying, decisions, pairs = varying_values(graph), [], []
    for node in (node for node in graph.nodes if varying.intersection(node.operands)):
        if _tests_for_nan(node):
            decisions.append(Decision(node.origin, "special", np.nan))
        elif node.op == "IsInf":
            decisions.append(Decision(node.origin, "special", np.inf))
        elif (found := _compared(node)) and all(
            value.dtype is not None and value.dtype.kind in "biuf" for value in found[1:]
        ):
            kind, one, other = found
            numbers = [value.array.item() for value in (one, other) if value.const is not None and value.size == 1]
            decisions.append(Decision(node.origin, kind, numbers[0] if numbers else None))
            pairs.append((one, other))
    if not decisions:
        return None
    computed = list({value: None for pair in pairs for value in pair if value.const is None})
    evaluator = Evaluator(session, graph.giving(computed))

    def margins(feed: Arrays) -> Sequence[np.ndarray]:
        # A variable that became an input starts as zeros.
        given = {v: feed[v.name] if v.name in feed else np.zeros(v.dims, v.dtype) for v in graph.inputs}
        known = dict(zip(computed, evaluator(given), strict=True))
        return [margin(*(known.get(value, value.const) for value in pair)) for pair in pairs]

    return Watch(decisions, margins)


def _tests_for_nan(node: Node) -> bool:
    if node.name == "Imputer":
        return bool(np.isnan(node.attr("replaced_value_float")))
    return node.op == "IsNaN" or (node.op == "Equal" and node[0] is node[1])


def _compared(node: Node) -> tuple[Kind, Value, Value] | None:
    if node.op in _ORDERS:
        return "order", node[0], node[1]
    if node.op == "Equal":
        return "equality", node[0], node[1]
    if node.op == "If" and not node[0].made_by("Equal", *_ORDERS):
        return "order", node[0], constant(0.5)
    if node.name in ("ThresholdedRelu", "Binarizer"):
        return "order", node[0], constant(node.attr("alpha", node.attr("threshold")))
    if node.name == "Imputer" and node[0].is_float:
        return "equality", node[0], constant(node.attr("replaced_value_float"))
    if node.op == "NonMaxSuppression" and node.input(4):
        return "scores", node[1], node[4]
    return ("scores", node[1], constant(node.attr("threshold"))) if node.op == SUPPRESS else None
