"""Reads variables from a checkpoint, and freezes them. One that the model writes to becomes a state."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import RuntimeFailure, UnreadableModel, Unrepairable
from doctor.formats.graphdef.graph import VARIABLES, GraphIndex, attr, const_array, data_inputs, node_of, tensor
from doctor.formats.tensorflow_protos import DTYPE_CODES
from doctor.ports import Port, State
from doctor.runtimes.session import Worker
from doctor_fixers.sources.tensorflow.frozen.edit import (
    add_node,
    become,
    become_const,
    become_placeholder,
    drop_control_inputs,
    dtype_name,
    rewire,
)
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_CALLS = {
    **dict.fromkeys(("While", "StatelessWhile"), ("T", 0, ("body", "cond"))),
    **dict.fromkeys(("If", "StatelessIf"), ("Tin", 1, ("then_branch", "else_branch"))),
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall"), ("Tin", 0, ("f",))),
}
_ASSIGNS = ("Assign", "AssignVariableOp")
_UPDATES = {
    "AssignAddVariableOp": "AddV2",
    "AssignSubVariableOp": "Sub",
    **{f"ResourceScatterNd{kind}": f"TensorScatter{kind}" for kind in ("Add", "Max", "Min", "Sub", "Update")},
}


def read_variables(whole: GraphIndex, network: Network, prefix: Path | None, worker: Worker) -> dict[str, np.ndarray]:
    """The values of the piece's variables, by node name."""
    names = [node.name for node in network.proto.node if node.op in VARIABLES]
    if not names:
        return {}
    if prefix is None:
        raise Unrepairable(
            "this is a variable, and its value is not in the file",
            names[0],
            "pass the checkpoint or SavedModel that holds the weights",
        )
    places = {name: (name, "") for name in names} | {name: place for name, place in _saved_as(whole) if name in names}
    try:
        stored = worker.call(
            "read_checkpoint", prefix=str(prefix.absolute()), keys=sorted({key for key, _ in places.values()})
        )
    except RuntimeFailure as failure:
        raise UnreadableModel(f"cannot read the checkpoint {prefix}: {failure}", "FILE004") from failure
    values = {}
    for name, (key, part) in places.items():
        if key not in stored:
            raise Unrepairable(f"the checkpoint has no value for the variable `{key}`", name)
        spans = [span.partition(",") for span in part.rpartition(" ")[2].split(":") if part]
        values[name] = np.asarray(
            stored[key][tuple(slice(int(a), int(a) + int(n)) if n else slice(None) for a, _, n in spans)]
        )
    return values


