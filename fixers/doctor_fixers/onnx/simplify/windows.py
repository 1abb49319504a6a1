"""Convolutions and pools state their kernel and their padding, which many importers cannot work out."""

from doctor_fixers.onnx.build import Results, op, remake, simplifier
from doctor_fixers.onnx.graph import Node


@simplifier("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
def kernel_shape(node: Node) -> Results:
    weights = node[3 if node.op == "QLinearConv" else 1]
    return None if "kernel_shape" in node.attrs else remake(node, kernel_shape=weights.dims[2:])


@simplifier("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool")
def explicit_pads(node: Node) -> Results:
    mode, kernel = node.attrs.get("auto_pad"), node.attr("kernel_shape")
    if kernel is None or (mode is None and "output_shape" not in node.attrs):
        return None
    if mode in ("NOTSET", "VALID") and "output_shape" not in node.attrs:
        return remake(node, auto_pad=None, **({"pads": None, "ceil_mode": None} if mode == "VALID" else {}))
    ones = [1] * len(kernel)
    begins, ends, added = [], [], list(node.attr("output_padding", [0] * len(kernel)))
    for axis, (size, stride) in enumerate(zip(kernel, node.attr("strides", ones), strict=True)):
        reach = (size - 1) * node.attr("dilations", ones)[axis] + 1
        if node.op == "ConvTranspose":
            wanted, length = node.attr("output_shape"), node[0].dim(axis + 2)
            total = (
                (length - 1) * stride
                + reach
                + added[axis]
                - (wanted[axis - len(kernel)] if wanted else length * stride)
            )
            added[axis], total = added[axis] + max(0, -total), max(0, total)
        else:
            length = node[0].dim(axis + 2) if stride > 1 else 1
            total = max(0, (-(-length // stride) - 1) * stride + reach - length)
        begins.append(total // 2 if mode == "SAME_UPPER" else total - total // 2)
        ends.append(total - begins[-1])
    padding = {"pads": begins + ends, "output_padding": added if any(added) else None}
    return remake(node, auto_pad=None, output_shape=None, ceil_mode=None, **padding)


@simplifier("STFT")
def signal_with_channel(node: Node) -> Results:
    """ONNX Runtime also takes a signal without its last axis, for which ONNX infers no shape."""
    return remake(node, [op.Unsqueeze(node[0], [2]), *node.inputs[1:]]) if node[0].rank == 2 else None
