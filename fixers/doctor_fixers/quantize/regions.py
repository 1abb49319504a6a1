"""Which layers compute in float. Each change between float and integers costs time, so there should be few."""

from collections.abc import Collection, Sequence

from doctor_fixers.quantize.layers import Layer

# These lose little in integers. They are ONNX's names and TFLite's, in lower case and with no underscores.
_FUSED = {"relu", "relu6", "clip"}
_HARMLESS = _FUSED | {
    "add", "mul", "sigmoid", "logistic", "hardswish", "leakyrelu", "prelu", "tanh", "maxpool", "maxpool2d",
    "averagepool", "averagepool2d", "globalaveragepool", "mean", "concat", "concatenation", "resize", "resizebilinear",
    "resizenearestneighbor", "reshape", "flatten", "squeeze", "unsqueeze", "expanddims", "transpose", "slice",
    "stridedslice", "split", "splitv", "pad", "depthtospace", "spacetodepth",
}  # fmt: skip


def _kind(layer: Layer) -> str:
    return layer.op.lower().replace("_", "")


def unfit_for_integers(layers: Sequence[Layer]) -> set[str]:
    """Normalisation, masks, and all that follows the last weights, where boxes are decoded and joined to scores."""
    leading = set[str]()
    for layer in reversed(layers):
        if layer.has_weights or leading.intersection(layer.readers):
            leading.add(layer.node)
    wild = {node for layer in layers if layer.is_wild for node in (layer.node, *layer.readers)}
    return wild | {
        layer.node
        for layer in layers
        if not layer.has_weights and (_kind(layer) not in _HARMLESS or layer.node not in leading)
        if _kind(layer) not in _FUSED
    }


def with_neighbours(layers: Sequence[Layer], floating: Collection[str]) -> list[str]:
    """These layers, and those with no weights that would be in integers only to be converted again."""
    found = set(floating)
    for layer in layers:
        if not layer.has_weights and found.issuperset(layer.sources):
            found.add(layer.node)
    for layer in reversed(layers):
        if not layer.has_weights and _kind(layer) not in _FUSED and found.issuperset(layer.readers):
            found.add(layer.node)
    return [layer.node for layer in layers if layer.node in found]
