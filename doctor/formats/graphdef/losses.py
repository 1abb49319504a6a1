"""Finds the nodes that only compute a loss or a metric, where no name or operator says so."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from doctor.formats.graphdef.graph import GraphIndex, NodeDef, data_inputs, node_of

_GRADIENT = re.compile(r"(^|/)gradients(_\d+)?/")
_TOTALS = ("Mean", "Sum")
_COMPARISONS = ("Equal", "NotEqual", "InTopK", "InTopKV2", "SquaredDifference")
# What may follow the total or the comparison that makes a loss or a metric.
_AFTER_A_TOTAL = ("Add", "AddV2", "Cast", "Div", "Identity", "Mul", "Neg", "RealDiv", "Sqrt", "Sub")
# Next to a loss, these prepare a result for it.
_PREPARING = (
    "Abs", "ArgMax", "Cast", "Equal", "Greater", "GreaterEqual", "Less", "Log", "Log1p", "Neg", "Pow", "Round",
    "Square", "SquaredDifference", "ZerosLike",
)  # fmt: skip
# These may as well be a model's last step, so they count only inside a loss: the clipping before a Log, say.
_ARITHMETIC = (*_AFTER_A_TOTAL, *_TOTALS, "ClipByValue", "Exp", "Maximum", "Minimum", "Select", "SelectV2")


@dataclass
class Facts:
    """`sources` are the inputs whose values reach a node, and `depth` the most layers on the way."""

    sources: frozenset[str]
    depth: int
    loops: int
    is_training: bool


def mark_losses(graph: GraphIndex, order: list[NodeDef], facts: Mapping[str, Facts], has_optimiser: bool) -> None:
    """`order` has each node after its inputs. Labels are the inputs that reach no convolution or dense layer."""
    layers = [facts[node.name] for node in order if node.op in ("Conv2D", "MatMul")]
    features = frozenset().union(*(fact.sources for fact in layers if not fact.is_training))
    labelled = {name for name, fact in facts.items() if features and fact.depth and fact.sources - features}
    # Nodes that are found to be inside a loss, and not merely its last step.
    inside: set[str] = set()
    for node in reversed(order):
        fact = facts[node.name]
        if fact.is_training or not fact.depth:
            continue
        readers = [reader for reader in graph.readers.get(node.name, ()) if facts[reader.name].sources]
        readers = [reader for reader in readers if not _GRADIENT.search(reader.name)]
        is_left = all(facts[reader.name].is_training for reader in readers)
        if node.name in labelled:
            # Without an optimiser it may be a mask, unless it ends in a total or a comparison.
            fact.is_training = has_optimiser or (is_left and (bool(readers) or _ends_a_loss(graph, node, labelled)))
        elif is_left and _serves_a_loss(graph, node, readers, facts, inside, has_optimiser):
            fact.is_training = True
            inside.add(node.name)


def _ends_a_loss(graph: GraphIndex, node: NodeDef, labelled: set[str]) -> bool:
    while node.op in _AFTER_A_TOTAL:
        operands = [name for name in map(node_of, data_inputs(node)) if name in labelled]
        # A quotient of two such values normalises a masked result.
        if not operands or (len(operands) > 1 and node.op in ("Div", "RealDiv")):
            return False
        node = graph.nodes[operands[0]]
    return node.op in (*_TOTALS, *_COMPARISONS)


def _serves_a_loss(
    graph: GraphIndex,
    node: NodeDef,
    readers: list[NodeDef],
    facts: Mapping[str, Facts],
    inside: set[str],
    has_optimiser: bool,
) -> bool:
    """For a node that needs no label, and that nothing but training reads."""
    if has_optimiser and node.op in (*_AFTER_A_TOTAL, *_TOTALS) and graph.shape(node.name) == ():
        return True
    if not readers:
        return False
    if node.op in _PREPARING:
        return True
    operands = [facts[name] for name in map(node_of, data_inputs(node)) if name in facts]
    # An autoencoder's labels are its own input.
    compares = node.op in ("Sub", "Mul") and any(fact.sources and not fact.depth for fact in operands)
    is_guard = len([fact for fact in operands if fact.sources]) == 1 and _has_only_scalars(graph, node, facts)
    within = all(reader.name in inside for reader in readers)
    leads_on = all(reader.op != "ArgMax" for reader in readers)
    if node.op in _ARITHMETIC and within and leads_on:
        return compares or is_guard or node.op in _TOTALS or any(reader.op in _TOTALS for reader in readers)
    return node.op == "Reshape" and all("CrossEntropy" in reader.op for reader in readers)


def _has_only_scalars(graph: GraphIndex, node: NodeDef, facts: Mapping[str, Facts]) -> bool:
    """A bias has a value for each class, and so is part of the model."""
    others = [graph.producer(name) for name in data_inputs(node)]
    constants = [other for other in others if other is not None and not facts[other.name].sources]
    return all(other.op == "Const" and not other.attr["value"].tensor.tensor_shape.dim for other in constants)
