"""Finds what is left of training by its structure: switches, dropout and updates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from doctor.formats.graphdef.graph import GraphIndex, NodeDef, attr, data_inputs, tensor
from doctor.formats.graphdef.switches import SCALAR_OPS, SWITCHES, decide, live_nodes

PLACEHOLDERS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
UPDATES = ("AssignSub", "AssignAdd", "AssignSubVariableOp", "AssignAddVariableOp", "AssignMovingAvg")
_MOST_SETTING_NODES = 40
_TRAINING_NAME = re.compile(r"train|phase", re.IGNORECASE)


@dataclass(frozen=True)
class Dropout:
    """`node` gives `source`, masked and scaled by `factor`."""

    node: str
    source: str
    factor: str


def is_training_norm(node: NodeDef) -> bool:
    return bool(node.op.startswith("FusedBatchNorm") and ("is_training" not in node.attr or node.attr["is_training"].b))


def find_dropouts(graph: GraphIndex, nodes: list[NodeDef]) -> Iterator[Dropout]:
    """A scaled tensor under a random mask. Sampling that does not rescale is left alone."""
    for node in nodes:
        inputs = data_inputs(node)
        pairs = (
            (inputs, inputs[::-1]) if node.op == "Mul" else [inputs[:2]] if node.op in ("Select", "SelectV2") else ()
        )
        for pair in pairs:
            scaled = graph.producer(pair[1]) if len(pair) == 2 and _is_random_mask(graph, pair[0]) else None
            if (
                scaled is None
                or scaled.op not in ("Mul", "RealDiv", "Div")
                or len(operands := data_inputs(scaled)) != 2
            ):
                continue
            for source, factor in (operands, operands[::-1])[: 2 if scaled.op == "Mul" else 1]:
                if _is_setting(graph, factor) and not _is_setting(graph, source):
                    yield Dropout(node.name, source, factor)


def _is_setting(graph: GraphIndex, reference: str) -> bool:
    """Whether it is a little arithmetic on scalars."""
    pending = [reference]
    for _ in range(_MOST_SETTING_NODES):
        if not pending or (node := graph.producer(pending.pop())) is None:
            return not pending
        if node.op == "Const" and attr(node, "value").tensor.tensor_shape.dim:
            return False
        if node.op in PLACEHOLDERS and set(graph.shape(node.name) or ()) - {1}:
            return False
        if node.op not in (*SCALAR_OPS, *PLACEHOLDERS, *SWITCHES, "Const", "Merge"):
            return False
        pending += data_inputs(node)
    return False


def _is_random_mask(graph: GraphIndex, reference: str) -> bool:
    def before(name: str, *ops: str) -> list[str]:
        node = graph.producer(name)
        return data_inputs(node) if node is not None and node.op in ops else []

    pending = before((before(reference, "Cast") or [reference])[0], "Floor", "GreaterEqual", "Greater", "Less")
    for _ in range(4):
        if any(before(name, "RandomUniform", "StatelessRandomUniformV2") for name in pending):
            return True
        pending = [earlier for name in pending for earlier in before(name, "Add", "AddV2", "Mul")]
    return False


def inference_settings(graph: GraphIndex, outputs: list[str], fed: set[str], pins: dict[str, Any]) -> dict[str, Any]:
    """The value at inference of each placeholder that is only a training switch or a dropout rate."""
    cuts = fed | set(pins)
    order = graph.upstream(outputs, cuts)
    known = {name: value for name, value in pins.items() if isinstance(value, int | float)}
    scalars = [node for node in order if node.op in PLACEHOLDERS and set(graph.shape(node.name) or ()) <= {1}]
    settings: dict[str, Any] = {}

    def training_left(trial: dict[str, Any]) -> int:
        branches = decide(order, known | settings | trial, fed)
        live = live_nodes(graph, outputs, cuts, branches)
        for node in [node for node in live if node.op in ("If", "StatelessIf") and node.input]:
            taken = branches.scalars.get(tensor(node.input[0]))
            branch = graph.functions.get(attr(node, "then_branch" if taken else "else_branch").func.name)
            live += branch.node_def if branch else ()
        return sum(
            node.op.startswith("Random") or node.op in (*UPDATES, "SquaredDifference") or is_training_norm(node)
            for node in live
        )

    for node in scalars:
        if graph.dtype(name := tensor(node.name)) == "bool":
            off, on = training_left({name: False}), training_left({name: True})
            if off != on or _TRAINING_NAME.search(name):
                settings[name] = on < off
    for dropout in find_dropouts(graph, order):
        feeding = {node.name for node in graph.upstream([dropout.factor], cuts)}
        for name in (tensor(node.name) for node in scalars if node.name in feeding):
            # A keep probability leaves the tensor unscaled at 1, and a drop rate at 0.
            for value in () if name in settings else (1.0, 0.0):
                if decide(order, known | settings | {name: value}, fed).scalars.get(dropout.factor) == 1:
                    settings[name] = value
                    break
    return settings
