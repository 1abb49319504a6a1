"""Removes what only training needs."""

from collections.abc import Callable, Iterator
from typing import Any

from doctor.formats.graphdef.graph import PASS_THROUGH, GraphIndex, attr, const_array, data_inputs, node_of, tensor
from doctor.formats.graphdef.switches import MERGES, SWITCHES, decide
from doctor.formats.graphdef.training import UPDATES, find_dropouts, is_training_norm
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import become, drop_control_inputs, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.tables import FILL


def take_decided_branches(network: Network) -> Iterator[Step]:
    graph = GraphIndex(network.proto)
    branches = decide(graph.upstream(network.outputs.values()), {}, set())
    ports = {f"{name}:1": tensor(name) for name in branches.forwards if graph.nodes[name].op in SWITCHES}
    for name, source in branches.forwards.items():
        become(graph.nodes[name], "Identity", [source], T=attr(graph.nodes[name], "T"))
    rewire(network.proto, ports)
    drop_control_inputs(network.proto, branches.dead | set(branches.forwards))
    if branches.forwards:
        yield Step("remove-dead-branches", "kept the inference side of each Switch and Merge", tuple(branches.forwards))


def bypass_dropout(network: Network) -> Iterator[Step]:
    graph = GraphIndex(network.proto)
    dropouts = list(find_dropouts(graph, graph.upstream(network.outputs.values())))
    for dropout in dropouts:
        become(graph.nodes[dropout.node], "Identity", [dropout.source], T=attr(graph.nodes[dropout.node], "T"))
    if dropouts:
        yield Step("remove-dropout", "bypassed dropout", tuple(dropout.node for dropout in dropouts))


def use_moving_statistics(network: Network) -> Iterator[Step]:
    """Only where the node has real statistics: some models were never given any, and work only on the batch's."""
    graph, switched = GraphIndex(network.proto), []
    for node in filter(is_training_norm, graph.upstream(network.outputs.values())):
        sources = [graph.upstream([name], control=False)[0] for name in data_inputs(node)[3:5]]
        mean, variance = (const_array(source) if source.op == "Const" else None for source in sources)
        if mean is not None and variance is not None and mean.size and (mean.any() or (variance != 1).any()):
            node.attr["is_training"].b = False
            switched.append(node.name)
    if switched:
        yield Step("use-moving-statistics", "switched batch normalisation to its moving statistics", tuple(switched))


def drop_side_effects(network: Network) -> Iterator[Step]:
    """Control edges stay only where they hold a node inside its loop or branch."""
    graph = GraphIndex(network.proto)
    computing = {node.name for node in graph.upstream(network.outputs.values(), control=False)}

    def is_pivot(name: str) -> bool:
        node = graph.nodes[name]
        source = graph.producer(node.input[0]) if node.op == "Identity" and node.input else node
        return source is not None and (source.op in SWITCHES or (source.op in (*MERGES, "Enter") and name in computing))

    controls = {node_of(name) for node in network.proto.node for name in node.input if name[0] == "^"}
    dropped = {name for name in controls if not is_pivot(name) and graph.nodes[name].op != FILL}
    # A constant is held in its loop or branch by a control edge alone, so it needs another in place of a dropped one.
    for node in network.proto.node:
        if node.op == "Const" and node.input and dropped.issuperset(map(node_of, node.input)):
            node.input.extend(f"^{name}" for name in _nearest_pivot(graph, node, is_pivot))
    effects = [node.name for node in graph.upstream(dropped) if node.op in ("Assert", "Assign", *UPDATES)]
    drop_control_inputs(network.proto, dropped)
    for node in network.proto.node:
        if node.op in (*PASS_THROUGH, "PlaceholderWithDefault") and node.op != "Identity":
            effects += [node.name] if node.op in ("CheckNumerics", "Print") else []
            become(node, "Identity", node.input[:1], T=attr(node, "dtype" if "dtype" in node.attr else "T"))
    if effects:
        yield Step("drop-side-effects", "removed asserts, checks and moving-average updates", tuple(effects))


def _nearest_pivot(graph: GraphIndex, start: Any, is_pivot: Callable[[str], bool]) -> list[str]:
    """The Identity that marks the loop or branch that a node is in, if it is in one."""
    pending, seen = [start], {start.name}
    for node in pending:
        if node.op == "Identity" and is_pivot(node.name):
            return [node.name]
        # What comes before these is in another loop or branch.
        for name in () if node.op in (*MERGES, *SWITCHES, "Enter", "Exit") else map(node_of, node.input):
            if name not in seen and name in graph.nodes:
                seen.add(name)
                pending.append(graph.nodes[name])
    return []
