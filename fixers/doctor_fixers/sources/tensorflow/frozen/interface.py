"""Gives a graph real inputs: placeholders where the user cuts it or a pipeline feeds it, and constants for settings."""

from dataclasses import dataclass
from typing import Any

from doctor.errors import Unrepairable
from doctor.formats.graphdef.graph import data_inputs, node_of, port_of
from doctor.formats.graphdef.view import GraphView
from doctor.formats.tensorflow_protos import GraphDef
from doctor.ports import Port
from doctor.proof.candidate import Step
from doctor.proof.subject import pinned_array
from doctor_fixers.sources.tensorflow.frozen.edit import (
    add_node,
    become_const,
    become_placeholder,
    every_node,
    pruned,
    rewire,
)

# Notes for the machine that trained the model. `_output_shapes` goes stale, and TensorFlow then refuses the graph.
_NOTES = ("_output_shapes", "_class", "_input_shapes", "_XlaMustCompile")


@dataclass(frozen=True)
class Network:
    """A graph, with the user's names for its input and output tensors."""

    proto: Any
    inputs: dict[str, str]
    outputs: dict[str, str]

    def pruned(self) -> Network:
        return Network(pruned(self.proto, self.outputs.values(), self.inputs.values()), self.inputs, self.outputs)

    @property
    def ends(self) -> list[str]:
        return [*self.inputs.values(), *self.outputs.values()]


def cut(view: GraphView, ports: list[Port]) -> tuple[Network, list[Step]]:
    """The user's graph with nothing changed but what feeding it would change."""
    graph = view.graph
    constants = {**view.settings, **view.pins}
    fed = {view.inputs[port.name]: port for port in ports}
    nodes = graph.upstream(view.outputs.values(), {*fed, *constants})
    names = {node.name for node in nodes}
    for node in nodes:
        if lost := next((name for name in data_inputs(node) if graph.producer(name) is None), None):
            raise Unrepairable(
                f"it reads `{node_of(lost)}`, which is not in the graph", node.name, "export the graph again"
            )
    proto = GraphDef(node=nodes, versions=graph.proto.versions)
    proto.library.function.extend(graph.functions_of(nodes).values())
    renamed = {}
    for name in (*fed, *constants):
        own = (
            node_of(name)
            if not port_of(name) and node_of(name) not in names
            else f"{node_of(name)}_{port_of(name)}_fed"
        )
        renamed[name] = f"{own}:0"
        if name in fed:
            become_placeholder(add_node(proto, own), fed[name])
        else:
            become_const(
                add_node(proto, own),
                pinned_array(name, constants[name], Port(name, graph.dtype(name), graph.shape(name))),
            )
    rewire(proto, {old: new for old, new in renamed.items() if old != new})
    present = {node.name for node in proto.node}
    for node in proto.node:
        node.input[:] = [name for name in node.input if name[:1] != "^" or name[1:] in present]
    for holder in (
        *every_node(proto),
        *proto.library.function,
        *(a for f in proto.library.function for a in f.arg_attr.values()),
    ):
        for key in _NOTES:
            holder.attr.pop(key, None)
    for node in every_node(proto):
        node.ClearField("device")
    inputs = {key: renamed[name] for key, name in view.inputs.items()}
    return Network(
        proto, inputs, {key: renamed.get(name, name) for key, name in view.outputs.items()}
    ).pruned(), _steps(view, len(nodes))


def _steps(view: GraphView, kept: int) -> list[Step]:
    steps = []
    inner = [
        name
        for name in view.inputs.values()
        if (node := view.graph.producer(name)) is not None and node.op != "Placeholder"
    ]
    if inner:
        dropped = sorted({node.op for node in view.graph.upstream(inner, control=False)} - {"Const", "Identity"})
        limit = f"what came before {_listed(inner)} is cut off ({', '.join(dropped[:6])}); feed the values that it gave"
        steps.append(
            Step("restore-inputs", "put placeholders where the data enters", tuple(map(node_of, inner)), limit)
        )
    for fixer, values in (("fix-training-switches", view.settings), ("pin-inputs", view.pins)):
        if values:
            listed = ", ".join(f"`{node_of(name)}` = {value}" for name, value in values.items())
            steps.append(Step(fixer, f"built in {listed}", tuple(map(node_of, values))))
    if (unused := len(view.graph.nodes) - kept - len(view.inputs) - len(view.settings) - len(view.pins)) > 0:
        steps.append(Step("prune", f"removed {unused} nodes that {_listed(list(view.outputs))} does not need"))
    return steps


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:4]) + (" and more" if len(names) > 4 else "")
