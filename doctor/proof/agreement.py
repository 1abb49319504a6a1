"""Whether two arrays agree, and whether their agreement proves anything."""

import math
from collections.abc import Sequence

import numpy as np

from doctor.ports import Arrays
from doctor.proof.rankings import Ranking

# Keeps rounding noise on an output that is all but zero from counting as a large relative error.
_FLOOR = 1e-4
_LEAST_SPREAD = 1e-5


def error_between(got: np.ndarray, want: np.ndarray) -> float:
    """The largest difference over the largest reference value; for labels and indices, the share that differ."""
    if got.size != want.size:
        return math.inf
    if not want.size:
        return 0.0
    if want.dtype.kind in "US" or got.dtype.kind in "US":
        return float(np.mean(got.astype(str).ravel() != want.astype(str).ravel()))
    if want.dtype.kind != "f" and want.dtype not in (np.int8, np.uint8):
        return float(np.mean(got.ravel() != want.ravel()))
    wide = np.result_type(got.dtype, want.dtype, np.float32)
    got, want = got.astype(wide, copy=False).ravel(), want.astype(wide, copy=False).ravel()
    if not (finite := np.isfinite(want)).all():
        if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
            return math.inf
        got, want = got[finite], want[finite]
    with np.errstate(all="ignore"):
        error = float(np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) + _FLOOR))
    return math.inf if math.isnan(error) else error


def errors_of(got: Arrays, want: Arrays, tolerance: float) -> dict[str, float] | None:
    """Each output's error. None if a near tie in a ranked list makes this input no test."""
    errors = {name: error_between(got[name], value) for name, value in want.items()}
    if not tolerance < max(errors.values(), default=0) < math.inf:
        return errors
    ranking = Ranking(got, want, tolerance)
    errors = {name: error_between(value, want[name]) for name, value in ranking.reordered().items()}
    wrong = [name for name, error in errors.items() if error > tolerance]
    return None if wrong and ranking.is_toss_up(wrong) else errors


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
