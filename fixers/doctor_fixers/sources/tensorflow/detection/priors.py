"""A detector's anchors as the settings of OpenCV's PriorBox layer."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.shaping import require

_PIXEL_SLACK = 0.01


def prior_box(anchors: np.ndarray, picture: tuple[int, ...]) -> dict[str, Any]:
    """`anchors` is [rows, columns, kinds, 4], as (top, left, bottom, right) in pixels of a picture of that size."""
    sizes = (anchors[..., 2:] - anchors[..., :2]).mean(axis=(0, 1)).astype(np.float32)
    centres, grid = (anchors[..., 2:] + anchors[..., :2]) / 2, anchors.shape[:2]
    cells = np.moveaxis(np.indices(grid), 0, 2)[:, :, None]
    settings = {"height": sizes[:, 0], "width": sizes[:, 1], "flip": False}
    # With no step, the layer spreads the cells over the picture.
    if np.allclose(centres, (cells + 0.5) * np.divide(picture, grid), rtol=0, atol=_PIXEL_SLACK):
        return settings
    first = float(centres[0, 0, 0, 0])
    step = float(centres[-1, -1, 0].max() - first) / (max(grid) - 1) if max(grid) > 1 else 2 * first
    is_grid = step > 0 and np.allclose(centres, cells * step + first, rtol=0, atol=_PIXEL_SLACK)
    require(is_grid, "its anchors are not on a grid that PriorBox can make")
    return settings | {"step": step, "offset": first / step}
