"""Keeps a frozen graph a frozen graph for OpenCV 4, so that a call to readNetFromTensorflow needs no edit."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from doctor.errors import RuntimeFailure
from doctor.formats.graphdef.graph import GraphIndex, const_array, node_of, tensor
from doctor.formats.tensorflow_protos import DTYPES, GraphDef
from doctor.ports import Binding
from doctor.proof.candidate import Candidate, Step
from doctor.proof.trial import Trial
from doctor.runtimes.session import Session
from doctor_fixers.engine.imported_layouts import with_imported_layouts
from doctor_fixers.sources.tensorflow.frozen.edit import become_const, drop_control_inputs, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen

# Twins that OpenCV has known for longer, and the attributes that they lack.
_OLDER_TWINS = {"AddV2": "Add", "FusedBatchNormV2": "FusedBatchNorm", "FusedBatchNormV3": "FusedBatchNorm"}
_NEWER_ATTRIBUTES = ("U", "exponential_avg_factor", "grad_a", "grad_b")
CONTROL_FLOW = ("Enter", "Switch", "While", "StatelessWhile", "If", "StatelessIf")


def simplified(network: Network, session: Session) -> Network:
    """Constants folded, Identity nodes gone, and operators under their older names."""
    network = network.pruned()
    folded = session.worker("tensorflow").call("optimise", graph=network.proto.SerializeToString(), keep=network.ends)
    proto = GraphDef.FromString(folded)
    drop_control_inputs(proto)
    ends = set(network.ends)
    rewire(proto, {tensor(n.name): n.input[0] for n in proto.node if n.op == "Identity" and tensor(n.name) not in ends})
    products = {node.name for node in proto.node if node.op == "MatMul"}
    for node in proto.node:
        # OpenCV would take a matrix with a layout for a picture.
        if node.op == "BiasAdd" and node_of(node.input[0]) in products:
            node.attr.pop("data_format", None)
        node.op = _OLDER_TWINS.get(node.op, node.op)
        node.ClearField("device")
        for key in [
            key for key in node.attr if key in _NEWER_ATTRIBUTES or key[0] == "_" or not node.attr[key].ByteSize()
        ]:
            del node.attr[key]
        # OpenCV does not fill up a constant that is stored as one repeated value.
        is_plain = node.op == "Const" and DTYPES.get(node.attr["dtype"].type) in ("float32", "int32")
        array = const_array(node) if is_plain else None
        if array is not None and array.size > 1:
            become_const(node, array)
        elif array is not None and array.size == 1 and not array.any():
            # Nor does it take a missing value for zero.
            stored = node.attr["value"].tensor
            stored.ClearField("tensor_content")
            (stored.float_val if array.dtype.kind == "f" else stored.int_val)[:] = [0]
    return replace(network, proto=proto).pruned()


def write_graph(proto: Any, folder: Path, with_text_graph: bool) -> None:
    (folder / "model.pb").write_bytes(proto.SerializeToString())
    if with_text_graph:
        layers = GraphDef(node=[node for node in proto.node if node.op != "Const"])
        (folder / "graph.pbtxt").write_text(text_format.MessageToString(layers))


def candidates(frozen: Frozen, trial: Trial, with_text_graph: bool, pinned: bool) -> Iterator[Candidate]:
    if frozen.states or any(node.op in CONTROL_FLOW for node in frozen.network.proto.node):
        return
    network, folder = simplified(frozen.network, trial.session), trial.session.folder()
    steps = (*frozen.steps, Step("fold-constants", "folded constants and size computations, and sorted the nodes"))
    write_graph(network.proto, folder, with_text_graph)
    if with_text_graph:
        steps += (
            Step("rewrite-text-graph", "wrote the text graph again, without the constants that the binary one holds"),
        )
    written = Candidate(
        folder, "model.pb", (), (), "graph.pbtxt" if with_text_graph else None, steps=steps, pinned=pinned
    )
    candidate = bound_for_opencv(written, network, trial)
    if trial.run(candidate, f"a cleaned frozen graph{' at a fixed shape' if pinned else ''}").works:
        yield candidate


def bound_for_opencv(candidate: Candidate, network: Network, trial: Trial) -> Candidate:
    """OpenCV names a layer after the first node that went into it, so an output's name may be an earlier node's."""
    try:
        config = candidate.config and str(candidate.folder / candidate.config)
        layers = set(trial.worker.call("layer_names", model=str(candidate.folder / candidate.model), config=config))
    except RuntimeFailure:
        layers = set()
    graph = GraphIndex(network.proto)

    def layer_of(reference: str) -> str:
        node: Any = graph.producer(reference)
        for _ in range(6):
            if node is None or node.name in layers:
                break
            node = graph.producer(node.input[0]) if node.input else None
        return str(node.name) if node is not None and node.name in layers else node_of(reference)

    inputs = tuple(Binding(key, node_of(name), dtype="float32") for key, name in network.inputs.items())
    outputs = tuple(Binding(key, layer_of(name)) for key, name in network.outputs.items())
    return with_imported_layouts(replace(candidate, inputs=inputs, outputs=outputs), trial)
