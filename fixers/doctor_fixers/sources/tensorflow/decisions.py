"""The comparisons and score thresholds of a frozen graph, for the verifier to steer inputs by."""

from collections.abc import Sequence

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, NodeDef, data_inputs, node_of, stored
from doctor.ports import Arrays
from doctor.proof.decisions import Decision, Kind, Watch, margin
from doctor.runtimes.session import Worker
from doctor_fixers.sources.tensorflow.frozen.edit import every_node, pruned
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen

# For each operator: its kind, and the places of the two operands that it compares.
_COMPARED: dict[str, tuple[Kind, int, int]] = {
    **dict.fromkeys(("Greater", "GreaterEqual", "Less", "LessEqual"), ("order", 0, 1)),
    **dict.fromkeys(("Equal", "NotEqual"), ("equality", 0, 1)),
    **dict.fromkeys(("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"), ("scores", 1, 4)),
    "CombinedNonMaxSuppression": ("scores", 1, 5),
}
_TESTED = {"IsNan": [np.nan], "IsInf": [np.inf], "IsFinite": [np.nan, np.inf]}
_KEY = "decisions"


def watch(frozen: Frozen, worker: Worker) -> Watch | None:
    """TensorFlow cannot fetch from inside a loop or a branch, so the comparisons there are not watched."""
    network = frozen.network
    tests = [(node.name, value) for node in every_node(network.proto) for value in _TESTED.get(node.op, ())]
    decisions = [Decision(name, "special", value) for name, value in tests]
    graph, pairs = GraphIndex(network.proto), []
    for node in _varying_outside_control_flow(graph, list(network.inputs.values()), list(network.outputs.values())):
        if node.op in _COMPARED and "DT_STRING" not in str(node.attr.get("T")):
            kind, *places = _COMPARED[node.op]
            pairs.append([data_inputs(node)[place] for place in places])
            numbers = [array for name in pairs[-1] if (array := stored(graph, name)) is not None and array.size == 1]
            decisions.append(Decision(node.name, kind, numbers[0].item() if numbers else None))
    if not decisions:
        return None
    fetched, opened_at = [name for pair in pairs for name in pair], [0]
    zeros = {state.name: np.zeros(state.shape, state.dtype) for state in frozen.states}

    def margins(feed: Arrays) -> Sequence[np.ndarray]:
        if opened_at != [worker.starts]:
            proto = pruned(network.proto, fetched, network.inputs.values())
            worker.call("open_graph", key=_KEY, graph=proto.SerializeToString(), variables={})
            opened_at[0] = worker.starts
        fed = {network.inputs[name]: array for name, array in (feed | zeros).items()}
        [values] = worker.call("evaluate", key=_KEY, feeds=[fed], outputs=fetched)
        return list(map(margin, values[::2], values[1::2], strict=False))

    return Watch(decisions, margins)


def _varying_outside_control_flow(graph: GraphIndex, inputs: list[str], outputs: list[str]) -> list[NodeDef]:
    def reached(names: list[str], stops: tuple[str, ...]) -> set[str]:
        found, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += [node.name for node in graph.readers.get(name, ()) if node.op not in stops]
        return found

    varying = reached(list(map(node_of, inputs)), ("Shape", "ShapeN", "Size", "Rank"))
    inside = reached([node.name for node in graph.proto.node if node.op in ("Enter", "Switch")], ())
    return [node for node in graph.upstream(outputs) if node.name in varying and node.name not in inside]
