"""Rewrites of the float model that leave the quantiser less to lose."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from doctor.jobs.quantization import Recipe
from doctor.proof.candidate import Step
from doctor.runtimes.session import Session
from doctor_fixers.engine.float16 import fitted_to_float16
from doctor_fixers.engine.probe import Evaluator, Known
from doctor_fixers.onnx.build import make, op, rebuild
from doctor_fixers.onnx.graph import KEEP, Graph, Node, Value, constant
from doctor_fixers.onnx.shaping import as_float
from doctor_fixers.quantize.equalising import equalised, is_convolution, without_outliers
from doctor_fixers.quantize.weights import has_weights, in_steps, rounded_operands, with_rounded_weights

_LEAST_TABLE = 2**14
# Of the loss allowed. The rest is for the activations.
_WEIGHTS_SHARE = 0.5


def prepared(graph: Graph, feeds: Sequence[Known], recipe: Recipe, session: Session) -> tuple[Graph, list[Step]]:
    def chosen(is_wanted: Callable[[Node], bool]) -> list[Node]:
        kept = set(recipe.keep_float)
        return [node for node in graph.nodes if is_wanted(node) and kept.isdisjoint((node.origin, node.name))]

    stored = dict[Value, tuple[Value, Value]]()
    graph = rebuild(graph, partial(_from_small_table, stored=stored), only=set(tables := chosen(_is_look_up)))
    steps = _step("quantize-tables", "stored the embedding tables in 8 bits, with a scale for each row", tables)
    if recipe.mode == "float16":
        graph, rescaling, _ = fitted_to_float16(session, graph, feeds)
        return graph, steps + rescaling
    if recipe.is_calibrated and recipe.per_channel and not recipe.is_weight_only and chosen(is_convolution):
        pictures = [value for node in graph.nodes for value in node.outputs if _has_channels(value)]
        graph, nodes = equalised(graph, _statistic("ReduceMax", graph, pictures, 1, feeds, session))
        steps += _step("equalise", "equalised the ranges of channels across layers", nodes)
    products = [] if recipe.is_weight_only else chosen(_is_product)
    peaks = _statistic("ReduceMax", graph, [node[0] for node in products], -1, feeds, session)
    graph, nodes = without_outliers(graph, {node: peaks[node[0]] for node in products})
    steps += _step("move-outliers", "moved the activations' outliers into the weights", nodes)
    if not (layers := chosen(has_weights)):
        return graph, steps
    # Generated inputs say nothing of the means of real ones.
    corrected = [node[0] for node in layers if is_convolution(node) and recipe.is_calibrated]
    means = _statistic("ReduceMean", graph, corrected, 1, feeds, session)
    operands = {
        node: rounded_operands(node, means.get(node[0]) if is_convolution(node) else None, recipe.per_channel)
        for node in layers
    }
    graph, spared = with_rounded_weights(graph, operands, feeds, _WEIGHTS_SHARE * recipe.allowed_loss, session)
    summary = "rounded the weights" + ", and corrected the biases for that" * bool(means)
    return graph, steps + _step("round-weights", summary, [node for node in layers if node not in spared])


def _step(id: str, summary: str, nodes: Collection[Node]) -> list[Step]:
    return [Step(id, summary, tuple(node.origin for node in nodes))] if nodes else []


def _has_channels(value: Value) -> bool:
    return value.dtype == np.float32 and len(value.shape or ()) > 2


def _is_product(node: Node) -> bool:
    return node.op == "MatMul" and has_weights(node) and len(node[0].shape or ()) > 1


def _is_look_up(node: Node) -> bool:
    is_table = node.op == "Gather" and node[0].const is not None and node[0].dtype == np.float32
    return is_table and node[0].rank == 2 and node[0].size >= _LEAST_TABLE and node.attr("axis") == 0


def _statistic(
    reduction: str, graph: Graph, values: list[Value], axis: int, feeds: Sequence[Known], session: Session
) -> dict[Value, np.ndarray]:
    """For each channel of each tensor, its largest size (ReduceMax) or its mean over all the feeds."""
    if not (values := list(dict.fromkeys(values))):
        return {}
    is_peak = reduction == "ReduceMax"
    reduced = [
        make(reduction, [op.Abs(v) if is_peak else v, np.delete(range(v.rank), axis)], {"keepdims": 0})[0]
        for v in values
    ]
    evaluator = Evaluator(session, graph.giving(reduced))
    try:
        seen = zip(*map(evaluator, feeds), strict=True)
    finally:
        evaluator.discard()
    join: Any = np.max if is_peak else np.mean
    return {value: np.nan_to_num(join(arrays, axis=0)) for value, arrays in zip(values, seen, strict=True)}


def _from_small_table(node: Node, stored: dict[Value, tuple[Value, Value]]) -> Value:
    """Only the rows that are looked up become float."""
    if node[0] not in stored:
        codes, steps = in_steps(node[0].array)
        stored[node[0]] = constant(codes), constant(steps)
    codes_of, steps_of = (make("Gather", [part, node[1]], tags=frozenset({KEEP}))[0] for part in stored[node[0]])
    return as_float(codes_of) * steps_of
