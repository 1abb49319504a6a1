"""Probes the nodes of an ONNX file whose outputs are right, since a wrong node need not show on the inputs tried."""

import contextlib
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace

import onnx

from doctor.errors import RuntimeFailure, UnreadableModel
from doctor.formats.onnx import OnnxSource, label, read_onnx
from doctor.formats.onnx_view import OnnxView
from doctor.hints import Hints, Shape
from doctor.jobs.diagnose import predict, select_rules
from doctor.ports import Arrays, Binding
from doctor.proof.agreement import error_between, where_defined
from doctor.proof.candidate import Candidate, Flaw
from doctor.proof.trial import Trial
from doctor_fixers.engine.delicate import DELICATE, EDGE_TOLERANCE, edge_feeds

_SHORT_AXIS = 8
_MOST_ELEMENTS = 2**18
# Far above rounding, which an inner tensor may show more of than the outputs do.
_PLAINLY_WRONG = 0.05


def audit(trial: Trial, candidate: Candidate) -> list[Flaw]:
    try:
        source = read_onnx(candidate.folder / candidate.model)
    except UnreadableModel:
        return []
    view = source.view(Hints())
    nodes = [node for node in view.model.graph.node if node.output and node.output[0] not in view.constants_and_sizes]
    # Inside a quantised model, rounding alone can be as large as a fault. Its layers are checked in another way.
    suspects = [] if trial.evidence.is_measured else _suspects(trial, candidate, source, view, nodes)
    return [*suspects, *_delicate_nodes(trial, source, view, nodes)]


def _errors(trial: Trial, candidate: Candidate, feeds: list[Arrays]) -> dict[str, float]:
    """The target against ONNX Runtime. A refusal, or another size, may be the probe's own doing and says nothing."""
    errors: dict[str, float] = {}
    with contextlib.suppress(RuntimeFailure):
        wanted = candidate.run(trial.session.worker("ort"), feeds, optimise=False)[0]
        for got, expected in zip(candidate.run(trial.worker, feeds)[0], wanted, strict=True):
            for name in (name for name, want in expected.items() if want.size == got[name].size):
                errors[name] = max(errors.get(name, 0), error_between(*where_defined(got[name], expected[name])))
    shutil.rmtree(candidate.folder)
    return errors


def _suspects(
    trial: Trial, candidate: Candidate, source: OnnxSource, view: OnnxView, nodes: list[onnx.NodeProto]
) -> Iterator[Flaw]:
    """The nodes that a support table says give wrong numbers, each in its place in the model."""
    rules = [rule for rule in select_rules() if rule.predicts_wrong_numbers]
    [check] = predict(source, Hints(), [trial.target], rules)
    named = {name for finding in check.findings for name in finding.nodes}
    if not (suspects := {node.output[0]: node for node in nodes if label(node) in named}):
        return
    outputs = {value.name for value in source.model.graph.output}
    # OpenCV 4.6 refuses an output with no type.
    notes = [note for note in view.model.graph.value_info if note.name in suspects and note.name not in outputs]
    more = onnx.GraphProto(output=notes)
    shown = [name for name in suspects if name in outputs] + [note.name for note in notes]
    exposed = replace(candidate, folder=trial.session.folder(), outputs=tuple(Binding(n, n) for n in shown))
    shutil.copytree(candidate.folder, exposed.folder, dirs_exist_ok=True)
    with (exposed.folder / exposed.model).open("ab") as file:
        # Protobuf merges a message that follows another.
        file.write(onnx.ModelProto(graph=more).SerializeToString())
    errors = _errors(trial, exposed, trial.batch.feeds)
    for name in [name for name in suspects if errors.get(name, 0) > max(_PLAINLY_WRONG, trial.evidence.tolerance)][:1]:
        node = suspects[name]
        yield Flaw(f"{node.op_type} `{label(node)}` gives wrong numbers, which the outputs hide", node=label(node))


def _delicate_nodes(trial: Trial, source: OnnxSource, view: OnnxView, nodes: list[onnx.NodeProto]) -> Iterator[Flaw]:
    """One node of each kind alone, on edge values."""
    seen = set()
    for node in (node for node in nodes if node.op_type in DELICATE and view.is_standard(node)):
        operands = tuple((view.port(name).dtype, name in view.tensors) for name in node.input)
        kind = node.op_type, operands, tuple(attribute.SerializeToString() for attribute in node.attribute)
        if kind in seen or not (shapes := _small_shapes(node, view)):
            continue
        seen.add(kind)
        feeds = edge_feeds({name: (shape, view.port(name).dtype) for name, shape in shapes.items()})
        error = max(_errors(trial, _alone(node, feeds[0], source, view, trial), feeds).values(), default=0)
        if error > max(EDGE_TOLERANCE, trial.evidence.tolerance):
            text = f"{node.op_type} `{label(node)}` is wrong for some zeros, ties or values beyond 30"
            yield Flaw(f"{text}, if they ever reach it", is_extreme=True, node=label(node))


def _small_shapes(node: onnx.NodeProto, view: OnnxView) -> dict[str, Shape] | None:
    """For the operands that are not stored. Beside a stored tensor, they have to keep their sizes."""
    has_tensor = any(math.prod(view.tensors[name].dims) > 1 for name in node.input if name in view.tensors)
    shapes = {}
    for name in (name for name in node.input if name and name not in view.tensors):
        port = view.port(name)
        # OpenCV 4 cannot be fed fewer than two axes.
        if port.dtype not in ("float32", "int32", "int64", "bool") or len(port.shape or ()) < 2:
            return None
        sizes = [size or _SHORT_AXIS for size in port.shape or ()]
        shapes[name] = tuple(sizes if has_tensor else [min(size, _SHORT_AXIS) for size in sizes])
    return shapes if all(math.prod(shape) <= _MOST_ELEMENTS for shape in shapes.values()) else None


def _alone(node: onnx.NodeProto, feed: Arrays, source: OnnxSource, view: OnnxView, trial: Trial) -> Candidate:
    """The node just as the file has it, since another form of it may well be right."""
    helper, result = onnx.helper, node.output[0]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feed.items()
    ]
    stored = {name: view.tensors[name] for name in node.input if name in view.tensors}
    weights = [onnx.numpy_helper.from_array(source.array(tensor), name) for name, tensor in stored.items()]
    graph = helper.make_graph([node], "alone", inputs, [onnx.ValueInfoProto(name=result)], weights)
    model = helper.make_model(graph, ir_version=max(view.model.ir_version, 4), opset_imports=view.model.opset_import)
    folder = trial.session.folder()
    (folder / "model.onnx").write_bytes(onnx.shape_inference.infer_shapes(model).SerializeToString())
    return Candidate(folder, "model.onnx", tuple(Binding(name, name) for name in feed), (Binding(result, result),))
