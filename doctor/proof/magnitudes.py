"""What size each value of an output is held against, so that large values do not hide errors in small ones."""

import itertools

import numpy as np

# Keeps rounding noise on an output that is all but zero from counting as a large relative error.
_FLOOR = 1e-4
# A channel may be small only by cancellation, and then carries the rounding of the large values that made it.
_CHANNEL_SLACK = 10
_LEAST_GIANT = 1e3
# Giants stand this many powers of two clear of every smaller value.
_GAP = 4
# With fewer values, a channel may lie between 0 and 1 by chance.
LEAST_PER_CHANNEL = 8


def giants(values: np.ndarray) -> np.ndarray:
    """Marks what is not finite, and what stands far above all the rest: masks, sentinels and padding constants."""
    sizes = np.abs(values)
    marked = ~np.isfinite(sizes)
    sizes = np.where(marked, 0, sizes)
    if sizes.max(initial=0) < _LEAST_GIANT:
        return np.asarray(marked)
    powers = np.flatnonzero(np.bincount(np.frexp(np.maximum(sizes, 1))[1].ravel()))
    for below, above in itertools.pairwise(powers):
        if above - below > _GAP and 2.0**above > _LEAST_GIANT:
            return np.asarray(marked | (sizes >= 2.0 ** (above - 1)))
    return np.asarray(marked)


def other_axes(array: np.ndarray, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(array.ndim) if other != axis % array.ndim)


def channel_peaks(values: np.ndarray, axis: int) -> np.ndarray:
    """The largest size at each position of the axis, and at least 1: all that stays within 1 is of one kind."""
    return np.asarray(np.abs(values).max(axis=other_axes(values, axis), keepdims=True, initial=1))


def scale_of(want: np.ndarray) -> np.ndarray | float:
    """The largest value, or less for a value in a modest channel. Giants are held against each other alone."""
    if (peak := float(np.abs(want).max(initial=0))) <= 1:
        return peak + _FLOOR
    if (marked := giants(want)).any():
        scale = np.array(np.broadcast_to(scale_of(np.where(marked, 0, want)), want.shape), np.float64)
        scale[marked] = scale_of(want[marked])
        return scale
    scale = np.asarray(peak)
    for axis in (axis for axis, length in enumerate(want.shape) if length > 1):
        allowed = _CHANNEL_SLACK * channel_peaks(want, axis)
        scale = np.minimum(scale, np.where(_hold_shares(want, axis), 1, allowed))
    return scale


def _hold_shares(values: np.ndarray, axis: int) -> np.ndarray | bool:
    """Channels of probabilities, as beside pixel coordinates. Unlike a dead ReLU's, they are not mostly zero."""
    count, others = values.size // values.shape[axis], other_axes(values, axis)
    if count < LEAST_PER_CHANNEL:
        return False
    within = (values.min(axis=others, keepdims=True) >= 0) & (values.max(axis=others, keepdims=True) <= 1)
    return np.asarray(within.any() and within & (2 * np.count_nonzero(values, axis=others, keepdims=True) > count))
