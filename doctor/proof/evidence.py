"""Inputs, with what the reference makes of them. Shared by all the targets of a run."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from doctor import limits
from doctor.errors import RuntimeFailure, Unrepairable, UsageError
from doctor.hints import DEFAULT_TOLERANCE, Shape
from doctor.ports import Arrays, show_shape
from doctor.proof.agreement import error_between, errors_of, has_nan, is_rounding_noise, varies
from doctor.proof.data import by_input, load_samples
from doctor.proof.draws import draw, guess_shapes, other_shapes
from doctor.proof.rankings import ranking_of
from doctor.proof.subject import Subject

_SEARCH_SAMPLES = 2
_PROOF_SAMPLES = 3
_MOST_USER_SAMPLES = 32
_LARGE_BYTES = 50 * 2**20


@dataclass(frozen=True)
class Batch:
    """Calls made one after another. `expected` is empty for each when there is no reference."""

    feeds: list[Arrays]
    expected: list[Arrays]

    def __add__(self, other: Batch) -> Batch:
        return Batch(self.feeds + other.feeds, self.expected + other.expected)


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.tolerance = DEFAULT_TOLERANCE if subject.hints.tolerance is None else subject.hints.tolerance
        self.no_reference: Exception | None = None
        self.random_outputs: set[str] = set()
        self.refused_guesses = False
        self._rng = np.random.default_rng(0)
        self._turns = itertools.count()
        self._data = load_samples(subject)
        self._proofs: list[Batch] = []
        self.shapes = self._choose_shapes()
        self.search = self._first_batch()
        if subject.source.size > _LARGE_BYTES:
            # With these at hand, the reference need not share the memory with the target.
            _ = self.proof(0), self.resized
            subject.release()

    def proof(self, index: int) -> Batch:
        """Inputs that no search has used, unless a search was handed them after they refuted its candidate."""
        while len(self._proofs) <= index:
            supplied = [] if self._proofs else self._supplied()[1:_MOST_USER_SAMPLES]
            self._proofs.append(self._batch(supplied, len(supplied) + _PROOF_SAMPLES, self.shapes))
        return self._proofs[index]

    @cached_property
    def real_samples(self) -> Batch:
        """All the user's samples, if they feed every input."""
        feeds = self._supplied() if len(self._data) == len(self.shapes) else []
        return Batch(feeds, self.subject.evaluate(feeds) if feeds else [])

    @cached_property
    def resized(self) -> Batch | None:
        """A sample at a second size that the source accepts, if it has open dimensions."""
        for shapes in () if self.no_reference else other_shapes(self.subject.inputs, self.shapes):
            if (batch := self._batch([], 1, shapes, attempts=1)).feeds:
                return batch
        return None

    def compare(self, got: Arrays, feed: Arrays, expected: Arrays) -> tuple[dict[str, float] | None, str | None]:
        """Each output's error, or None for a toss-up; and a doubt, if it took the steadied source to agree."""
        if (aligned := self.subject.aligned(got, expected)) is None:
            return None, None

        def against(outputs: Arrays) -> dict[str, float] | None:
            return errors_of(
                aligned, {n: v for n, v in outputs.items() if n not in self.random_outputs}, self.tolerance
            )

        def agrees(errors: dict[str, float] | None) -> bool:
            return errors is not None and max(errors.values(), default=0) <= self.tolerance

        if agrees(errors := against(expected)) or not (steadied := self.subject.steadied(feed)):
            return errors, None
        again = against(steadied[0])
        return (None, None) if errors is None and not agrees(again) else (again, steadied[1])

    def doubt(self, batches: list[Batch], errors: dict[str, float]) -> str | None:
        """Why agreement on these batches proves too little, if it does."""
        if self.no_reference:
            return f"there is no reference: {self.no_reference}"
        if self.random_outputs:
            return f"`{min(self.random_outputs)}` is random: the source gives other values on each run"
        expected = [outputs for batch in batches for outputs in batch.expected]
        if len(expected) < 2:
            return "the source accepted too few different inputs"
        if reason := self.subject.doubt(expected):
            return reason
        flat = []
        for port in self.subject.outputs:
            values = [outputs[port.name] for outputs in expected]
            if sum(not has_nan(value) for value in values) < 2:
                return f"the source gives NaN for `{port.name}`"
            if not varies([value for value in values if not has_nan(value)], errors.get(port.name, 0)):
                flat.append(port.name)
        if len(flat) < len(self.subject.outputs):
            # Beside an output that moves, a count or a table of anchors may well stay the same.
            flat = [name for name in flat if expected[0][name].dtype.kind == "f"]
            if (key := next(filter(None, map(ranking_of, expected)), None)) and key not in flat:
                # Detectors give their counts and classes as floats.
                flat = [name for name in flat if (expected[0][name] % 1).any() or not expected[0][name].any()]
            flat = flat and sorted(set(flat) - self.subject.constant_outputs())
        return f"`{flat[0]}` hardly changed over the inputs tried; give real ones with --data" if flat else None

    def _choose_shapes(self) -> dict[str, Shape]:
        ports = self.subject.inputs
        known = by_input(
            self.subject, {name: tuple(s) for name, s in self.subject.hints.inputs.items() if s}, "--input"
        )
        for port in ports:
            if port.name in known and not port.accepts(known[port.name]):
                raise UsageError(
                    f"--input gives the shape {show_shape(known[port.name])}, but the model takes `{port}`"
                )
        known |= {name: rows[0].shape for name, rows in self._data.items()}
        guesses = list(guess_shapes(ports, known))
        for name, shape in guesses[0].items():
            if math.prod(shape) * 4 > limits.MAX_INPUT_BYTES:
                raise UsageError(f"the input `{name}` of shape {show_shape(shape)} is past the limit of 2 GiB")
        for shapes in guesses if len(guesses) > 1 else ():
            try:
                self.subject.evaluate([self._draw(shapes, turn=0)])
            except RuntimeFailure:
                continue
            except Unrepairable:
                break
            return shapes
        else:
            self.refused_guesses = len(guesses) > 1
        return guesses[0]

    def _first_batch(self) -> Batch:
        first = (self._supplied() or [self._draw(self.shapes)])[0]
        try:
            once = self.subject.evaluate([first])
            again = self.subject.evaluate([first])[0]
        except (RuntimeFailure, Unrepairable) as error:
            self.no_reference = error
            return Batch([first], [{}])
        self.random_outputs = {name for name in again if error_between(again[name], once[0][name]) > 1e-5}
        if self.subject.states:
            return self._batch([first], _SEARCH_SAMPLES, self.shapes)
        if self._says_nothing(once[0]) and (others := self._batch([], _SEARCH_SAMPLES, self.shapes, attempts=8)).feeds:
            return others
        return Batch([first], once) + self._batch([], _SEARCH_SAMPLES - 1, self.shapes)

    def _says_nothing(self, outputs: Arrays) -> bool:
        """A guessed input that leaves the model all but silent. The user's own data always counts."""
        return not self._data and any(map(is_rounding_noise, outputs.values()))

    def _supplied(self) -> list[Arrays]:
        count = max(map(len, self._data.values()), default=0)
        drawn = self._draw(self.shapes, turn=0) if count and len(self._data) < len(self.shapes) else {}
        return [drawn | {name: rows[index % len(rows)] for name, rows in self._data.items()} for index in range(count)]

    def _draw(self, shapes: dict[str, Shape], turn: int | None = None) -> Arrays:
        turn = next(self._turns) if turn is None else turn
        like = {name: rows[turn % len(rows)] for name, rows in self._data.items()}
        feed = {port.name: draw(port, shapes, like.get(port.name), turn, self._rng) for port in self.subject.inputs}
        return self.subject.provoked(feed)

    def _batch(self, supplied: list[Arrays], count: int, shapes: dict[str, Shape], attempts: int = 4) -> Batch:
        drawn = (self._draw(shapes) for _ in range((count - len(supplied)) * attempts))
        offered = itertools.chain(supplied, drawn)
        if self.no_reference:
            return Batch(list(itertools.islice(offered, count)), [{}] * count)
        if self.subject.states:
            feeds = list(itertools.islice(offered, count))
            try:
                return Batch(feeds, self.subject.evaluate(feeds))
            except RuntimeFailure:
                return Batch([], [])
        kept = list(itertools.islice(self._accepted(offered), count))
        return Batch([feed for feed, _ in kept], [outputs for _, outputs in kept])

    def _accepted(self, feeds: Iterator[Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
        """An input that the source refuses, or answers with NaN, is outside the model's domain."""
        for feed in feeds:
            try:
                outputs = self.subject.evaluate([feed])[0]
            except RuntimeFailure:
                continue
            if not any(map(has_nan, outputs.values())) and not self._says_nothing(outputs):
                yield feed, outputs
