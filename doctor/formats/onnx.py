"""Reads ONNX without reading its weights: large tensors stay in the file, described as external data."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from mmap import mmap
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from doctor import limits
from doctor.errors import UnreadableModel
from doctor.formats import wire
from doctor.formats.sniff import mapped
from doctor.formats.source import Link, Notes, Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary

if TYPE_CHECKING:
    from doctor.formats.onnx_view import OnnxView

_SMALL = 4096
_IN_MODEL_FILE = "\0"
# Field numbers of onnx.proto, along the paths that lead to a tensor.
_CHILDREN = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_RAW_DATA = 9
_NO_NAMES = ("", "?", "None", "-1")


@dataclass
class OnnxSource(Source):
    family: ClassVar[str] = "onnx"
    model: onnx.ModelProto
    external: dict[str, Path] = field(default_factory=dict)
    _maps: dict[Path, mmap] = field(default_factory=dict)

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        """A tensor's values; a large one is a view of the mapped file."""
        try:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            location, offset, length = _extent(tensor)
            path = self.path if location == _IN_MODEL_FILE else self.external[location]
            if path not in self._maps:
                self._maps[path] = mapped(path)
            content = memoryview(self._maps[path])[offset : None if length is None else offset + length]
            dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
            if dtype.kind in "biuf" and dtype.isbuiltin == 1:
                return np.frombuffer(content, dtype, count).reshape(tensor.dims)
            packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(content))
            return onnx.numpy_helper.to_array(packed)
        except (ValueError, TypeError, KeyError) as error:
            raise UnreadableModel(f"{self.path}: the tensor `{tensor.name}` is damaged: {error}") from error

    def notes(self) -> Notes:
        properties = {entry.key: entry.value for entry in self.model.metadata_props}
        if self.model.model_version:
            properties.setdefault("model_version", str(self.model.model_version))
        edges = (*self.model.graph.input, *self.model.graph.output)
        names = {edge.name: [dim.dim_param or None for dim in edge.type.tensor_type.shape.dim] for edge in edges}
        if named := {edge: dims for edge, dims in names.items() if any(dims)}:
            properties.setdefault("dimension_names", json.dumps(named))
        description = self.model.doc_string or self.model.graph.doc_string
        return Notes(description, {key: value.encode() for key, value in properties.items()})

    def relinked(self, model: onnx.ModelProto, location: str) -> onnx.ModelProto:
        """An edit of this model that can be saved beside a copy of the file, named `location`, for its weights."""
        result = onnx.ModelProto()
        result.CopyFrom(model)
        for tensor in _all_tensors(result):
            for entry in tensor.external_data:
                entry.value = location if entry.value == _IN_MODEL_FILE else entry.value
        return result

    def view(self, hints: Hints) -> OnnxView:
        from doctor.formats.onnx_view import OnnxView

        return OnnxView(self.model, hints)

    def links(self) -> list[Link]:
        nodes = [node for node in self.model.graph.node if node.op_type != "Constant"]
        makers = {name: label(node) for node in nodes for name in node.output}
        links = []
        for node in nodes:
            computed = [name for name in node.input if name and name in makers]
            links.append(Link(label(node), node.op_type, [makers[name] for name in computed], computed))
        return links

    def summary(self, hints: Hints) -> Summary:
        graph = self.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        versions = {"IR": str(self.model.ir_version)}
        versions |= {f"opset {entry.domain}".strip(): str(entry.version) for entry in self.model.opset_import}
        if self.model.producer_name:
            versions["producer"] = f"{self.model.producer_name} {self.model.producer_version}".strip()
        return Summary(
            self.format,
            self.size,
            tuple(port_of(value) for value in graph.input if value.name not in weights),
            tuple(map(port_of, graph.output)),
            dict(Counter(node.op_type for node in all_nodes(self.model)).most_common()),
            versions,
        )


def read_onnx(path: Path, hints: Hints | None = None) -> OnnxSource:
    content = mapped(path)
    try:
        model = onnx.ModelProto.FromString(_without_weights(content, 0, len(content), "model", 0))
    except (DecodeError, ValueError) as error:
        reason = f"damaged, or nests subgraphs deeper than {limits.MAX_NESTING}"
        raise UnreadableModel(f"{path} is an ONNX file that is {reason}: {error}") from error
    if not model.graph.output:
        raise UnreadableModel(f"{path} is an ONNX file with no outputs")
    if _inlined_size(model) > limits.MAX_NODES:
        raise UnreadableModel(f"{path} has more than the limit of {limits.MAX_NODES:,} nodes")
    if not model.opset_import and model.ir_version >= 3:
        raise UnreadableModel(f"{path} is truncated: it ends before its opset list")
    if any(isinstance(name, bytes) for name in _all_names(model)):
        raise UnreadableModel(f"{path} is an ONNX file that is damaged: a name in it is not UTF-8")
    source = OnnxSource(path, "onnx", [path], model)
    for tensor in _all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _link_external(source, tensor)
    return source


def label(node: onnx.NodeProto) -> str:
    """The name that the user finds the node by."""
    return str(node.name or next(iter(node.output), node.op_type))


