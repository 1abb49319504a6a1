"""What MediaPipe Tasks and ML Kit demand to know of a picture model: how to scale its input, and its classes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from doctor.errors import UsageError
from doctor.formats.tflite import TFLiteSource, listed, operator_name, port_of
from doctor.ports import show_shape

_DETECTOR = "TFLite_Detection_PostProcess"
# What the Tasks call that operator's four results.
_DETECTIONS = ("location", "category", "score", "number of detections")
_FEATURE: dict[str, Any] = {"content_properties": {"FeatureProperties": {}}}
_COLOURS = {1: "GRAYSCALE", 3: "RGB"}
_TENSORS = {"inputs": "input_tensor_metadata", "outputs": "output_tensor_metadata"}


def edge_names(file: TFLiteSource, side: str) -> list[str]:
    """In the order of the subgraph, which is that of the metadata, and not that of the signature."""
    names = {index: name for name, index in file.edge_indices(side).items()}
    return [names.get(index, "") for index in listed(getattr(file.model.subgraphs[file.main], side))]


def rearranged(metadata: dict[str, Any] | None, source: TFLiteSource | None, file: TFLiteSource) -> dict[str, Any]:
    """The source's metadata with an entry for each of this file's inputs and outputs, in their order."""
    result = copy.deepcopy(metadata or {"min_parser_version": "1.2.0"})
    graph = (result.get("subgraph_metadata") or [{}])[0]
    result["subgraph_metadata"] = [graph]
    for side, key in _TENSORS.items():
        known = dict(zip(edge_names(source, side), graph.get(key, ()), strict=False)) if source else {}
        graph[key] = [known.get(name) or {"name": name, "content": dict(_FEATURE)} for name in edge_names(file, side)]
    return result


def _tensors(metadata: dict[str, Any], file: TFLiteSource, side: str) -> list[tuple[str, Any, dict[str, Any]]]:
    """The name, the tensor and the entry of each."""
    entries, edges = metadata["subgraph_metadata"][0][_TENSORS[side]], file.edges(side)
    return [(name, edges[name], entry) for name, entry in zip(edge_names(file, side), entries, strict=True) if name]


def describe_pictures(
    metadata: dict[str, Any], file: TFLiteSource, scaling: Mapping[str, tuple[Sequence[float], Sequence[float]]]
) -> str | None:
    """`scaling` has a mean and a standard deviation by input. Gives what the Tasks will still refuse, if anything."""
    refusal = "MediaPipe and ML Kit take pictures as [1, height, width, 3], and the model has no such input"
    for name, tensor, entry in _tensors(metadata, file, "inputs"):
        port = port_of(name, tensor)
        shape = listed(tensor.shape)
        is_picture = len(shape) == 4 and shape[3] in _COLOURS
        if name in scaling:
            count = max(map(len, scaling[name]))
            if count not in (1, *shape[-1:], *shape[1:2]) or {len(values) for values in scaling[name]} - {1, count}:
                raise UsageError(f"--mean and --std have {count} values, which do not fit {show_shape(port.shape)}")
            mean, std = (list(values) * (count // len(values)) for values in scaling[name])
            others = [unit for unit in entry.get("process_units", ()) if not _is_scaling(unit)]
            entry["process_units"] = [{"options": {"NormalizationOptions": {"mean": mean, "std": std}}}, *others]
        if is_picture:
            entry["content"] = {"content_properties": {"ImageProperties": {"color_space": _COLOURS[shape[3]]}}}
            refusal = _refusal(name, port.dtype, entry)
    return refusal or None


def _is_scaling(unit: dict[str, Any]) -> bool:
    return "NormalizationOptions" in unit.get("options", ())


def _refusal(name: str, dtype: str | None, entry: dict[str, Any]) -> str:
    if dtype not in ("float32", "uint8"):
        return f"MediaPipe and ML Kit feed float32 or uint8, and `{name}` is {dtype}"
    if dtype == "float32" and not any(map(_is_scaling, entry.get("process_units", ()))):
        return f"MediaPipe and ML Kit also need to know how `{name}` is scaled: give --mean and --std"
    return ""


def describe_detections(metadata: dict[str, Any], file: TFLiteSource) -> dict[str, Any] | None:
    """Names the outputs of an SSD's last operator. Gives the entry of its classes, or None for any other model."""
    graph, indices = file.model.subgraphs[file.main], file.edge_indices("outputs")
    entries = {indices[name]: entry for name, _, entry in _tensors(metadata, file, "outputs")}
    for raw in listed(graph.operators):
        if operator_name(file.model.operatorCodes[raw.opcodeIndex]) == _DETECTOR and set(raw.outputs) <= set(entries):
            boxes, classes, scores, count = (entries[index] for index in raw.outputs)
            for entry, name in zip((boxes, classes, scores, count), _DETECTIONS, strict=True):
                entry["name"] = name
            # The rows are top, left, bottom, right.
            corners = {"index": [1, 0, 3, 2], "type": "BOUNDARIES", "coordinate_type": "RATIO"}
            boxes["content"] = {"content_properties": {"BoundingBoxProperties": corners}}
            for entry in (boxes, classes, scores):
                entry["content"] = {**entry.get("content", _FEATURE), "range": {"min": 2, "max": 2}}
            group = {"name": "detection_result", "tensor_names": list(_DETECTIONS[:3])}
            metadata["subgraph_metadata"][0]["output_tensor_groups"] = [group]
            return classes
    return None


def describe_labels(metadata: dict[str, Any], file: TFLiteSource, file_name: str, count: int) -> None:
    if classes := describe_detections(metadata, file):
        classes["associated_files"] = [{"name": file_name, "type": "TENSOR_VALUE_LABELS"}]
        return
    outputs = _tensors(metadata, file, "outputs")
    if not (fitting := [entry for _, tensor, entry in outputs if listed(tensor.shape)[-1:] == [count]]):
        shapes = ", ".join(f"`{name}` {show_shape(port_of(name, tensor).shape)}" for name, tensor, _ in outputs)
        raise UsageError(f"--labels has {count} lines, and no output has that many classes on its last axis: {shapes}")
    others = [each for each in fitting[0].get("associated_files", ()) if each.get("type") != "TENSOR_AXIS_LABELS"]
    fitting[0]["associated_files"] = [{"name": file_name, "type": "TENSOR_AXIS_LABELS"}, *others]
