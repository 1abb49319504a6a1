"""Generated inputs: like the user's where there are any, else suited to the input's name and type."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from doctor.hints import Shape
from doctor.ports import Port

_FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
# 0 stands for the usual size at that rank.
_SIDES = (0, 256, 32, 40, 48, 80, 28, 512, 640, 16000)
_MASK = re.compile(r"mask", re.IGNORECASE)
_LENGTH = re.compile(r"len(s|gths?)?(\b|_)", re.IGNORECASE)
_RATE = re.compile(r"(^|_|/)(sr|rate)\b", re.IGNORECASE)
_SEGMENT = re.compile(r"type_ids|segment", re.IGNORECASE)


def guess_shapes(ports: Sequence[Port], known: Mapping[str, Shape]) -> Iterator[dict[str, Shape]]:
    """Shapes for the open dimensions, likeliest first. The reference decides which the model takes."""
    given = [known[port.name][0] for port in ports if port.name in known and (port.shape or (0,))[0] is None]
    # An open first axis may be time and not a batch, and then one step is too short.
    batches = given[:1] or [1, 256]
    seen = []
    # Few axes and channels first: TensorFlow takes extra ones for batches and groups, so it would accept too many.
    for batch, rank, channels, side in itertools.product(batches, (2, 3, 4, 1), (1, 3), _SIDES):
        shapes = {port.name: known.get(port.name) or _fill(port, batch, rank, channels, side) for port in ports}
        if shapes not in seen and all(np.prod(shape, dtype=float) <= 2**24 or not side for shape in shapes.values()):
            seen.append(shapes)
            yield shapes


def _fill(port: Port, batch: int, rank: int, channels: int, side: int) -> Shape:
    if port.example:
        return port.example
    dims = list(port.shape if port.shape is not None else (None,) * rank)
    if port.channels:
        dims[-1] = port.channels
    if port.usual and not side:
        dims[1:3] = port.usual
    if len(dims) == 4 and dims[1] is None and dims[3] is None:
        dims[3 if port.shape is None else 1] = channels
    elif port.usual and dims[3] is None:
        dims[3] = channels
    side = side or (224 if len(dims) >= 4 else 16)
    if None in dims[1:] or len(dims) > 1 or _LENGTH.search(port.name):
        picture = len(dims) == 3 and dims[:2] == [None, None] and dims[2] == 3
        first_open = dims.index(None) if None in dims[:2] and dims.count(None) == 1 and len(dims) == 3 else 0
        if not picture and dims and dims[first_open] is None and (first_open == 0 or dims[0] != 1):
            dims[first_open] = batch
    return tuple(side if size is None else size for size in dims)


def other_shapes(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> Iterator[dict[str, Shape]]:
    """The same inputs at a second size: every open dimension changed, then only some of them."""
    seen = [dict(shapes)]
    for changes in (lambda axis: True, lambda axis: axis > 0, lambda axis: axis in (1, 2), lambda axis: axis == 0):
        resized = {
            port.name: tuple(
                _second_size(size, axis) if changes(axis) and _is_free(port, shapes[port.name], axis) else size
                for axis, size in enumerate(shapes[port.name])
            )
            for port in ports
        }
        if resized not in seen:
            seen.append(resized)
            yield resized


def _is_free(port: Port, shape: Shape, axis: int) -> bool:
    # TensorFlow takes extra channels for groups, so it would accept an input that the model was never meant for.
    if port.channels and axis == len(shape) - 1:
        return False
    is_channels = len(shape) == 4 and axis in (1, 3) and shape[axis] <= 4
    return (port.shape is None or port.shape[axis] is None) and not is_channels


def _second_size(size: int, axis: int) -> int:
    if axis == 0 and size < 16:
        return size + 1
    return size * 2 if size < 64 else size + 32 if size < 1024 else size + 512


def draw(
    port: Port, shapes: Mapping[str, Shape], like: np.ndarray | None, turn: int, rng: np.random.Generator
) -> np.ndarray:
    """One input. Successive turns differ in kind, so that a few samples cover more than noise does."""
    shape, dtype = shapes[port.name], np.dtype(port.dtype or "float32")
    if dtype.kind in "US":
        return np.resize(like, shape) if like is not None else np.full(shape, "a")
    size = int(np.prod(shape))
    is_setting = len(shape) < 2 and size <= 8 and any(np.prod(other) > 8 for other in shapes.values())
    if like is not None and like.size and is_setting and like.shape == shape:
        # Rates, lengths and thresholds: most other values would be invalid, and a zero often means "off".
        return np.asarray(like * rng.uniform(0.9, 1.0) if dtype.kind == "f" else like, dtype)
    if _MASK.search(port.name) and len(shape) == 2 and (like is None or np.isin(like, (0, 1)).all()):
        mask = np.ones(shape, dtype)
        mask[:, max(1, shape[1] - shape[1] // 4 * (turn % 2)) :] = 0
        return mask
    if like is not None and like.size and dtype.kind != "f" and turn % 3 == 2:
        return np.asarray(rng.choice(like.ravel(), shape))
    low, high = _range(port, shapes, like, turn, dtype)
    if dtype.kind != "f":
        values = np.asarray(rng.integers(int(low), int(high), shape, endpoint=True))
        if port.bound and size > 1 and low < high and turn % 2:
            values.flat[-1] = port.bound - 1
        return values.astype(dtype)
    unit = rng.random(shape, dtype=np.float32)
    if turn % 2 and size > 256:
        unit = 0.3 * unit + 0.7 * _blocks(shape, rng)
    return np.asarray(low + (high - low) * unit, dtype)


def _range(
    port: Port, shapes: Mapping[str, Shape], like: np.ndarray | None, turn: int, dtype: np.dtype
) -> tuple[float, float]:
    if like is not None and (finite := like[np.isfinite(like)]).size:
        low, high = finite.min().item(), finite.max().item()
        if low < high or dtype.kind != "f":
            return (low, high) if low < high or len(shapes) > 1 else (min(low, 0), max(high, 1))
        return (min(low, 0), max(high, 0)) if high else _FLOAT_RANGES[0]
    if dtype.kind == "f":
        return _FLOAT_RANGES[turn % 2 if turn < 6 else turn % 3]
    if dtype.kind == "b" or _SEGMENT.search(port.name):
        return 0, 1
    if _RATE.search(port.name):
        return 16000, 16000
    if _LENGTH.search(port.name) and len(shapes) > 1:
        longest = max(shapes.values(), key=np.prod)
        return (length := max(longest[1:2] or longest, default=1)), length
    if port.bound:
        return 0, min(port.bound - 1, np.iinfo(dtype).max)
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize == 1 else (0, 1 if turn % 2 else 9)


def _blocks(shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Coarse structure, which survives the pooling that turns white noise into a constant."""
    coarse = rng.random([min(size, 4) for size in shape], dtype=np.float32)
    return coarse[np.ix_(*(np.arange(size) * min(size, 4) // size for size in shape))]
