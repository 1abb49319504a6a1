"""A detector's rows: whether there are any, and which differences in them rounding alone can make."""

import numpy as np

from doctor.formats.layered.network import Layer

DETECTORS = ("DetectionOutput", "Region")
# A Region's row holds the box's centre and size, the chance that it is an object, and then a score for each class.
FIRST_SCORE = 5
# DetectionOutput's holds the picture's number, the class, the score and the corners.
COLUMNS, _SCORE, _FIRST_CORNER = 7, 2, 3
# Two runtimes give scores that differ by about this much, so that they may order these either way.
_ROUNDING = 1e-5
# A near tie changes a row or two. A fault changes more, or changes some on most inputs.
_MOST_CHANGED = 0.1
# In a flat picture many places have the same score, and suppression may keep any of them.
_MOST_TIED = 0.25
_TIE = 2e-7


def count_found(layer: Layer, rows: np.ndarray) -> int:
    return int(np.count_nonzero(rows[..., FIRST_SCORE:] if layer.kind == "Region" else rows[..., _SCORE]))


def aligned(layer: Layer, got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray | None:
    """`got` without the differences that a near tie explains, or None if it may explain more than can be undone."""
    if got.size != want.size:
        return got
    if layer.kind == "Region":
        return _across_threshold(layer, got.reshape(want.shape), want, tolerance)
    rows = _in_same_order(got.reshape(-1, COLUMNS), want.reshape(-1, COLUMNS), tolerance)
    return None if rows is None else rows.reshape(want.shape)


def paired(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    """DetectionOutput's rows, each in the place of the reference's row that it is most like, the best first."""
    if got.size != want.size:
        return got
    left, order = list(range(got.size // COLUMNS)), []
    for row in want.reshape(-1, COLUMNS):
        order.append(left.pop(int(np.abs(got.reshape(-1, COLUMNS)[left] - row).sum(axis=1).argmin())))
    return got.reshape(-1, COLUMNS)[order].reshape(want.shape)


def _across_threshold(layer: Layer, got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray | None:
    """A score is zero below the threshold, so one that is all but on it may be either."""
    differs = (got == 0) != (want == 0)
    differs[..., :FIRST_SCORE] = False
    is_borderline = differs & (np.abs(got + want - layer.get("thresh")) <= tolerance * layer.get("thresh"))
    changed = int(np.count_nonzero(differs & ~is_borderline))
    if changed and layer.get("nms_threshold", 1):
        scores = want[..., FIRST_SCORE:]
        if _is_toss_up(changed, scores[scores > 0]):
            return None
    return np.where(is_borderline, want, got)


def _in_same_order(got: np.ndarray, want: np.ndarray, tolerance: float) -> np.ndarray | None:
    corners = np.abs(want[:, _FIRST_CORNER:])
    slack = np.full(COLUMNS, tolerance)
    slack[_FIRST_CORNER:] *= corners[np.isfinite(corners)].max(initial=1)
    is_settled = (np.abs(got - want) <= slack).all(axis=1)
    ordered, is_taken, lost = got.copy(), is_settled.copy(), 0
    for place in np.flatnonzero(~is_settled):
        twins = np.flatnonzero((np.abs(got - want[place]) <= slack).all(axis=1) & ~is_taken)
        if not len(twins):
            lost += 1
            continue
        is_taken[twins[0]] = True
        # A row may move only among those whose scores are as good as equal.
        if abs(want[twins[0], _SCORE] - want[place, _SCORE]) <= _ROUNDING:
            ordered[place] = got[twins[0]]
    scores = want[want[:, _SCORE] > 0, _SCORE]
    return None if lost and _is_toss_up(lost, scores) else ordered


def _is_toss_up(changed: int, scores: np.ndarray) -> bool:
    tied = np.count_nonzero(np.diff(np.sort(scores)) <= _TIE)
    return bool(changed <= _MOST_CHANGED * len(scores) or tied > _MOST_TIED * len(scores))
