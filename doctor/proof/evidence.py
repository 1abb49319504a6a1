"""Inputs, with what the reference makes of them. Shared by all the targets of a run."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from doctor import limits
from doctor.errors import RuntimeFailure, Unrepairable, UsageError
from doctor.hints import DEFAULT_TOLERANCE
from doctor.ports import Arrays, show_shape
from doctor.proof.agreement import error_between, has_nan, is_rounding_noise
from doctor.proof.batch import Batch, Edge, batch_of
from doctor.proof.data import by_input, load_samples
from doctor.proof.decisions import Steering
from doctor.proof.draws import draw
from doctor.proof.edges import Edges
from doctor.proof.noise import measured_tolerance
from doctor.proof.roles import is_setting
from doctor.proof.shapes import SIZE_KINDS, Shapes, guess_shapes, other_shapes
from doctor.proof.subject import Subject

_SEARCH_SAMPLES = 2
_PROOF_SAMPLES = 3
_GENERATED_STEPS = 4
# The user's samples that are kept in memory, and that go to a runtime in one call. The rest are streamed.
_HELD_SAMPLES, _HELD_BYTES = 32, 64 * 2**20
_EDGE_BYTES = 2**30
# An edge input may take this many times as long as the first, which included loading.
_PATIENCE = 5
_LARGE_BYTES = 50 * 2**20
# Extra runs of the source are rationed by count and not by time, so that a busy machine cannot change a verdict.
_MOST_EXTRA_RUNS, _EXTRA_WORK, _WORK_PER_VALUE = 96, 6e8, 64
_LEAST_NOISE_SAMPLES, _MOST_NOISE_SAMPLES = 4, 16
# Two runs of a source that is not random differ by less, whatever its threads do.
_REPEATABLE = 1e-5


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.no_reference: Exception | None = None
        self.random_outputs: set[str] = set()
        self.refused_guesses = False
        # The sides of the model's decisions that no input took. Known once `edges` has been read.
        self.unreached: list[str] = []
        self._rng = np.random.default_rng(0)
        self._turns = itertools.count()
        self._data = load_samples(subject)
        # The quickest call of the reference so far.
        self.reference_seconds: float | None = None
        self._proofs: list[Batch] = []
        self.shapes = self._choose_shapes()
        start = subject.session.clock()
        self.search = self._first_batch()
        self._first_seconds = subject.session.clock() - start
        self.is_measured = subject.hints.tolerance is None and not self.no_reference and subject.is_approximate
        self.tolerance = self._choose_tolerance()
        if subject.source.size > _LARGE_BYTES:
            # With these at hand, the reference need not share the memory with the target.
            _ = self.proof(0), self.edges, self.sizes
            subject.release()

    def proof(self, index: int) -> Batch:
        """Inputs that no search has used, unless a search was handed them after they refuted its candidate."""
        while len(self._proofs) <= index:
            supplied = [] if self._proofs else [self.supplied(n) for n in range(1, self._held)]
            self._proofs.append(self._batch(supplied, len(supplied) + _PROOF_SAMPLES, self.shapes))
        return self._proofs[index]

    @property
    def supplied_count(self) -> int:
        return max(map(len, self._data.values()), default=0)

    @property
    def given_inputs(self) -> set[str]:
        return set(self._data)

    @property
    def feeds_every_input(self) -> bool:
        return len(self._data) == len(self.shapes)

    def supplied(self, index: int) -> Arrays:
        """One of the user's samples."""
        return self._stand_ins | {name: rows[index % len(rows)] for name, rows in self._data.items()}

    def stream(self, indices: Sequence[int] | None = None) -> Iterator[Batch]:
        """The user's samples, a few at a time; by default, those that `search` and `proof` do not hold."""
        indices = range(self._held, self.supplied_count) if indices is None else indices
        for start in range(0, len(indices), max(self._held, 1)):
            feeds = [self.supplied(index) for index in indices[start : start + self._held]]
            if (batch := self._batch(feeds, len(feeds), self.shapes)).feeds:
                yield batch

    @cached_property
    def edges(self) -> list[tuple[Edge, Arrays]]:
        """The edge inputs that the source takes, with its outputs. Each is a call from a fresh state."""
        if self.no_reference or self.random_outputs or not self.search.feeds:
            return []
        subject, typical = self.subject, self.search.feeds[0]
        watch, given = subject.watch(), {name: rows[0] for name, rows in self._data.items()}
        special = [decision for decision in watch.decisions if decision.kind == "special"] if watch else []
        tested = np.unique([decision.constant or 0 for decision in special]).tolist()
        edges = Edges(subject.inputs, typical, given, self._rng).all(tested, subject.sizes_depend_on_data)
        with subject.session.impatient(max(limits.PROBE_SECONDS, _PATIENCE * self._first_seconds)):
            taken = self._taken(itertools.islice(edges, max(2, _EDGE_BYTES // self.feed_bytes)))
            if watch:
                # Where sizes follow the data, a setting may be a duration or a count.
                may_grow = subject.sizes_depend_on_data
                ports = [port for port in subject.inputs if not (may_grow and is_setting(port, self.shapes))]
                steering = Steering(watch, ports, self.extra_runs, self._rng)
                known = [*self.search.feeds, *self.proof(0).feeds[-_PROOF_SAMPLES:], *(edge.feed for edge, _ in taken)]
                taken += self._taken(steering.inputs(known))
                self.unreached = steering.unreached
        return taken

    @cached_property
    def sizes(self) -> dict[str, Batch]:
        """A sample at each kind of size that the source takes, if it has open dimensions."""
        steps = {"generation": batch_of(self._generation[1:])} if self._generation else {}
        return self._resized(batch_only=False) | steps

    @property
    def first_step(self) -> Batch | None:
        """For a decoder, a call with an empty cache."""
        return batch_of(self._generation[:1]) if self._generation else None

    @cached_property
    def _generation(self) -> list[tuple[Arrays, Arrays]]:
        """A decoder's first few steps, each fed what the one before gave."""
        if self.no_reference or not (decoder := self.subject.decoder):
            return []
        steps, feed = [], decoder.first_step(self._draw(self.shapes, turn=0))
        for _ in range(_GENERATED_STEPS):
            if not (outputs := self._outputs(feed)):
                break
            steps.append((feed, outputs))
            feed = decoder.next_step(feed, outputs)
        return steps if len(steps) > 1 else []

    @cached_property
    def batch_sizes(self) -> dict[str, Batch]:
        """The same, with only the first axis changed."""
        return self._resized(batch_only=True)

    @cached_property
    def substitute(self) -> Evidence | None:
        subject = self.subject.substitute()
        return Evidence(subject) if subject else None

    @cached_property
    def extra_runs(self) -> int:
        """How often the source may be run for one question. A large one gets fewer."""
        values = sum(map(math.prod, self.shapes.values()))
        return min(_MOST_EXTRA_RUNS, int(_EXTRA_WORK / (self.subject.source.size + _WORK_PER_VALUE * values + 1)))

    def find_random_outputs(self, feeds: list[Arrays], expected: list[Arrays], runs: int) -> None:
        for _ in range(runs):
            for again, once in zip(self.subject.evaluate(feeds), expected, strict=True):
                self.random_outputs |= {name for name in once if error_between(again[name], once[name]) > _REPEATABLE}
            if self.random_outputs:
                return

    @cached_property
    def feed_bytes(self) -> int:
        sizes = (
            np.dtype(port.dtype or "f").itemsize * math.prod(self.shapes[port.name]) for port in self.subject.inputs
        )
        return max(sum(sizes), 1)

    @cached_property
    def _held(self) -> int:
        return min(self.supplied_count, _HELD_SAMPLES, max(1, _HELD_BYTES // self.feed_bytes))

    @cached_property
    def _stand_ins(self) -> Arrays:
        """For the inputs that the user gave no data for."""
        return {} if self.feeds_every_input else self._draw(self.shapes, turn=0)

    def _choose_tolerance(self) -> float:
        if not self.is_measured:
            return DEFAULT_TOLERANCE if self.subject.hints.tolerance is None else self.subject.hints.tolerance
        count = min(max(self.extra_runs, _LEAST_NOISE_SAMPLES), _MOST_NOISE_SAMPLES)
        supplied = [self.supplied(index) for index in range(min(self._held, count // 2))]
        return measured_tolerance(self.subject, self._batch(supplied, count, self.shapes))

    def _choose_shapes(self) -> Shapes:
        ports = self.subject.inputs
        asked = {name: tuple(shape) for name, shape in self.subject.hints.inputs.items() if shape}
        known = by_input(self.subject, asked, "--input")
        for port in ports:
            if port.name in known and not port.accepts(known[port.name]):
                shape = show_shape(known[port.name])
                raise UsageError(f"--input gives the shape {shape}, but the model takes `{port}`")
        known |= {name: rows.shape for name, rows in self._data.items()}
        if handles := [port for port in ports if port.dtype in ("resource", "variant")]:
            raise Unrepairable(f"this input is a {handles[0].dtype}, which no array can feed", handles[0].name)
        guesses = list(guess_shapes(self.subject, known))
        for port in ports:
            if (
                math.prod(guess := guesses[0][port.name]) * np.dtype(port.dtype or "f").itemsize
                > limits.MAX_INPUT_BYTES
            ):
                raise UsageError(f"the input `{port.name}` of shape {show_shape(guess)} is past the limit of 2 GiB")
        if len(guesses) == 1:
            return guesses[0]
        for shapes in self._with_fitting(guesses, known):
            try:
                self.subject.evaluate([self._draw(shapes, turn=0)])
            except RuntimeFailure:
                continue
            except Unrepairable:
                return guesses[0]
            return shapes
        self.refused_guesses = True
        return guesses[0]

    def _with_fitting(self, guesses: list[Shapes], known: Shapes) -> Iterator[Shapes]:
        yield guesses[0]
        if fitting := self.subject.shapes_that_fit(guesses[0], known):
            yield fitting
        yield from guesses[1:]

    def _first_batch(self) -> Batch:
        first = self.supplied(0) if self._data else self._draw(self.shapes)
        try:
            once = self.subject.evaluate([first])
            # A policy that nearly always takes one action looks steady in a few runs.
            self.find_random_outputs([first], once, 1 + self.extra_runs * self.subject.may_be_random)
        except (RuntimeFailure, Unrepairable) as error:
            self.no_reference = error
            return Batch([first], [{}])
        if self.subject.is_stateful:
            return self._batch([first], _SEARCH_SAMPLES, self.shapes)
        if self._says_nothing(once[0]) and (others := self._batch([], _SEARCH_SAMPLES, self.shapes, attempts=8)).feeds:
            return others
        return Batch([first], once) + self._batch([], _SEARCH_SAMPLES - 1, self.shapes)

    def _resized(self, batch_only: bool) -> dict[str, Batch]:
        found = {}
        for kind, ways in () if self.no_reference else SIZE_KINDS.items():
            for shapes in other_shapes(self.subject, self.shapes, ways, batch_only):
                if (batch := self._batch([], 1, shapes, attempts=1)).feeds:
                    # A size so small that nothing comes out is not one that the source takes.
                    if kind != "unit" or all(array.size for array in batch.expected[0].values()):
                        found[kind] = batch
                    break
        return found

    def _says_nothing(self, outputs: Arrays) -> bool:
        """A guessed input that leaves the model all but silent. The user's own data always counts."""
        return not self._data and any(map(is_rounding_noise, outputs.values()))

    def _draw(self, shapes: Shapes, turn: int | None = None) -> Arrays:
        turn = next(self._turns) if turn is None else turn
        like = {name: rows[turn % len(rows)] for name, rows in self._data.items()}
        feed = {port.name: draw(port, shapes, like.get(port.name), turn, self._rng) for port in self.subject.inputs}
        return self.subject.provoked(feed)

    def _batch(self, supplied: list[Arrays], count: int, shapes: Shapes, attempts: int = 4) -> Batch:
        drawn = (self._draw(shapes) for _ in range((count - len(supplied)) * attempts))
        offered = itertools.chain(supplied, drawn)
        if self.no_reference:
            return Batch(list(itertools.islice(offered, count)), [{}] * count)
        if self.subject.is_stateful:
            feeds = list(itertools.islice(offered, count))
            try:
                return Batch(feeds, self.subject.evaluate(feeds))
            except RuntimeFailure:
                return Batch([], [])
        return batch_of(itertools.islice(self._accepted(offered), count))

    def _accepted(self, feeds: Iterable[Arrays]) -> Iterator[tuple[Arrays, Arrays]]:
        """An input that the source refuses, or answers with NaN, is outside the model's domain."""
        for feed in feeds:
            if (outputs := self._outputs(feed)) and not any(map(has_nan, outputs.values())):
                yield feed, outputs

    def _taken(self, edges: Iterable[Edge]) -> list[tuple[Edge, Arrays]]:
        pairs = ((edge, self._outputs(edge.feed)) for edge in edges)
        return [
            (edge, outputs) for edge, outputs in pairs if outputs and not any(map(is_rounding_noise, outputs.values()))
        ]

    def _outputs(self, feed: Arrays) -> Arrays | None:
        start = time.perf_counter()
        try:
            outputs = self.subject.evaluate([feed])[0]
        except RuntimeFailure:
            return None
        if all(feed[name].shape == shape for name, shape in self.shapes.items()):
            self.reference_seconds = min(self.reference_seconds or math.inf, time.perf_counter() - start)
        return None if self._says_nothing(outputs) else outputs
