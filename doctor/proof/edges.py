"""Inputs that users really have and noise never is: zeros, negative integers, pixels, padding, missing values."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from doctor.ports import Arrays, Port
from doctor.proof import roles
from doctor.proof.batch import Edge
from doctor.proof.draws import noise

Change = Callable[[np.ndarray], np.ndarray]
_SHARE_REPLACED = 0.4
_LARGE, _LARGE_MEAN, _TINY = 1e3, 1e4, 1e-5
_MOST_NEGATIVE = 9
LARGE_INTEGERS = "integers past 16,777,216"
_PAST_FLOAT32 = (2**24 + 1, 123_456_789, 2**30 + 3)
_LEAST_PIXEL_PEAK = 100


def sprinkled(array: np.ndarray, values: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Some of the array's values replaced by these; never none, and all only if there is one."""
    places = rng.permutation(array.size)[: max(1, round(array.size * _SHARE_REPLACED))]
    changed = array.copy()
    changed.flat[places] = np.resize(values, len(places))
    return changed


class Edges:
    """Variations of one typical input. `given` are the user's own values, for the inputs that have any."""

    def __init__(self, ports: Sequence[Port], typical: Arrays, given: Arrays, rng: np.random.Generator) -> None:
        self._typical, self._given, self._rng = typical, given, rng
        self._shapes = {name: array.shape for name, array in typical.items()}
        self._masks = [port for port in ports if self._is_mask(port)]
        self._lengths = [port for port in ports if self._is_length(port)]
        signals = [
            port
            for port in ports
            if port not in (*self._masks, *self._lengths) and not roles.is_setting(port, self._shapes)
        ]
        self._floats = [port for port in signals if typical[port.name].dtype.kind == "f"]
        self._integers = [port for port in signals if typical[port.name].dtype.kind in "iu"]

    def all(self, tested: Collection[float], may_grow: bool) -> Iterator[Edge]:
        """`tested` are the values that are not finite which the model tests for.

        `may_grow` is for a model whose sizes depend on its data, where large values could ask for any memory.
        """
        numbers = [*self._floats, *self._integers]
        yield from self._edge("exact zeros", numbers, self._sprinkling([0]), exact=(0,))
        yield from self._ranged("values from 0 to 255", 0, 255, is_whole=True)
        yield from self._padded()
        yield from self._negative_integers()
        for value in tested:
            yield from self._edge(
                "NaN" if np.isnan(value) else "infinity", self._floats, self._sprinkling([value, -value])
            )
        yield from self._edge("nothing but zeros", numbers, np.zeros_like)
        yield from self._ranged("values from -10 to 10", -10, 10)
        far = [("tiny values", -_TINY, _TINY)]
        if not may_grow:
            far += [(f"values up to {_LARGE:,.0f}", -_LARGE, _LARGE)]
            far += [(f"a mean of {_LARGE_MEAN:,.0f}", _LARGE_MEAN - 2, _LARGE_MEAN + 2)]
            wide = [port for port in self._integers if self._typical[port.name].itemsize > 2 and not port.bound]
            yield from self._edge(LARGE_INTEGERS, wide, self._sprinkling(_PAST_FLOAT32), is_extreme=True)
        has_data = any(port.name in self._given for port in self._floats)
        for kind, low, high in far:
            for edge in self._ranged(kind, low, high):
                yield replace(edge, is_extreme=has_data, magnifies_rounding=True)

    def _edge(
        self, kind: str, ports: Sequence[Port], change: Change, is_extreme: bool = False, exact: tuple[float, ...] = ()
    ) -> Iterator[Edge]:
        if ports:
            changed = {port.name: change(self._typical[port.name]) for port in ports}
            yield Edge(kind, self._typical | changed, is_extreme, exact)

    def _ranged(self, kind: str, low: float, high: float, is_whole: bool = False) -> Iterator[Edge]:
        def change(array: np.ndarray) -> np.ndarray:
            values = low + (high - low) * noise(array.shape, self._rng, has_blocks=is_whole)
            return np.asarray(values.round() if is_whole else values, array.dtype)

        return self._edge(kind, self._floats, change, self._is_beyond_data(self._floats, low, high))

    def _is_beyond_data(self, ports: Sequence[Port], low: float, high: float) -> bool:
        """Whether the user's own values show that such an input is not theirs."""
        arrays = [self._given[port.name] for port in ports if port.name in self._given]
        return any(high > 2 * np.nanmax(np.abs(array)) or low < 0 <= np.nanmin(array) for array in arrays if array.size)

    def _negative_integers(self) -> Iterator[Edge]:
        """A source that takes only -1, for "unknown", refuses the first of these."""
        signed = [port for port in self._integers if self._typical[port.name].dtype.kind == "i"]
        signed = [port for port in signed if self._typical[port.name].dtype.itemsize > 1 and not roles.is_segment(port)]
        # ONNX counts a negative token from the end of its table, but no tokeniser gives one.
        is_extreme = all(port.bound for port in signed) or self._is_beyond_data(signed, -1, 0)
        for values in (-self._rng.permutation(_MOST_NEGATIVE) - 1, [-1]):
            yield from self._edge("negative integers", signed, self._sprinkling(values), is_extreme)

    def _sprinkling(self, values: Sequence[float] | np.ndarray) -> Change:
        return lambda array: sprinkled(array, list(values), self._rng)

    def _padded(self) -> Iterator[Edge]:
        """Sequences of which half, and then only the first step, is real."""
        for share in (0.5, 0) if self._masks or self._lengths else ():
            feed = dict(self._typical)
            for port in self._lengths:
                feed[port.name] = np.asarray(np.maximum(feed[port.name] * share, 1), feed[port.name].dtype)
            for port in self._masks:
                feed[port.name] = mask = np.ones_like(feed[port.name])
                mask[..., max(1, int(mask.shape[-1] * share)) :] = 0
            yield Edge("a short length or a padded mask", feed, exact=(0, 1))

    def _is_mask(self, port: Port) -> bool:
        array = self._typical[port.name]
        is_named = roles.is_mask(port) and array.dtype.kind in "iuf" and np.isin(array, (0, 1)).all()
        return bool(array.ndim and (is_named or array.dtype.kind == "b"))

    def _is_length(self, port: Port) -> bool:
        """By its name, or because it holds the size of another input's axis."""
        array = self._typical[port.name]
        if array.dtype.kind not in "iu" or len(self._shapes) == 1:
            return False
        sizes = [size for shape in self._shapes.values() for size in shape if size > 1]
        is_one_size = array.size == 1 and array.item() in sizes and port.name in self._given
        return roles.is_length(port) or is_one_size


def nudged(feed: Arrays, typical: Arrays, exact: Sequence[float], share: float, rng: np.random.Generator) -> Arrays:
    """The input as rounding could have left it: each float off by up to `share` of itself, unless it is `exact`."""
    changed = dict(feed)
    for name, array in feed.items():
        if array.dtype.kind == "f":
            step = max(share, 2 * float(np.finfo(array.dtype).eps))
            # A zero has no size to take a share of, and pixels are centred first, which rounds at their full range.
            peak = float(np.nan_to_num(np.abs(typical[name])).max(initial=0))
            sizes = np.maximum(np.abs(array), peak) if peak > _LEAST_PIXEL_PEAK else np.where(array == 0, 1, array)
            moved = array + step * rng.uniform(-1, 1, array.shape) * sizes
            changed[name] = np.where(np.isin(array, exact), array, moved).astype(array.dtype)
        elif array.dtype.itemsize == 1 and array.dtype.kind in "iu" and array.ndim > 2 and 0 not in exact:
            # Pixels have no rounding, but a flat picture is one tie from end to end.
            changed[name] = array ^ (rng.random(array.shape) < _SHARE_REPLACED / 100).astype(array.dtype)
    return changed