def _saved_as(graph: GraphIndex) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each variable's key and slice in the checkpoint, from how the graph's saver is wired."""
    scopes: list[tuple[Mapping[str, Any], dict[str, str]]] = [(graph.nodes, {})]
    for call in graph.nodes.values():
        if (function := graph.functions.get(attr(call, "f").func.name)) and any(
            node.op == "RestoreV2" for node in function.node_def
        ):
            arguments = dict(
                zip((argument.name for argument in function.signature.input_arg), call.input, strict=False)
            )
            scopes.append(({node.name: node for node in function.node_def}, arguments))
    for nodes, arguments in scopes:
        for assign in [node for node in nodes.values() if node.op in _ASSIGNS and len(node.input) > 1]:
            source = assign.input[1]
            for _ in range(4):
                source = step.input[0] if (step := nodes.get(node_of(source))) and step.op == "Identity" else source
            if (restore := nodes.get(node_of(source))) and restore.op == "RestoreV2":
                keys, parts = (const_array(nodes[node_of(name)]) for name in restore.input[1:3])
                index = int(source.rpartition(":")[2]) if ":" in source else 0
                if keys is not None and parts is not None:
                    target = node_of(arguments.get(assign.input[0], assign.input[0]))
                    yield target, (keys.ravel()[index].decode(), (parts.ravel()[index] or b"").decode())


def freeze(network: Network, values: Mapping[str, np.ndarray]) -> tuple[Network, list[State]]:
    """Edits the piece's proto. A state's input and next value join the interface under the state's names."""
    graph = GraphIndex(network.proto)
    inputs, outputs, states = dict(network.inputs), dict(network.outputs), list[State]()
    owners = {name: name for name in values}
    for node in network.proto.node:
        if (
            node.op == "Identity"
            and node.input
            and node_of(node.input[0]) in owners
            and graph.dtype(node.name) == "resource"
        ):
            owners[node.name] = owners[node_of(node.input[0])]
    _spell_out_updates(network, graph, owners)
    graph = GraphIndex(network.proto)
    writes = {
        owners[node_of(node.input[0])]: node
        for node in network.proto.node
        if node.op in _ASSIGNS and node_of(node.input[0]) in owners
    }
    # Keras advances its random seeds even in inference, where nothing reads them.
    unread = {writes.pop(name).name for name in set(writes) - _variables_read(network, graph, owners, writes)}
    drop_control_inputs(network.proto, unread)
    for name, write in writes.items():
        written = data_inputs(write)[1]
        later = [
            read
            for read in network.proto.node
            if read.op == "ReadVariableOp" and owners.get(node_of(read.input[0])) == name
        ]
        rewire(network.proto, {tensor(read.name): written for read in later if write in graph.upstream([read.name])})
        state = State(f"state_{len(states)}", values[name].shape, values[name].dtype.name, f"next_state_{len(states)}")
        inputs[state.name], outputs[state.next] = _as_state(
            network.proto, graph.nodes[name], values[name], written, state
        )
        become(write, "Identity", [written], T=state.dtype)
        states.append(state)
    for name in [name for name in values if name not in writes and name in graph.nodes]:
        become_const(graph.nodes[name], values[name])
    _retype(network.proto.node, {name: dtype_name(array) for name, array in values.items()}, graph, is_function=False)
    drop_control_inputs(network.proto, {write.name for write in writes.values()})
    return Network(network.proto, inputs, outputs), states


def _spell_out_updates(network: Network, graph: GraphIndex, owners: Mapping[str, str]) -> None:
    """An update in place becomes an assignment, if the outputs read its variable afterwards. Others serve training."""
    updates = [node for node in network.proto.node if node.op in _UPDATES and node_of(node.input[0]) in owners]
    needed = graph.upstream(network.outputs.values(), control=False) if updates else []
    for update in updates:
        handle, *operands = data_inputs(update)
        reads = [
            n for n in needed if n.op == "ReadVariableOp" and owners.get(node_of(n.input[0])) == owners[node_of(handle)]
        ]
        if any(update in graph.upstream([read.name]) for read in reads):
            dtype = attr(reads[0], "dtype")
            before = become(add_node(network.proto, f"{update.name}/before"), "ReadVariableOp", [handle], dtype=dtype)
            indices = {"Tindices": update.attr["Tindices"]} if "Tindices" in update.attr else {}
            after = add_node(network.proto, f"{update.name}/after")
            become(after, _UPDATES[update.op], [before.name, *operands], T=dtype, **indices)
            become(update, "AssignVariableOp", [handle, after.name], dtype=dtype)


def _variables_read(
    network: Network, graph: GraphIndex, owners: Mapping[str, str], writes: Mapping[str, Any]
) -> set[str]:
    """Those whose values reach an output, in this call or in a later one."""
    wanted, read = list(network.outputs.values()), set[str]()
    while fresh := {owners[node.name] for node in graph.upstream(wanted, control=False) if node.name in owners} - read:
        read |= fresh
        wanted += [writes[name].input[1] for name in fresh if name in writes]
    return read


def _as_state(proto: Any, variable: Any, initial: np.ndarray, written: str, state: State) -> tuple[str, str]:
    """A state starts as zeros, so it holds the difference from the value in the checkpoint."""
    fed = become_placeholder(add_node(proto, f"{variable.name}/state"), Port("", state.dtype, state.shape)).name
    if not initial.any():
        become(variable, "Identity", [fed], T=state.dtype)
        return tensor(fed), tensor(
            become(add_node(proto, f"{variable.name}/next"), "Identity", [written], T=state.dtype).name
        )
    start = become_const(add_node(proto, f"{variable.name}/initial"), initial).name
    become(variable, "AddV2", [fed, start], T=state.dtype)
    return tensor(fed), tensor(
        become(add_node(proto, f"{variable.name}/next"), "Sub", [written, start], T=state.dtype).name
    )


