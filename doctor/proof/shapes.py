"""Shapes for open dimensions: the first to try, and the others at which a free size is verified."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from doctor.hints import Shape
from doctor.ports import Port
from doctor.proof.roles import is_length
from doctor.proof.subject import Subject
from doctor.proof.symbols import related

Shapes = dict[str, Shape]
Resize = Callable[[int, int], int]

_PICTURE_SIDE, _SEQUENCE_LENGTH = 224, 16
# Sides that models often need, where they refuse the usual one. The last is a second of sound.
_OTHER_SIDES = (256, 32, 40, 48, 80, 28, 512, 640, 16000)
# An open first axis may be time and not a batch, and then one step is too short.
_FIRST_AXES = (1, 256)
_MOST_GUESSED_ELEMENTS = 2**24
_MOST_CHANNELS = 4
# Networks that halve a picture five times take only multiples of this.
_STRIDE = 32


def _agreeing(subject: Subject, shapes: Shapes, given: Collection[str] = ()) -> list[Shapes]:
    """As the sizes' names have it, and then as they are, since exporters also give one name to different sizes."""
    named = related(subject.inputs, shapes, given)
    if subject.decoder:
        named |= {name: shape for name, shape in subject.decoder.fitted(named).items() if name not in given}
    return [named, shapes]


def guess_shapes(subject: Subject, known: Mapping[str, Shape]) -> Iterator[Shapes]:
    """Likeliest first. The reference decides which the model takes."""
    ports = subject.inputs
    batches = [known[port.name][0] for port in ports if port.name in known and (port.shape or (0,))[0] is None]
    seen = []
    # Few axes and channels first: TensorFlow takes extra ones for batches and groups, so it would accept too many.
    options = itertools.product(batches[:1] or _FIRST_AXES, (2, 3, 4, 1), (1, 3), (None, *_OTHER_SIDES))
    for batch, rank, channels, side in options:
        filled = {port.name: known.get(port.name) or _fill(port, batch, rank, channels, side) for port in ports}
        for shapes in _agreeing(subject, filled, known):
            is_modest = all(math.prod(shape) <= _MOST_GUESSED_ELEMENTS for shape in shapes.values())
            if shapes not in seen and (is_modest or not side):
                seen.append(shapes)
                yield shapes


def _fill(port: Port, batch: int, rank: int, channels: int, side: int | None) -> Shape:
    if port.example:
        return port.example
    dims = list(port.shape if port.shape is not None else (None,) * rank)
    if port.channels:
        dims[-1] = port.channels
    if port.usual and not side:
        is_channels_first = dims[1] is not None and dims[1] <= _MOST_CHANNELS
        dims[slice(2, 4) if is_channels_first else slice(1, 3)] = port.usual
    if len(dims) == 4 and dims[1] is None and dims[3] is None:
        dims[3 if port.shape is None else 1] = channels
    elif port.usual and dims[3] is None:
        dims[3] = channels
    if (axis := _batch_axis(port, dims)) is not None:
        dims[axis] = batch
    side = side or (_PICTURE_SIDE if len(dims) >= 4 else _SEQUENCE_LENGTH)
    return tuple(side if size is None else size for size in dims)


def _batch_axis(port: Port, dims: list[int | None]) -> int | None:
    is_bare_signal = len(dims) == 1 and not is_length(port)
    is_bare_picture = dims == [None, None, 3]
    if not dims or is_bare_signal or is_bare_picture:
        return None
    if dims[0] is None:
        return 0
    # A recurrent layer's [time, batch, features], or its state's [layers, batch, units].
    is_time_first = len(dims) == 3 and dims[0] != 1 and dims[1] is None and dims[2] is not None
    return 1 if is_time_first else None


def _larger(size: int, axis: int) -> int:
    if axis == 0 and size < _SEQUENCE_LENGTH:
        return size + 1
    if size < 2 * _STRIDE:
        return 2 * size
    return size + _STRIDE if size < 1024 else size + 512


def _odd(size: int, axis: int) -> int:
    return (size + 2) | 1


def _odd_and_oblong(size: int, axis: int) -> int:
    return _odd(size, axis) + 6 * (axis % 2)


def _oblong(size: int, axis: int) -> int:
    return _larger(size, axis) if axis % 2 else size


# Each kind of size, with the ways to reach it, the most telling first.
SIZE_KINDS: dict[str, tuple[Resize, ...]] = {
    "larger": (_larger,),
    "odd or oblong": (_odd_and_oblong, _odd, _oblong),
    "unit": (lambda size, axis: 1,),
}
# A source may refuse a change to all of its open axes, and take one to some.
_AXES: tuple[Callable[[int], bool], ...] = (
    lambda axis: True,
    lambda axis: axis > 0,
    lambda axis: axis in (1, 2),
    lambda axis: axis == 0,
)


def other_shapes(
    subject: Subject, shapes: Mapping[str, Shape], ways: Sequence[Resize], batch_only: bool = False
) -> Iterator[Shapes]:
    """The same inputs at another size. The first that the source takes is the one to use."""
    seen = [dict(shapes)]
    for changes, resize in itertools.product(_AXES[-1:] if batch_only else _AXES, ways):
        resized = {
            port.name: tuple(
                resize(size, axis) if changes(axis) and _is_free(port, shapes[port.name], axis) else size
                for axis, size in enumerate(shapes[port.name])
            )
            for port in subject.inputs
        }
        for option in _agreeing(subject, resized):
            if option not in seen and not any(_is_one_pixel(shapes[name], option[name]) for name in option):
                seen.append(option)
                yield option


def _is_one_pixel(shape: Shape, resized: Shape) -> bool:
    """Pooling leaves nothing of such a picture. ONNX Runtime carries on with empty tensors, but no model means that."""
    return len(shape) >= 4 and sum(new == 1 < old for old, new in zip(shape[1:], resized[1:], strict=True)) > 1


def _is_free(port: Port, shape: Shape, axis: int) -> bool:
    # TensorFlow takes extra channels for groups, so it would accept an input that the model was never meant for.
    if port.channels and axis == len(shape) - 1:
        return False
    is_channels = len(shape) == 4 and axis in (1, 3) and shape[axis] <= _MOST_CHANNELS
    return (port.shape is None or port.shape[axis] is None) and not is_channels