def is_in_another_file(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location == onnx.TensorProto.EXTERNAL and _extent(tensor)[0] != _IN_MODEL_FILE


@cache
def dtype_name(elem_type: int) -> str | None:
    if elem_type == onnx.TensorProto.STRING:
        return "str"
    known = elem_type in onnx.helper.get_all_tensor_dtypes()
    return onnx.helper.tensor_dtype_to_np_dtype(elem_type).name if known else None


def port_of(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    if kind.sequence_type.elem_type.HasField("tensor_type"):
        element = port_of(onnx.ValueInfoProto(type=kind.sequence_type.elem_type))
        return Port(value.name, element.dtype, element.shape and (None, *element.shape), is_sequence=True)
    tensor = kind.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    # Some exporters write "?" or "None" for every open size, which says nothing about their being equal.
    names = tuple(None if dim.dim_param in _NO_NAMES else str(dim.dim_param) for dim in tensor.shape.dim)
    return Port(value.name, dtype_name(tensor.elem_type), shape if tensor.HasField("shape") else None, size_names=names)


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_graphs(attribute.g)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Subgraphs and functions included."""
    for root in (model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)):
        for graph in all_graphs(root):
            yield from graph.node


def _inlined_size(model: onnx.ModelProto) -> float:
    """Functions that call each other can stand for far more nodes than the file holds."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    sizes: dict[tuple[str, str, str], float] = {}

    def size(graph: onnx.GraphProto, depth: int) -> float:
        total = 0.0
        for node in (node for inner in all_graphs(graph) for node in inner.node):
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in sizes:
                sizes[key] = math.inf
                if depth < limits.MAX_NESTING:
                    sizes[key] = size(onnx.GraphProto(node=functions[key].node), depth + 1)
            total += sizes.get(key, 1)
        return total

    return size(model.graph, 0) if functions else len(model.graph.node)


def _all_names(model: onnx.ModelProto) -> Iterator[str | bytes]:
    """Protobuf gives bytes for a string that it cannot decode."""
    yield from (model.producer_name, model.producer_version, *(entry.domain for entry in model.opset_import))
    for graph in all_graphs(model.graph):
        for named in (graph.input, graph.output, graph.value_info, graph.initializer):
            yield from (entry.name for entry in named)
    for node in all_nodes(model):
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)


def _all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(model.graph):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in all_nodes(model):
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t
            elif attribute.type == onnx.AttributeProto.SPARSE_TENSOR:
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def _without_weights(content: mmap, start: int, end: int, message: str, depth: int) -> bytes:
    if depth > 3 * limits.MAX_NESTING + 4:
        raise ValueError("too deep")
    parts, copied = [], start
    for item in wire.fields(content, start, end):
        if item.end - item.body < _SMALL or item.kind != wire.DELIMITED:
            continue
        if message == "tensor" and item.number == _RAW_DATA:
            extent = {"location": _IN_MODEL_FILE, "offset": item.body, "length": item.end - item.body}
            entries = [{"key": key, "value": str(value)} for key, value in extent.items()]
            pointer = onnx.TensorProto(external_data=entries, data_location=onnx.TensorProto.EXTERNAL)
            # Last, because a later field overrides an earlier one.
            return content[start : item.start] + content[item.end : end] + pointer.SerializeToString()
        if child := _CHILDREN.get(message, {}).get(item.number):
            body = _without_weights(content, item.body, item.end, child, depth + 1)
            parts += [content[copied : item.start], wire.header(item.number, len(body)), body]
            copied = item.end
    return b"".join([*parts, content[copied:end]])


def _extent(tensor: onnx.TensorProto) -> tuple[str, int, int | None]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return (
        entries.get("location", ""),
        int(entries.get("offset", 0)),
        int(entries["length"]) if "length" in entries else None,
    )


def _link_external(source: OnnxSource, tensor: onnx.TensorProto) -> None:
    """Some runtimes follow any location, so each is checked before a runtime sees the file."""
    try:
        location, offset, length = _extent(tensor)
    except ValueError as error:
        raise UnreadableModel(f"{source.path}: the tensor `{tensor.name}` has a bad offset or length") from error
    if location == _IN_MODEL_FILE:
        return
    if location not in source.external:
        if not isinstance(location, str) or "\0" in location:
            raise UnreadableModel(f"{source.path}: the tensor `{tensor.name}` has a bad location", "FILE009")
        file, relative = source.path.parent / location, PurePosixPath(location.replace("\\", "/"))
        # In a Hugging Face cache the model and its data are both links into one folder of blobs.
        resolved = file.resolve()
        inside = (
            resolved.is_relative_to(source.path.parent.resolve()) or resolved.parent == source.path.resolve().parent
        )
        if relative.is_absolute() or ".." in relative.parts or not inside:
            raise UnreadableModel(f"{source.path} keeps weights outside its own folder, in {location}", "FILE009")
        if not file.is_file():
            raise UnreadableModel(f"{source.path} keeps its weights in {location}, which is not beside it", "FILE009")
        source.external[location] = file
        source.files.append(file)
    if offset < 0 or offset + (length or 0) > source.external[location].stat().st_size:
        raise UnreadableModel(f"{source.external[location]} is truncated: `{tensor.name}` is not all there", "FILE009")
