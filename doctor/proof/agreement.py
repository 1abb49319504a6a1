"""Whether two arrays agree, and whether their agreement proves anything."""

import math
from collections.abc import Sequence

import numpy as np

from doctor.proof.magnitudes import scale_of

_LEAST_SPREAD = 1e-5


def error_between(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference, each over its value's scale; for labels and indices, the share that differ."""
    if got.size != want.size:
        return math.inf
    if not want.size:
        return 0.0
    if want.dtype.kind in "US" or got.dtype.kind in "US":
        return float(np.mean(got.astype(str).ravel() != want.astype(str).ravel()))
    if want.dtype.kind != "f" and want.dtype not in (np.int8, np.uint8):
        return float(np.mean(got.ravel() != want.ravel()))
    wide = np.result_type(got.dtype, want.dtype, np.float32)
    is_float = want.dtype.kind == "f"
    got, want = got.astype(wide, copy=False).reshape(want.shape), want.astype(wide, copy=False)
    if not (finite := np.isfinite(want)).all():
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return math.inf
        got, want = np.where(finite, got, 0), np.where(finite, want, 0)
    with np.errstate(all="ignore"):
        # The codes of a quantised output all have one step, whatever their size.
        scale = scale_of(want) if is_float else max(np.abs(want).max(), 1)
        error = float((np.abs(got - want) / scale).max())
    return math.inf if math.isnan(error) else error


def where_defined(got: np.ndarray, want: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both without the places where the reference is not finite: there, an edge value has left its domain."""
    if want.dtype.kind != "f" or got.size != want.size or (finite := np.isfinite(want)).all():
        return got, want
    return np.where(finite, got.reshape(want.shape), 0), np.where(finite, want, 0)


def has_nan(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def is_rounding_noise(array: np.ndarray) -> bool:
    """Tiny values in steps of float32's rounding at 1/2: what is left when a fast sigmoid cancels to almost zero."""
    if array.dtype != np.float32 or not 0 < np.abs(array).max(initial=0) < 2**-12:
        return False
    return not (array * 2**25 % 1).any()


def varies(values: Sequence[np.ndarray], error: float = 0.0) -> bool:
    """Whether an output moves with the input by clearly more than `error`, so that a constant would not pass."""
    return any(error_between(other, values[0]) > max(2 * error, _LEAST_SPREAD) for other in values[1:])
