"""Inputs with their reference outputs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from doctor.ports import Arrays


@dataclass(frozen=True)
class Batch:
    """Calls made one after another. `expected` is empty for each when there is no reference."""

    feeds: list[Arrays]
    expected: list[Arrays]

    def __add__(self, other: Batch) -> Batch:
        return Batch(self.feeds + other.feeds, self.expected + other.expected)


@dataclass(frozen=True)
class Edge:
    """One input at which runtimes and rewrites tend to go wrong. `kind` completes "on an input with …".

    Few users have an `is_extreme` one, so a fault there that cannot be repaired is a limit, and not a doubt. On one
    that `magnifies_rounding`, that holds for a slight fault.
    `exact` are the values that it is there to test, which a check of the source's conditioning must leave alone.
    """

    kind: str
    feed: Arrays
    is_extreme: bool = False
    exact: tuple[float, ...] = ()
    magnifies_rounding: bool = False
    # How far each nudge of this input moved each output. Kept, since every candidate may ask.
    sensitivities: list[dict[str, float]] = field(default_factory=list, init=False)

    @property
    def is_ordinary(self) -> bool:
        return not (self.is_extreme or self.magnifies_rounding)


def batch_of(pairs: Iterable[tuple[Arrays, Arrays]]) -> Batch:
    kept = list(pairs)
    return Batch([feed for feed, _ in kept], [outputs for _, outputs in kept])
