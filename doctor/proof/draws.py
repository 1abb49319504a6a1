"""Typical inputs: like the user's where there are any, else suited to the input's name and type."""

from collections.abc import Mapping

import numpy as np

from doctor.hints import Shape
from doctor.ports import Port
from doctor.proof import roles

_FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
# Pixel values come only once the others have shown little; the edge inputs always have them.
_TURNS_BEFORE_PIXELS = 6
_SAMPLE_RATE = 16000
# Above this many values, a network is likely to pool them.
_LEAST_POOLED = 256
_BLOCKS_PER_AXIS = 4


def draw(
    port: Port, shapes: Mapping[str, Shape], like: np.ndarray | None, turn: int, rng: np.random.Generator
) -> np.ndarray:
    """One input. Successive turns differ in kind, so that a few samples cover more than noise does."""
    shape, dtype = shapes[port.name], np.dtype(port.dtype or "float32")
    if dtype.kind in "US":
        return np.resize(like, shape) if like is not None else np.full(shape, "a")
    like = like if like is not None and like.size else None
    if like is not None and like.shape == shape and roles.is_setting(port, shapes):
        # A zero often means "off", so it stays.
        return np.asarray(like * rng.uniform(0.9, 1.0) if dtype.kind == "f" else like, dtype)
    if roles.is_mask(port) and len(shape) == 2 and (like is None or np.isin(like, (0, 1)).all()):
        mask, padding = np.ones(shape, dtype), shape[1] // 4 if turn % 2 else 0
        mask[:, shape[1] - padding :] = 0
        return mask
    if dtype.kind == "f":
        low, high = _float_range(like, turn)
        return np.asarray(low + (high - low) * noise(shape, rng, has_blocks=turn % 2 == 1), dtype)
    if like is not None and turn % 3 == 2:
        return np.asarray(rng.choice(like.ravel(), shape))
    least, most = _integer_range(port, shapes, like, turn)
    values = np.asarray(rng.integers(least, most, shape, endpoint=True))
    if port.bound and values.size > 1 and least < most and turn % 2:
        values.flat[-1] = port.bound - 1
    return values.astype(dtype)


def noise(shape: Shape, rng: np.random.Generator, has_blocks: bool) -> np.ndarray:
    """Between 0 and 1. Coarse blocks survive the pooling that turns white noise into a constant."""
    white = rng.random(shape, dtype=np.float32)
    if not has_blocks or white.size <= _LEAST_POOLED:
        return white
    counts = [min(size, _BLOCKS_PER_AXIS) for size in shape]
    places = (np.arange(size) * count // size for size, count in zip(shape, counts, strict=True))
    return np.asarray(0.3 * white + 0.7 * rng.random(counts, dtype=np.float32)[np.ix_(*places)])


def _float_range(like: np.ndarray | None, turn: int) -> tuple[float, float]:
    if like is None or not (finite := like[np.isfinite(like)]).size:
        return _FLOAT_RANGES[turn % 2 if turn < _TURNS_BEFORE_PIXELS else turn % 3]
    low, high = finite.min().item(), finite.max().item()
    if low < high:
        return low, high
    return (min(low, 0), max(high, 0)) if high else _FLOAT_RANGES[0]


def _integer_range(port: Port, shapes: Mapping[str, Shape], like: np.ndarray | None, turn: int) -> tuple[int, int]:
    dtype = np.dtype(port.dtype or "int64")
    if like is not None:
        low, high = int(like.min()), int(like.max())
        # A model's only input has to vary, or nothing would.
        return (low, high) if low < high or len(shapes) > 1 else (min(low, 0), max(high, 1))
    if dtype.kind == "b" or roles.is_segment(port):
        return 0, 1
    if roles.is_rate(port):
        return _SAMPLE_RATE, _SAMPLE_RATE
    if roles.is_length(port) and len(shapes) > 1:
        longest = max(shapes.values(), key=np.prod)
        length = max(longest[:2], default=1)
        return length, length
    if port.bound:
        return 0, min(port.bound - 1, np.iinfo(dtype).max)
    if dtype.itemsize == 1:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if turn % 2 else (0, 9)
