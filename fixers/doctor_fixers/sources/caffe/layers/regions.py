"""Pools over regions of a picture, as in the R-CNN family."""

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.lowerings.regions import rounded
from doctor_fixers.onnx.shaping import indicator, part, require, reshape, stack
from doctor_fixers.sources.caffe.network import builds

# A region is never thinner than this, in cells of the feature map.
_THINNEST = 0.1


def region_pool(layer: Layer, x: Value, regions: Value) -> Value:
    """Each region is a row: the picture's number, and the left, top, right and bottom in pixels."""
    regions, scale = reshape(regions, [-1, 5]), float(layer.get("spatial_scale", 1))
    if layer.all("group_size"):
        return _position_sensitive(x, regions, layer.get("group_size"), scale)
    pooled = [layer.get("pooled_h", 1), layer.get("pooled_w", 1)]
    return op.MaxRoiPool(x, regions, pooled_shape=pooled, spatial_scale=scale)


def _position_sensitive(x: Value, regions: Value, bins: int, scale: float) -> Value:
    """Each bin averages channels of its own, as a product with the rows and the columns that it covers."""
    batch, _, height, width = x.dims
    require(batch == 1)
    count = regions.dim(0)
    rows, columns = _averaging(regions, 2, height, bins, scale), _averaging(regions, 1, width, bins, scale)
    # From [outputs, bin row, bin column, y, x] to [bin column, x, outputs * bin row * y].
    table = op.Transpose(reshape(x, [-1, bins, bins, height, width]), perm=[2, 4, 0, 1, 3])
    across = op.Transpose(columns, perm=[1, 0, 2]) @ reshape(table, [bins, width, -1])
    down = reshape(across, [bins, count, -1, bins * height]) * reshape(rows, [1, count, 1, bins * height])
    sums = op.ReduceSum(reshape(down, [-1, height]), [1])
    return op.Transpose(reshape(sums, [bins, count, -1, bins]), perm=[1, 2, 3, 0])


def _averaging(regions: Value, column: int, length: int, bins: int, scale: float) -> Value:
    """[regions, bins, length]: each cell's share in each bin along one axis."""
    start = rounded(part(regions, 1, column, column + 1)) * scale
    end = rounded(part(regions, 1, column + 2, column + 3) + 1) * scale
    edges = start + op.Max(end - start, _THINNEST) / bins * np.arange(bins + 1)[None]
    first, last = (
        reshape(op.Floor(part(edges, 1, 0, bins)), [-1, bins, 1]),
        reshape(part(edges, 1, 1, bins + 1), [-1, bins, 1]),
    )
    cells = np.arange(length)[None, None]
    inside = (1 - indicator(op.Less(cells, first))) * indicator(op.Less(cells, last))
    return inside / op.Max(op.ReduceSum(inside, [2]), 1)


@builds("CropAndResize")
def crop_and_resize(layer: Layer, x: Value, detections: Value) -> Value:
    height, width = layer.get("height"), layer.get("width")
    require(x.dim(0) == 1)
    rows = reshape(detections, [-1, 7, 1, 1])
    left, top, right, bottom = (part(rows, 1, column, column + 1) for column in range(3, 7))
    down, across = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    places = stack([left + (right - left) * across[None, None], top + (bottom - top) * down[None, None]], 4)
    crops = op.GridSample(x, reshape(places * 2 - 1, [1, -1, width, 2]), align_corners=1, padding_mode="border")
    return op.Transpose(reshape(crops, [x.dim(1), -1, height, width]), perm=[1, 0, 2, 3])
