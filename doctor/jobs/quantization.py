"""What `quantize` is asked for, and the loss that it is held to."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from doctor.errors import UsageError
from doctor.ports import Arrays
from doctor.proof.magnitudes import LEAST_PER_CHANNEL, channel_peaks, giants

DEFAULT_TOLERANCES = {"float16": 0.01, "dynamic": 0.1, "int8": 0.1, "int16x8": 0.05}
_MOST_CHANNELS = 4096
_FLOOR = 1e-6
# Two classes this close, as a share of the range of the scores, change places at any rounding.
_NEAR_TIE = 0.05
# A detector's scores: one that is confident must stay above the usual threshold, and those below it are never shown.
_CONFIDENT, _THRESHOLD = 0.5, 0.3
_LEAST_ROWS = 100
_LEAST_EMBEDDING = 32
# The user's own loss, from the quantised model's outputs and the source's, each by name for every sample.
Metric = Callable[[list[Arrays], list[Arrays]], float]


@dataclass(frozen=True)
class Recipe:
    """`input_stats` (mean, std by input) and `default_range` are for graphs that were trained quantisation-aware."""

    mode: str
    tolerance: float | None = None
    io_type: str = "float"
    per_channel: bool = True
    keep_float: Sequence[str] = ()
    sparse: bool = False
    input_stats: Mapping[str, Sequence[float]] = field(default_factory=dict)
    default_range: Sequence[float] = ()
    metric: Metric | None = None
    # Whether to keep integer layers that are slower than float on this machine.
    keep_integers: bool = False
    # For the model that takes their place, in which only the weights are rounded.
    is_weight_only: bool = False

    def __post_init__(self) -> None:
        if self.mode not in DEFAULT_TOLERANCES:
            raise UsageError(f"--mode is one of {', '.join(DEFAULT_TOLERANCES)}, not `{self.mode}`")
        if self.io_type not in ("float", "int8", "uint8"):
            raise UsageError(f"--io-type is float, int8 or uint8, not `{self.io_type}`")
        if self.mode != "int8" and (self.io_type != "float" or self.input_stats):
            raise UsageError("--io-type and --input-stats go with --mode int8")
        if any(len(stats) != 2 or not stats[1] for stats in self.input_stats.values()):
            raise UsageError("--input-stats is NAME=MEAN,STD, where real = (quantised - MEAN) / STD")
        if self.default_range and not (self.input_stats and len(self.default_range) == 2):
            raise UsageError("--default-range is MIN,MAX, and goes with --input-stats")

    @property
    def is_calibrated(self) -> bool:
        return self.mode in ("int8", "int16x8") and not self.input_stats

    @property
    def allowed_loss(self) -> float:
        return DEFAULT_TOLERANCES[self.mode] if self.tolerance is None else self.tolerance


@dataclass(frozen=True)
class Loss:
    """`groups` has the relative RMS error of the whole output, and of each group of channels of a like size.

    `upsets` is the loss in the task that the output seems to be for, and `task` has the figures behind it.
    """

    groups: Mapping[str, float]
    top1_agreement: float | None = None
    upsets: float = 0.0
    task: Mapping[str, float] = field(default_factory=dict)

    @property
    def worst(self) -> float:
        return max(*self.groups.values(), self.upsets)


def measure_loss(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> Loss:
    """One output over several samples. Masks, and scores beside pixel coordinates, are judged apart from the rest."""
    if any(a.size != b.size for a, b in zip(got, want, strict=True)):
        return Loss({"all": math.inf})
    got = [a.reshape(b.shape) for a, b in zip(got, want, strict=True)]
    ours, theirs = _joined(got), _joined(want)
    if theirs.dtype.kind != "f":
        return Loss({"all": float(np.mean(ours != theirs))})
    if detecting := _detection_loss(got, want):
        return detecting
    marks = [giants(array) for array in want]
    unmasked = [[np.where(mark, 0, array) for array, mark in zip(side, marks, strict=True)] for side in (got, want)]
    groups = {"all": _relative(_joined(unmasked[0]), _joined(unmasked[1]))} | dict(_channel_groups(*unmasked))
    if (is_mask := _joined(marks)).any():
        # Equal infinities have no difference to measure.
        groups["masks"] = _relative(*(np.where(ours == theirs, 1, side)[is_mask] for side in (ours, theirs)))
    if want[0].ndim == 3 and min(array.shape[2] for array in want) >= _LEAST_EMBEDDING and not is_mask.any():
        return _embedding_loss(groups, got, want)
    if want[0].ndim != 2 or want[0].shape[1] < 2 or len({array.shape[1] for array in want}) > 1:
        return Loss(groups)
    chosen, scores = np.concatenate(got).argmax(axis=1), np.concatenate(want)
    behind = scores.max(axis=1) - scores[np.arange(len(scores)), chosen]
    ranges = np.ma.array(scores, mask=np.concatenate(marks)).ptp(axis=1).filled(0)
    return Loss(groups, float(np.mean(behind == 0)), float(np.mean(behind > _NEAR_TIE * ranges)))


def _detection_loss(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> Loss | None:
    """For many candidates with scores, nearly all of them low. Only those that would be shown count."""
    if want[0].ndim != 3 or max(want[0].shape[1:]) < _LEAST_ROWS or len({array.shape[1:] for array in want}) > 1:
        return None
    axis = 1 + int(np.argmin(want[0].shape[1:]))
    ours, theirs = (
        _joined([np.moveaxis(a, axis, -1) for a in side]).reshape(-1, want[0].shape[axis]) for side in (got, want)
    )
    is_share = (theirs.min(axis=0) >= 0) & (theirs.max(axis=0) <= 1)
    is_score = is_share & ((theirs > _THRESHOLD).mean(axis=0) < 0.1)
    before, after = theirs[:, is_score], ours[:, is_score]
    if not (before >= _CONFIDENT).any() or not np.isfinite(ours).all():
        return None
    shown = np.maximum(before, after) >= _THRESHOLD
    groups = {"scores": math.sqrt(np.square(after[shown] - before[shown]).mean())}
    if not is_score.all():
        rows = np.ix_((before >= _THRESHOLD).any(axis=1), ~is_score)
        groups["the rest of their rows"] = _relative(ours[rows], theirs[rows])
    kept = float(np.mean(after[before >= _CONFIDENT] >= _THRESHOLD))
    # At the default tolerance of 0.1, one confident score in twenty may be lost.
    return Loss(groups, upsets=2 * (1 - kept), task={"confident_scores_kept": kept})


def _embedding_loss(groups: Mapping[str, float], got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> Loss:
    """The mean over the samples could hide one that is ruined."""
    ours, theirs = ([row.ravel().astype(np.float64) for array in side for row in array] for side in (got, want))
    cosines = [
        a @ b / (np.linalg.norm(a) * np.linalg.norm(b) or 1) for a, b in zip(ours, theirs, strict=True) if b.any()
    ]
    least = float(np.nan_to_num(np.min(cosines, initial=1), nan=-1))
    # Half the distance between unit vectors: the default tolerance of 0.1 is a cosine of 0.98.
    return Loss(groups, upsets=math.sqrt(max(0, 2 - 2 * least)) / 2, task={"least_cosine": least})


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def _channel_groups(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> Iterator[tuple[str, float]]:
    for axis in {1, want[0].ndim - 1} if want[0].ndim > 1 else ():
        count = want[0].shape[axis]
        if any(array.shape[axis] != count for array in want) or not 1 < count <= _MOST_CHANNELS:
            continue
        ours, theirs = (_joined([np.moveaxis(a, axis, -1) for a in side]).reshape(-1, count) for side in (got, want))
        kinds = _kinds(theirs)
        for kind in np.unique(kinds) if len(set(kinds)) > 1 else ():
            channels = np.flatnonzero(kinds == kind)
            # Over a few values a channel may be small by chance, so then only probabilities stand apart.
            if len(theirs) >= LEAST_PER_CHANNEL or (kind == 0 and theirs[:, channels].min() >= 0):
                name = f"{len(channels)} channels from {channels[0]} on axis {axis}"
                yield name, _relative(ours[:, channels], theirs[:, channels])


def _kinds(columns: np.ndarray) -> np.ndarray:
    """Channels that stay within 1 are of one kind, like probabilities; the others go by their power of 8."""
    return np.asarray(np.ceil(np.log2(channel_peaks(columns, 1).ravel()) / 3))


def _relative(got: np.ndarray, want: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        noise, signal = (
            math.sqrt(np.square(values, dtype=np.float64).mean()) if values.size else 0 for values in (got - want, want)
        )
    return noise / (signal + _FLOOR) if math.isfinite(noise + signal) else math.inf
