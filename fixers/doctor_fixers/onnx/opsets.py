"""Moves nodes between an opset and their newest form. ONNX's own converter lacks most downward steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.choices import too_new_choice
from doctor_fixers.onnx.graph import (
    DETECTION_LAYER,
    NEWEST,
    SUPPRESS,
    Decline,
    Node,
    Value,
    constant,
    defaults_of,
    schema_of,
)
from doctor_fixers.onnx.protos import type_string
from doctor_fixers.onnx.shaping import item, require, stack

Inputs = list[Value | None]
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opset at which attributes became inputs, and those attributes in input order from the second input on.
_MOVED: dict[str, tuple[int, tuple[str | None, ...]]] = {
    "Clip": (11, ("min", "max")),
    "DFT": (20, (None, "axis")),
    "Pad": (11, ("pads", "value")),
    "ReduceSum": (13, ("axes",)),
    "Reshape": (5, ("shape",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
} | {f"Reduce{kind}": (18, ("axes",)) for kind in _REDUCTIONS}
_FLOAT_ATTRIBUTES = ("min", "max", "value")
# The opset that brought these attributes, and what the operator did until then, which is not their default.
_IMPLIED: dict[str, tuple[int, dict[str, Any]]] = {
    "HammingWindow": (29, {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
}
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OBSOLETE = ("consumed_inputs", "is_test", "spatial", "output_sequence", "broadcast")


def upgrade(name: str, inputs: Inputs, attrs: dict[str, Any], outputs: Sequence[Value], opset: int) -> list[Value]:
    """Make a node of that opset. One that was written for another opset than its stamp is accepted too."""
    if not schema_of(name):
        return make(name, inputs, attrs, outputs)
    newest = defaults_of(name)
    attrs = {key: old for key, old in defaults_of(name, opset).items() if key in newest and newest[key] != old} | attrs
    if attrs.get("broadcast") and name != "Gemm" and "axis" in attrs and inputs[0] and inputs[1]:
        trailing = inputs[0].rank - attrs.pop("axis") - inputs[1].rank
        inputs[1] = op.Unsqueeze(inputs[1], list(range(-trailing, 0))) if trailing else inputs[1]
    attrs = {{"paddings": "pads"}.get(key, key): content for key, content in attrs.items() if key not in _OBSOLETE}
    if name == "DFT" and opset < 20:
        attrs.setdefault("axis", 1)
    for position, key in enumerate(_MOVED.get(name, (0, ()))[1], 1):
        if key in attrs and inputs[0]:
            inputs += [None] * (position + 1 - len(inputs))
            content = [attrs.pop(key)] if key == "k" else attrs.pop(key)
            inputs[position] = constant(content, inputs[0].dtype if key in _FLOAT_ATTRIBUTES else np.int64)
    if name == "Split" and len(inputs) == 1:
        attrs["num_outputs"] = len(outputs)
    elif name == "MeanVarianceNormalization" and opset >= 29:
        attrs.setdefault("epsilon", newest["epsilon"])
    elif name == "Scatter":
        name = "ScatterElements"
    elif name == "GridSample":
        attrs["mode"] = _GRID_MODES.get(attrs.get("mode", ""), attrs.get("mode"))
    elif name in _IMPLIED:
        attrs = _implied(name, opset) | attrs
    elif name == "Upsample" or (name == "Resize" and len(inputs) == 2):
        return [_old_resize(inputs, attrs)]
    elif name == "Resize":
        inputs = [None if value and value.shape == (0,) else value for value in inputs]
    elif name == "GroupNormalization" and opset < 21 and inputs[0]:
        spread = np.arange(inputs[0].dim(1)) // (inputs[0].dim(1) // attrs["num_groups"])
        inputs[1:] = [op.Gather(value, spread) for value in inputs[1:]]
    elif name in _SOFTMAXES and opset < 13 and inputs[0] and not _is_last(inputs[0], attrs["axis"]):
        # Before opset 13 these work on everything from the axis on, as one.
        rows = make(name, [op.Flatten(inputs[0], axis=attrs["axis"])], {"axis": 1})[0]
        return [op.Reshape(rows, op.Shape(inputs[0]))]
    return make(name, inputs, attrs, outputs)


def batched_scan(inputs: Inputs, attrs: dict[str, Any], outer: list[Value], outputs: Sequence[Value]) -> list[Value]:
    """The Scan of opset 8, which has a batch axis in front of everything, as one Scan for each row."""
    lengths, *given = inputs
    operands = list(filter(None, given))
    require(lengths is None, "its rows have their own lengths")
    attrs["scan_input_directions"] = attrs.pop("directions", None)
    rows = [
        make("Scan", [*(item(value, 0, row) for value in operands), *outer], attrs, outputs, captures=len(outer))
        for row in range(operands[0].dim(0))
    ]
    return [stack(column, 0) for column in zip(*rows, strict=True)]


def _implied(name: str, opset: int) -> dict[str, Any]:
    since, attrs = _IMPLIED[name]
    return attrs if opset < since else {}


def _old_resize(inputs: Inputs, attrs: dict[str, Any]) -> Value:
    listed = attrs.get("scales") or [1, 1, attrs.get("height_scale"), attrs.get("width_scale")]
    scales = inputs[1] if len(inputs) > 1 else constant(listed, np.float32)
    shrinks = scales is not None and scales.const is not None and (scales.const < 1).any()
    return op.Resize(
        inputs[0],
        None,
        scales,
        mode=attrs.get("mode", "nearest").replace("bilinear", "linear"),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="ceil" if shrinks else "floor",
    )


def _is_last(value: Value, axis: int) -> bool:
    return axis == -1 or (value.shape is not None and all(size == 1 for size in value.shape[axis:][1:]))


def downgrade(node: Node, opset: int) -> tuple[str, Inputs, dict[str, Any]]:
    """The node as that opset writes it. Declines when it has no such form, and must be lowered."""
    name, attrs = node.op, dict(node.attrs)
    inputs = list(node.inputs[: len(node.inputs) - node.captures])
    if name == SUPPRESS:
        raise Decline("ONNX has no one operator for a detector's suppression")
    if ":" in name:
        # OpenCV finds a layer by its name only in the standard domain.
        return node.name if name == DETECTION_LAYER else name, inputs, attrs
    if name == "Resize" and opset < 13:
        name, inputs, attrs = _early_resize(node, opset)
    if not (schema := schema_of(name, opset)) or schema.deprecated:
        raise Decline(f"opset {opset} has no {name}")
    _check_types(node, opset)
    if reason := too_new_choice(node, opset):
        raise Decline(reason)
    since, keys = _MOVED.get(name, (0, ()))
    if opset < since:
        attrs |= {"axis": -2} if name == "DFT" else {}
        for position, key in enumerate(keys, 1):
            if key and node.input(position):
                is_scalar = key in (*_FLOAT_ATTRIBUTES, "k", "axis")
                attrs[key], inputs[position] = node[position].array.item() if is_scalar else node[position].ints, None
    if name == "Split" and opset < 18:
        attrs.pop("num_outputs", None)
    elif name == "GridSample" and opset < 20:
        attrs["mode"] = {new: old for old, new in _GRID_MODES.items()}.get(node.attr("mode"), "nearest")
    elif name in _IMPLIED:
        for key, content in _implied(name, opset).items():
            if attrs.pop(key, None) != content:
                raise Decline(f"at opset {opset}, {name} always has `{key}` = {content}")
    elif name in _SOFTMAXES and opset < 13:
        attrs["axis"] = node.attr("axis")
        if not _is_last(node[0], attrs["axis"]):
            raise Decline(f"before opset 13, {name} cannot work on one inner axis")
    elif name == "Gemm" and opset < 11 and not node.input(2):
        inputs = [node[0], node[1], constant(np.zeros(node.output.dim(1), node[0].dtype))]
    elif name == "Mod" and opset < 28 and node[0].is_float and not node.attr("fmod"):
        raise Decline("before opset 28, Mod on floats keeps the sign of the dividend")
    elif name == "MeanVarianceNormalization" and opset < 29 and "epsilon" in attrs:
        # ONNX Runtime's kernel for the older form adds none, and gives NaN for a constant input.
        raise Decline("before opset 29, MeanVarianceNormalization has no `epsilon`")
    elif name == "GroupNormalization" and opset < 21:
        raise Decline("before opset 21, GroupNormalization has one scale for each group")
    while inputs and inputs[-1] is None and len(inputs) > schema.min_input:
        inputs.pop()
    for key in attrs.keys() - schema.attributes.keys():
        content = attrs.pop(key)
        if content != defaults_of(node.op).get(key) and not (key == "dilations" and set(content) == {1}):
            raise Decline(f"{name} has no attribute `{key}` at opset {opset}")
    if len(inputs) > schema.max_input or len(node.outputs) > schema.max_output:
        raise Decline(f"{name} has fewer operands at opset {opset}")
    return name, inputs, attrs


def _early_resize(node: Node, opset: int) -> tuple[str, Inputs, dict[str, Any]]:
    if opset >= 11:
        empty = constant([], np.float32)
        return "Resize", [node[0], node.input(1) or empty, node.input(2) or empty, node.input(3)], dict(node.attrs)
    scales = np.divide(node.output.dims, node[0].dims)
    floors = node.attr("mode") == "linear" or (node.attr("mode"), node.attr("nearest_mode")) == ("nearest", "floor")
    if node.attr("coordinate_transformation_mode") != "asymmetric" or not floors or (scales % 1).any():
        raise Decline(f"opset {opset} has no such Resize")
    return "Resize" if opset == 10 else "Upsample", [node[0], constant(scales, np.float32)], {"mode": node.attr("mode")}


def _check_types(node: Node, opset: int) -> None:
    if (schema := schema_of(node.op, opset)) and schema.inputs and opset < NEWEST and not node.bodies:
        first = node.input(0)
        if first and first.dtype is not None and type_string(first.dtype) not in schema.inputs[0].types:
            raise Decline(f"{node.op} does not take {first.dtype} at opset {opset}")
