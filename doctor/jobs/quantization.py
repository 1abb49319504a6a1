"""What `quantize` is asked for, and the loss that it is held to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from doctor.errors import UsageError
from doctor.proof.magnitudes import channel_peaks, giants

DEFAULT_TOLERANCES = {"float16": 0.01, "dynamic": 0.1, "int8": 0.1, "int16x8": 0.05}
_MOST_CHANNELS = 4096
# Two classes this close, as a share of the range of the scores, change places at any rounding.
_NEAR_TIE = 0.05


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

    `upsets` is the share of samples whose top class changed to one that was clearly behind.
    """

    groups: Mapping[str, float]
    top1_agreement: float | None = None
    upsets: float = 0.0

    @property
    def worst(self) -> float:
        return max(*self.groups.values(), self.upsets)


def measure_loss(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> Loss:
    """One output over several samples. Scores beside pixel coordinates are judged apart, so neither hides the other."""
    if any(a.size != b.size for a, b in zip(got, want, strict=True)):
        return Loss({"all": math.inf})
    pairs = [(a.reshape(b.shape), b) for a, b in zip(got, want, strict=True)]
    if want[0].dtype.kind != "f":
        return Loss({"all": float(np.mean(np.concatenate([np.ravel(a != b) for a, b in pairs])))})
    # A mask would set the scale, and the range of a near tie. It is held against itself, and then taken out.
    marks = [giants(b) for b in want]
    masked = [np.concatenate([pair[side][mark] for pair, mark in zip(pairs, marks, strict=True)]) for side in (0, 1)]
    chosen = [a.argmax(axis=-1) for a, _ in pairs] if want[0].ndim == 2 and want[0].shape[1] else []
    pairs = [(np.where(mark, 0, a), np.where(mark, 0, b)) for (a, b), mark in zip(pairs, marks, strict=True)]
    groups = {"all": _relative(*(np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1)))}
    if masked[1].size:
        is_same = masked[0] == masked[1]
        groups["masks"] = _relative(np.where(is_same, 1, masked[0]), np.where(is_same, 1, masked[1]))
    for axis in {1, want[0].ndim - 1} if want[0].ndim > 1 else ():
        if len({b.shape[axis] for b in want}) == 1 and 1 < (count := want[0].shape[axis]) <= _MOST_CHANNELS:
            a, b = (
                np.concatenate([np.moveaxis(pair[side], axis, -1).reshape(-1, count) for pair in pairs])
                for side in (0, 1)
            )
            kinds = _kinds(b)
            for kind in np.unique(kinds) if len(set(kinds)) > 1 else ():
                channels = np.flatnonzero(kinds == kind)
                groups[f"{len(channels)} channels from {channels[0]} on axis {axis}"] = _relative(
                    a[:, channels], b[:, channels]
                )
    if want[0].ndim != 2 or want[0].shape[1] < 2 or len({b.shape[1] for b in want}) > 1:
        return Loss(groups)
    scores = np.concatenate(want)
    real = np.ma.array(scores, mask=np.concatenate(marks))
    behind = scores.max(axis=1) - scores[np.arange(len(scores)), np.concatenate(chosen)]
    return Loss(groups, float(np.mean(behind == 0)), float(np.mean(behind > _NEAR_TIE * real.ptp(axis=1).filled(0))))


def _kinds(columns: np.ndarray) -> np.ndarray:
    """Channels that stay within 1 are of one kind, like probabilities; the others go by their power of 8."""
    return np.asarray(np.ceil(np.log2(channel_peaks(columns, 1).ravel()) / 3))


def _relative(got: np.ndarray, want: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        noise, signal = (
            math.sqrt(np.square(values, dtype=np.float64).mean()) if values.size else 0 for values in (got - want, want)
        )
    return noise / (signal + 1e-6) if math.isfinite(noise + signal) else math.inf