def _retype(nodes: Any, dtypes: dict[str, str], graph: GraphIndex, is_function: bool = True) -> None:
    """What carried a variable's handle now carries its value. `dtypes` is by node name or, past a loop, by tensor."""

    def carried(reference: str) -> str | None:
        name, *rest = reference.split(":")
        return dtypes.get(f"{name}:{rest[-1] if rest else 0}") or dtypes.get(name)

    done: set[str] = set()
    while pending := [node for node in nodes if node.name not in done and any(map(carried, node.input))]:
        for node in pending:
            dtype = carried(node.input[0])
            if node.op in _CALLS:
                key, skipped, bodies = _CALLS[node.op]
                # A call is seen again until every handle that reaches it is known.
                handles = {i: t for i, name in enumerate(node.input[skipped:]) if (t := carried(name))}
                _retype_call(node, key, bodies, handles, graph)
                dtypes |= {f"{node.name}:{index}": t for index, t in handles.items() if key == "T"}
                if (
                    any(code == DTYPE_CODES["resource"] for code in node.attr[key].list.type)
                    and len(pending) > 1
                    and any(other.op not in _CALLS for other in pending)
                ):
                    continue
            elif dtype and node.op in ("ReadVariableOp", "RefSwitch"):
                become(node, "Identity" if node.op == "ReadVariableOp" else "Switch", node.input, T=dtype)
            elif dtype and node.op in ("ResourceGather", "ResourceGatherNd"):
                _gather_from_value(node, nodes, dtype, is_function)
            elif dtype and node.op == "VariableShape":
                node.op, node.attr["T"].type = "Shape", DTYPE_CODES[dtype]
            elif (
                dtype and node.op in ("Identity", "Enter", "Switch") and attr(node, "T").type == DTYPE_CODES["resource"]
            ):
                node.attr["T"].type, dtypes[node.name] = DTYPE_CODES[dtype], dtype
            elif dtype and node.op == "DisableCopyOnRead":
                become(node, "NoOp")
            done.add(node.name)
    # Inside a function, a reference spells out the name of the output, which differs between the two operators.
    for node in nodes:
        node.input[:] = [name.replace(":value:", ":output:") if node_of(name) in done else name for name in node.input]


def _gather_from_value(node: Any, nodes: Any, dtype: str, is_function: bool) -> None:
    node.op, batch_axes = node.op.removeprefix("Resource"), attr(node, "batch_dims").i
    node.attr["Tparams"].type = DTYPE_CODES[dtype]
    for key in set(node.attr) - {"Tparams", "Tindices"}:
        del node.attr[key]
    if batch_axes:
        axis = become_const(nodes.add(name=f"{node.name}/batch_axes"), np.array(batch_axes, np.int32)).name
        node.op, node.attr["batch_dims"].i, node.attr["Taxis"].type = "GatherV2", batch_axes, DTYPE_CODES["int32"]
        node.input.insert(2, f"{axis}:output:0" if is_function else axis)


def _retype_call(node: Any, key: str, bodies: tuple[str, ...], handles: dict[int, str], graph: GraphIndex) -> None:
    for index, dtype in handles.items():
        node.attr[key].list.type[index] = DTYPE_CODES[dtype]
        if index < len(shapes := attr(node, "output_shapes").list.shape) and key == "T":
            shapes[index].Clear()
            shapes[index].unknown_rank = True
    node.attr.pop("_read_only_resource_inputs", None)
    for body in bodies:
        function = graph.functions[node.attr[body].func.name]
        signature = function.signature
        for index, dtype in handles.items():
            for argument in (signature.input_arg[index], *([signature.output_arg[index]] if body == "body" else [])):
                argument.type = DTYPE_CODES[dtype]
                argument.ClearField("handle_data")
        function.ClearField("resource_arg_unique_id")
        _retype(function.node_def, {signature.input_arg[index].name: dtype for index, dtype in handles.items()}, graph)
        identities = {inner.name for inner in function.node_def if inner.op == "Identity"}
        for result, name in dict(function.ret).items():
            function.ret[result] = name.replace(":value:", ":output:") if node_of(name) in identities else name
