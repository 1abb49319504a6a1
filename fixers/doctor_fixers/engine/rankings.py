"""Outputs that are rows ranked by a score, such as detections. Rounding alone can change their order."""

from functools import cached_property

import numpy as np

from doctor.ports import Arrays
from doctor.proof.leeway import Leeway

Places = slice | list[int] | np.ndarray
# A near tie at a cut-off changes a row or two. A fault changes more, or changes some on most inputs.
_LEAST_SHARED = 0.9
_MOST_ROWS = 10_000


def ranking_of(outputs: Arrays) -> str | None:
    """The output of shape [batch, rows] whose scores fall."""
    for name, scores in outputs.items():
        if (
            scores.dtype.kind == "f"
            and scores.ndim == 2
            and scores.shape[1] <= _MOST_ROWS
            and np.isfinite(scores).all()
        ):
            steps = np.diff(scores)
            if (steps <= 0).all() and steps.any() and (scores % 1).any():
                return name
    return None


class RankedRows(Leeway):
    toss_up = "a few ranked rows differ, as they do in a near tie"

    def aligned(self, got: Arrays, want: Arrays, tolerance: float) -> Arrays:
        return _Ranking(got, want, tolerance).reordered()

    def is_toss_up(self, got: Arrays, want: Arrays, wrong: list[str], tolerance: float) -> bool:
        return _Ranking(got, want, tolerance).is_toss_up(wrong)

    def may_stay_flat(self, expected: list[Arrays], flat: list[str]) -> list[str]:
        """Detectors give their counts and classes as floats. While the scores move, those need not."""
        scores = next(filter(None, map(ranking_of, expected)), None)
        if not scores or scores in flat:
            return []
        return [name for name in flat if expected[0][name].any() and not (expected[0][name] % 1).any()]


class _Ranking:
    """The target's outputs beside the reference's, with the same sizes."""

    def __init__(self, got: Arrays, want: Arrays, tolerance: float) -> None:
        self.key = ranking_of(want)
        self._got = {name: got[name].reshape(value.shape) for name, value in want.items()}
        self._want, self._tolerance = want, tolerance

    @cached_property
    def _slack(self) -> dict[str, float]:
        """Labels must be equal, even those that come as floats."""
        floats = {name: value[np.isfinite(value)] for name, value in self._want.items() if value.dtype.kind == "f"}
        return {name: self._tolerance * np.abs(value).max() for name, value in floats.items() if (value % 1).any()}

    def reordered(self) -> Arrays:
        """Rows that rounding has swapped are swapped back. The scores stay, so they must agree place by place."""
        if not self.key:
            return self._got
        names = [name for name in self._ranked() if name != self.key]
        rows = {name: self._got[name].copy() for name in names}
        for batch, (ours, theirs) in enumerate(zip(self._got[self.key], self._want[self.key], strict=True)):
            # Two rows can change places only if they are closer than the scores' error.
            reach = 2 * np.abs(ours - theirs).max()
            for place in np.flatnonzero(~self._same(rows, batch, slice(None), slice(None))):
                is_near = np.abs(theirs - theirs[place]) <= reach
                # Where both sides see an exact tie, rounding has no part in the order.
                is_near &= (theirs != theirs[place]) | (ours != ours[place])
                others = place + np.flatnonzero(is_near[place:])
                for other in others[self._same(rows, batch, others, [int(place)])][:1]:
                    for array in rows.values():
                        array[batch, [place, other]] = array[batch, [other, place]]
        return self._got | rows

    def is_toss_up(self, wrong: list[str]) -> bool:
        """Whether the outputs that are wrong differ only as a near tie can make them: in a few rows."""
        if not self.key or np.array_equal(self._got[self.key], self._want[self.key]):
            return False
        if (np.diff(self._got[self.key]) > 0).any():
            return False
        ranked = self._ranked()
        others = [name for name in wrong if name not in ranked]
        counts = [name for name in others if self._want[name].ndim == 1]
        if any(self._want[name].dtype.kind not in "iuf" or not self._want[name].ndim for name in others) or any(
            np.abs(self._got[name] - self._want[name]).max() > 1 or (self._want[name] % 1).any() for name in counts
        ):
            return False
        return all(map(self._share_most_rows, [ranked, *([name] for name in others if name not in counts)]))

    def _ranked(self) -> list[str]:
        shape = self._want[self.key or ""].shape
        return [name for name, value in self._want.items() if value.shape[:2] == shape and value.dtype.kind in "iuf"]

    def _share_most_rows(self, names: list[str]) -> bool:
        batches, count = self._want[names[0]].shape[:2]
        rows = {name: self._got[name] for name in names}
        return count <= _MOST_ROWS and all(
            np.mean([self._same(rows, batch, slice(None), [place]).any() for place in range(count)]) >= _LEAST_SHARED
            for batch in range(batches)
        )

    def _same(self, rows: Arrays, batch: int, ours: Places, theirs: Places) -> np.ndarray:
        """For each of our rows at these places, whether all of it agrees with the reference's row."""
        same = np.ones(self._want[next(iter(rows), self.key or "")].shape[1], bool)[ours]
        for name, array in rows.items():
            want = self._want[name]
            close = np.isclose(array[batch, ours], want[batch, theirs], rtol=0, atol=self._slack.get(name, 0))
            same &= close.all(axis=tuple(range(1, close.ndim)))
        return same
