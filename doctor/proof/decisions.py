"""Finds inputs that take each side of a model's comparisons, branches and score thresholds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays, Port
from doctor.proof import roles
from doctor.proof.batch import Edge
from doctor.proof.edges import sprinkled

Kind = Literal["order", "equality", "scores", "special"]
# Past the point where a straight line reaches the threshold, so that rounding cannot decide.
_OVERSHOOT = 1.25
_TRIES_PER_SIDE = 6
# An input may set a size, so it must stay modest.
_LARGEST_VALUE = 1e5


@dataclass(frozen=True)
class Decision:
    """A node that holds one value against another. `constant` is the other, if that is one number.

    A `special` one only tests for NaN or infinity, which is then its constant, and has no margin.
    """

    node: str
    kind: Kind
    constant: float | None = None


@dataclass(frozen=True)
class Watch:
    """`margins(feed)` gives, for each decision but the `special` ones, its one value less the other."""

    decisions: Sequence[Decision]
    margins: Callable[[Arrays], Sequence[np.ndarray]]


def margin(one: Any, other: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(np.subtract(one, other, dtype=np.float64))


def _beyond(measure: Callable[[np.ndarray], float]) -> Callable[[np.ndarray], float]:
    """Reaching the threshold is not passing it."""
    return lambda margins: float(measure(margins)) or np.finfo(np.float32).tiny.item()


# For each side, how far the margins are from it. It is taken at zero or less.
_SIDES: dict[str, dict[str, Callable[[np.ndarray], float]]] = {
    "order": {"above its threshold": _beyond(lambda m: -m.max()), "below its threshold": _beyond(lambda m: m.min())},
    "equality": {"equal": lambda m: float(np.abs(m).min()), "unequal": _beyond(lambda m: -np.abs(m).max())},
    "scores": {
        "with no detection": lambda m: float(m.max()),
        "with a few detections": _beyond(lambda m: -m.max()),
        "with more detections than it keeps": _beyond(lambda m: -np.quantile(m, 0.25)),
    },
}


class Steering:
    """Moves an input along a few directions until it reaches a side. `budget` counts runs of the source."""

    def __init__(self, watch: Watch, ports: Sequence[Port], budget: int, rng: np.random.Generator) -> None:
        self._watch, self._ports, self._budget, self._rng = watch, ports, budget, rng
        self._decisions = [decision for decision in watch.decisions if decision.kind != "special"]
        sides = [(n, side) for n, decision in enumerate(self._decisions) for side in _SIDES[decision.kind]]
        # For each side that no input has taken: how near one came, and which.
        self._nearest: dict[tuple[int, str], tuple[float, Arrays | None]] = dict.fromkeys(sides, (np.inf, None))
        self._found: list[Edge] = []

    def inputs(self, known: Sequence[Arrays]) -> list[Edge]:
        """Inputs for the sides that the `known` ones leave out."""
        for feed in known:
            if self._nearest:
                self._distances(feed)
        self._found.clear()
        for _ in range(_TRIES_PER_SIDE):
            for goal in list(self._nearest):
                if goal in self._nearest and self._budget > 0:
                    self._approach(goal)
        return self._found

    @property
    def unreached(self) -> list[str]:
        return list(dict.fromkeys(f"`{self._decisions[n].node}` {side}" for n, side in self._nearest))

    def _distances(self, feed: Arrays, exact: tuple[float, ...] = ()) -> dict[tuple[int, str], float]:
        """How far the input is from each open side. It is kept if it takes one."""
        try:
            margins = self._watch.margins(feed)
        except RuntimeFailure as failure:
            # The next input along that line would hang or crash too.
            self._budget *= failure.kind == "refused"
            return {}
        distances, taken = {}, []
        for (number, side), (nearest, _) in list(self._nearest.items()):
            if not (known := margins[number][~np.isnan(margins[number])]).size:
                continue
            distance = distances[number, side] = _SIDES[self._decisions[number].kind][side](known)
            if distance <= 0:
                del self._nearest[number, side]
                taken.append(f"`{self._decisions[number].node}` {side}")
            elif distance < nearest:
                self._nearest[number, side] = distance, feed
        self._found += [Edge(kind, feed, exact=exact) for kind in taken[:1]]
        return distances

    def _approach(self, goal: tuple[int, str]) -> None:
        (distance, start), decision = self._nearest[goal], self._decisions[goal[0]]
        if start is None:
            return
        port = self._ports[int(self._rng.integers(len(self._ports)))]
        array = start[port.name]
        if array.dtype.kind not in "biuf" or not array.size:
            return
        for changed, exact in self._moves(array, decision, port):
            self._budget -= 1
            moved = self._distances(start | {port.name: changed}, exact).get(goal)
            if goal not in self._nearest or self._budget <= 0:
                return
            if moved is not None and moved != distance and np.isfinite(moved) and not exact:
                # The secant through the two inputs says how far along their line the side is.
                reach = distance / (distance - moved) * (1 if goal[1] == "equal" else _OVERSHOOT)
                further = array + reach * (changed.astype(np.float64) - array)
                self._budget -= 1
                self._distances(start | {port.name: _within(further, array, port)})
                if goal not in self._nearest:
                    return

    def _moves(
        self, array: np.ndarray, decision: Decision, port: Port
    ) -> Iterator[tuple[np.ndarray, tuple[float, ...]]]:
        """Changed arrays, each with the values in it that are meant exactly."""
        if array.dtype.kind == "b":
            yield ~array, ()
            return
        if decision.kind == "equality" and decision.constant is not None:
            # A padding token or a code for "missing" is compared as it comes in.
            marked = sprinkled(array.astype(np.float64), [decision.constant], self._rng)
            yield _within(marked, array, port), (decision.constant,)
        if not roles.is_rate(port):
            step = max(float(np.nan_to_num(array).std()), 1)
            yield _within(array + step, array, port), ()
            yield _within(array + step * self._rng.standard_normal(array.shape), array, port), ()


def _within(values: np.ndarray, like: np.ndarray, port: Port) -> np.ndarray:
    """The nearest values that the input can have."""
    if like.dtype.kind == "f":
        largest = min(_LARGEST_VALUE, float(np.finfo(like.dtype).max))
        return np.asarray(np.clip(values, -largest, largest), like.dtype)
    bounds = np.iinfo(like.dtype)
    low, high = (0, port.bound - 1) if port.bound else (-_LARGEST_VALUE, _LARGEST_VALUE)
    return np.asarray(np.clip(np.round(values), max(low, bounds.min), min(high, bounds.max)), like.dtype)
