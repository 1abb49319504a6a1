"""The range to round each tensor in: the one with the least error, which may clip a few rare values."""

from dataclasses import dataclass, field

import numpy as np

# A value's bin is the first bits of its float32: the sign, the exponent and five more.
_DROPPED_BITS = 18
_BINS = 2 ** (32 - _DROPPED_BITS)
_MIDDLES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) + 2 ** (_DROPPED_BITS - 1)).view(np.float32)
_SHARES = np.linspace(1, 0.3, 15)
# A large value is more often the signal than its rarity suggests.
_CLIPPING_WEIGHT = 4


@dataclass
class Spread:
    """What one tensor's values were, over all the samples."""

    low: float = 0.0
    high: float = 0.0
    counts: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, np.float32).ravel()
        self.low, self.high = float(np.min(values, initial=self.low)), float(np.max(values, initial=self.high))
        self.counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def best_range(self, levels: int, least: float = -np.inf) -> tuple[float, float]:
        """`least` is for a tensor whose readers cannot tell lower values apart."""
        seen = np.flatnonzero(self.counts)
        values, counts = np.maximum(_MIDDLES[seen].astype(np.float64), least), self.counts[seen]
        lows, highs = max(self.low, least) * _SHARES[:, None, None], self.high * _SHARES[None, :, None]
        clipping = (values - np.clip(values, lows, highs)) ** 2
        # A value that is smaller than a step loses no more than itself.
        rounding = np.minimum(((highs - lows) / levels) ** 2 / 12, values**2)
        errors = (_CLIPPING_WEIGHT * clipping + rounding) @ counts
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return lows[low].item(), highs[0, high].item()
