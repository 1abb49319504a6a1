"""The words that an attribute can hold, for those that choose between behaviours.

A lowering is not applied to a word that is missing here, and a node is not written at an opset that lacks its word.
"""

from doctor_fixers.onnx.graph import Node

_PADDING = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_SCATTERING = ("none", "add", "mul", "max", "min", "mean")
_CENTRES = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)  # fmt: skip
# By attribute, whatever the operator.
_COMMON = {
    "approximate": ("none", "tanh"),
    "auto_pad": _PADDING,
    "post_transform": ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"),
}
# By operator name and attribute.
_OWN = {
    ("BiasAdd", "data_format"): ("NHWC", "NCHW"),
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("Cast", "round_mode"): ("up", "down", "nearest"),
    ("CropAndResize", "method"): ("bilinear", "nearest"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("Dilation2D", "padding"): ("SAME", "VALID"),
    ("ExtractImagePatches", "padding"): ("SAME", "VALID"),
    ("FusedPadConv2D", "mode"): ("REFLECT", "SYMMETRIC"),
    ("FusedPadConv2D", "padding"): ("SAME", "VALID"),
    ("FusedResizeAndPadConv2D", "mode"): ("REFLECT", "SYMMETRIC"),
    ("FusedResizeAndPadConv2D", "padding"): ("SAME", "VALID"),
    ("GRU", "direction"): ("forward", "reverse", "bidirectional"),
    # Opset 16 and ONNX Runtime's own GridSample say "bilinear" and "bicubic".
    ("GridSample", "mode"): ("nearest", "linear", "cubic", "bilinear", "bicubic"),
    ("GridSample", "padding_mode"): ("zeros", "border", "reflection"),
    ("ImageProjectiveTransformV2", "interpolation"): ("NEAREST", "BILINEAR"),
    ("ImageProjectiveTransformV3", "interpolation"): ("NEAREST", "BILINEAR"),
    ("LSTM", "direction"): ("forward", "reverse", "bidirectional"),
    ("Normalizer", "norm"): ("MAX", "L1", "L2"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap"),
    ("RNN", "direction"): ("forward", "reverse", "bidirectional"),
    ("Resize", "coordinate_transformation_mode"): _CENTRES,
    ("Resize", "keep_aspect_ratio_policy"): ("stretch", "not_larger", "not_smaller"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("Resize", "nearest_mode"): ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("ScatterElements", "reduction"): _SCATTERING,
    ("ScatterND", "reduction"): _SCATTERING,
    ("SpaceToDepth", "mode"): ("DCR", "CRD"),
    ("TensorScatter", "mode"): ("linear", "circular"),
    ("TreeEnsembleRegressor", "aggregate_function"): ("SUM", "AVERAGE", "MIN", "MAX"),
}
# The opset that brought a word, for those that came later than their attribute.
_SINCE = {
    ("Pad", "wrap"): 19,
    ("Resize", "half_pixel_symmetric"): 19,
    ("ScatterElements", "max"): 18,
    ("ScatterElements", "min"): 18,
    ("ScatterElements", "mean"): 29,
    ("ScatterND", "max"): 18,
    ("ScatterND", "min"): 18,
    ("ScatterND", "mean"): 29,
}


def choices_of(name: str, attribute: str) -> tuple[str, ...] | None:
    """None for an attribute that is no choice, or that belongs to another pack's operator."""
    return _OWN.get((name, attribute), _COMMON.get(attribute))


def unknown_choice(node: Node) -> str | None:
    for attribute, word in node.attrs.items():
        known = choices_of(node.name, attribute)
        if known and isinstance(word, str) and word not in known:
            return f"it does not know `{attribute}` = {word}"
    return None


def too_new_choice(node: Node, opset: int) -> str | None:
    for attribute, word in node.attrs.items():
        if isinstance(word, str) and opset < _SINCE.get((node.op, word), 0):
            return f"{node.op} has no `{attribute}` = {word} at opset {opset}"
    return None
