"""Operators that exporters leave for a plug-in: TensorRT's suppression, MMCV's, and PyTorch's own (ATen)."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import ATEN, MMCV, TENSORRT
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import END, as_float, cast, exact_cast, indicator, item, part, require, reshape
from doctor_fixers.onnx.suppression import DEAD, corners, pick, suppress

_SUM, _MEAN, _MAX = range(3)


@lowering("EfficientNMS_TRT", domain=TENSORRT, ignores=["plugin_version", "plugin_namespace"])
def efficient_suppression(node: Node) -> Results:
    """TensorRT's EfficientNMS as suppression in each class, and the best boxes of all."""
    boxes, scores = _box_corners(node), as_float(node[1])
    scores = op.Sigmoid(scores) if node.attr("score_activation") else scores
    classes, total, sets = scores.dim(2), node.attr("max_output_boxes"), boxes.dim(2)
    # The plug-in keeps a score that equals its threshold.
    threshold = float(np.nextafter(np.float32(node.attr("score_threshold")), np.float32(-1)))
    if 0 <= (background := node.attr("background_class", -1)) < classes:
        is_kept = np.arange(classes) != background
        scores = scores * is_kept + (threshold - 1) * ~is_kept
    labels = None
    if node.attr("class_agnostic") and classes > 1:
        # A box's best class suppresses its others.
        require(sets == 1)
        labels, scores = as_float(op.ArgMax(scores, axis=2)), op.ReduceMax(scores, [2])
    numbers, found, best, real = suppress(boxes, scores, None, total, total, node.attr("iou_threshold"), threshold)
    found = reshape(pick(labels, numbers), [-1, total]) * real if labels else found
    rows = pick(reshape(boxes, [0, -1, 4]), numbers * sets + found if sets > 1 else numbers)
    picked = reshape(rows * reshape(real, [-1, 1]), [-1, total, 4])
    counts = exact_cast(op.ReduceSum(real, [1]), np.int32)
    return [counts, cast(picked, node[0].dtype), cast(best, node[0].dtype), exact_cast(found, np.int32)]


def _box_corners(node: Node) -> Value:
    """As [batch, boxes, 1 or classes, 4]."""
    boxes, is_centred = as_float(node[0]), node.attr("box_coding")
    first, second = corners(boxes if boxes.rank == 4 else op.Unsqueeze(boxes, [2]))
    if node.input(2):
        require(is_centred, "it decodes corners against anchors")
        centres, sides = corners(op.Unsqueeze(as_float(node[2]), [2]))
        first, second = first * sides + centres, op.Exp(second) * sides
    return op.Concat(*((first - second * 0.5, first + second * 0.5) if is_centred else (first, second)), axis=3)


@lowering("MMCVModulatedDeformConv2d", "MMCVDeformConv2d", domain=MMCV, ignores=["bias", "im2col_step"])
def standard_deformable_convolution(node: Node) -> Results:
    """MMCV's deformable convolution as ONNX's DeformConv."""
    is_modulated = node.name == "MMCVModulatedDeformConv2d"
    mask, weights, bias = (node[2], node[3], node.input(4)) if is_modulated else (None, node[2], None)
    strides, pads, dilations = (
        np.broadcast_to(node.attr(key, default), 2).tolist()
        for key, default in (("stride", 1), ("padding", 0), ("dilation", 1))
    )
    attrs = {
        "kernel_shape": weights.dims[2:],
        "strides": strides,
        "pads": pads * 2,
        "dilations": dilations,
        "group": node.attr("groups", 1),
        "offset_group": node.attr("deform_groups", node.attr("deformable_groups", 1)),
    }
    return op.DeformConv(node[0], weights, node[1], bias, mask, **attrs)


@lowering("grid_sampler", domain=MMCV)
def standard_grid_sample(node: Node) -> Results:
    """MMCV's grid_sampler as ONNX's GridSample."""
    return op.GridSample(
        node[0],
        node[1],
        mode=("linear", "nearest", "cubic")[node.attr("interpolation_mode", 0)],
        padding_mode=("zeros", "border", "reflection")[node.attr("padding_mode", 0)],
        align_corners=node.attr("align_corners", 0),
    )


@lowering("MMCVRoiAlign", domain=MMCV)
def standard_region_means(node: Node) -> Results:
    """MMCV's RoiAlign as ONNX's."""
    # ONNX takes the largest of the weighted corners, and MMCV the largest sample.
    require(node.attr("mode", "avg") == "avg", "its maximum is not the one that ONNX defines")
    attrs = {key: node.attr(key) for key in ("output_height", "output_width", "spatial_scale", "sampling_ratio")}
    centres = "half_pixel" if node.attr("aligned", 1) else "output_half_pixel"
    pictures = exact_cast(item(node[1], 1, 0), np.int64)
    return op.RoiAlign(node[0], part(node[1], 1, 1, 5), pictures, coordinate_transformation_mode=centres, **attrs)


@lowering("ATen", domain=ATEN, ignores=["scale_grad_by_freq", "sparse", "overload_name"])
def embedding_bag(node: Node) -> Results:
    """PyTorch's embedding bag as Gather, and a product with the bags' members."""
    require(node.attr("operator") == "embedding_bag", f"it has no formula for `{node.attr('operator')}`")
    require(node[1].rank == 1)
    rows, members = op.Gather(node[0], node[1]), _members(node)
    if (padding := node.attr("padding_idx", -1)) >= 0:
        members = members * (1 - indicator(op.Equal(reshape(node[1], [1, -1]), padding)))
    counts, mode = op.ReduceSum(members, [1]), node.attr("mode", _SUM)
    # For training, PyTorch also gives each index's bag, the bags' sizes, and the rows that the maxima came from.
    bags, sizes = op.ArgMax(members, axis=0, keepdims=0), exact_cast(reshape(counts, [-1]), np.int64)
    if mode == _MAX:
        masked = op.Unsqueeze(rows, [0]) + op.Unsqueeze((1 - members) * DEAD, [2])
        winners = op.Gather(node[1], op.ArgMax(masked, axis=1, keepdims=0))
        return [op.ReduceMax(masked, [1], keepdims=0) * op.Sign(counts), bags, sizes, winners]
    sums = (members * reshape(node[3], [1, -1]) if node.input(3) else members) @ rows
    return [sums / op.Max(counts, 1) if mode == _MEAN else sums, bags, sizes, sizes]


def _members(node: Node) -> Value:
    """[bags, indices], with 1 where an index is in a bag."""
    count = op.Shape(node[1])
    edges = node[2] if node.attr("include_last_offset") else op.Concat(cast(node[2], np.int64), count, axis=0)
    places = as_float(op.Range(np.int64(0), reshape(count, []), np.int64(1)))
    is_before = indicator(op.Less(reshape(places, [1, -1]), reshape(as_float(edges), [-1, 1])))
    return part(is_before, 0, 1, END) - part(is_before, 0, 0, -1)
