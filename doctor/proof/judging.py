"""Holds a model's outputs against the reference's, input by input."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays, show_shape
from doctor.proof.agreement import where_defined
from doctor.proof.batch import Batch, Edge
from doctor.proof.evidence import Evidence
from doctor.proof.leeway import Leeway, errors_of
from doctor.proof.noise import MOST_TOLERANCE, is_ill_conditioned, measured_tolerance

Verdict = Literal["works", "not run", "refused", "partly on the CPU", "wrong numbers", "crash", "timeout"]
# Runs a model on some feeds, perhaps several times over, and gives each call's outputs and seconds.
Runner = Callable[[list[Arrays]], tuple[list[Arrays], list[float]]]
_UNSTEADY = "a change in an input's last digit changes the source's own answer; give real inputs with --data"


@dataclass(frozen=True)
class Outcome:
    """`toss_ups` has a reason for each input that counts neither way. `tolerance` is what `errors` were held to."""

    verdict: Verdict
    message: str = ""
    errors: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    toss_ups: Sequence[str] = ()
    doubt: str | None = None
    tolerance: float = 0.0
    on_cpu: tuple[str, ...] = ()

    @property
    def works(self) -> bool:
        return self.verdict in ("works", "not run")

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0)

    def joined(self, other: Outcome) -> Outcome:
        """Both on one account, with the first one's speed."""
        return replace(
            self if other.works else other,
            errors=worst_of(self.errors, other.errors),
            toss_ups=(*self.toss_ups, *other.toss_ups),
            doubt=self.doubt or other.doubt,
            tolerance=max(self.tolerance, other.tolerance),
        )

    def __str__(self) -> str:
        return f"{self.verdict}: {self.message}" if self.message else self.verdict


def worst_of(*errors: Mapping[str, float]) -> dict[str, float]:
    return {name: max(each.get(name, 0) for each in errors) for name in itertools.chain(*errors)}


def judge(evidence: Evidence, run: Runner, batch: Batch) -> Outcome:
    try:
        results, seconds = run(batch.feeds)
    except RuntimeFailure as failure:
        return Outcome(failure.kind, str(failure), on_cpu=failure.on_cpu)
    outcome = Outcome("works", seconds=statistics.median(seconds or [0]), tolerance=evidence.tolerance)
    for call, got in enumerate(results):
        place = call % len(batch.feeds)
        own = judge_call(evidence, got, batch, place)
        # A second round meets the same toss-ups.
        outcome = outcome.joined(own if call == place else replace(own, toss_ups=()))
        if not outcome.works:
            break
    return outcome


def judge_call(evidence: Evidence, got: Arrays, batch: Batch, place: int) -> Outcome:
    """A difference may yet be the source's own doing: it may be random, or round in more than one way."""
    subject, expected = evidence.subject, batch.expected[place]
    if (aligned := subject.aligned(got, expected) if expected else got) is None:
        return Outcome("works", toss_ups=["rounding alone decides what the source gives"])
    got = aligned
    outcome = compare(evidence, got, expected, evidence.tolerance)
    if outcome.works and not outcome.toss_ups:
        return outcome
    calls = slice(0 if subject.is_stateful else place, place + 1)
    so_far = Batch(batch.feeds[calls], batch.expected[calls])
    if subject.may_be_random and not evidence.random_outputs:
        # A policy that nearly always takes one action looks steady in two runs.
        evidence.find_random_outputs(so_far.feeds, so_far.expected, evidence.extra_runs + 1)
        outcome = compare(evidence, got, expected, evidence.tolerance)
    if not outcome.works and evidence.is_measured and outcome.error < 1:
        outcome = compare(evidence, got, expected, max(evidence.tolerance, measured_tolerance(subject, so_far)))
    if not outcome.works and evidence.is_measured and MOST_TOLERANCE < outcome.error < math.inf:
        # Some quantised networks turn one rounding that tips into another answer altogether.
        feed = batch.feeds[place]
        wrong = {name: error for name, error in outcome.errors.items() if error > outcome.tolerance}
        if not subject.is_stateful and is_ill_conditioned(subject, Edge("", feed), feed, expected, wrong):
            return Outcome("works", toss_ups=["rounding alone decides what the source gives"], doubt=_UNSTEADY)
    is_counted = not outcome.works and subject.sizes_depend_on_data and not subject.is_stateful
    if is_counted and _finds_more_or_fewer(got, expected):
        feed = batch.feeds[place]
        if is_ill_conditioned(subject, Edge("", feed), feed, expected, outcome.errors):
            return Outcome("works", toss_ups=["a near tie decides how much the source finds"])
    if (outcome.toss_ups or not outcome.works) and (steadied := subject.steadied(batch.feeds[place])):
        again = compare(evidence, got, steadied[0], evidence.tolerance)
        return outcome if outcome.toss_ups and not again.works else replace(again, doubt=steadied[1])
    return outcome


def _finds_more_or_fewer(got: Arrays, expected: Arrays) -> bool:
    return any(got[name].size != want.size for name, want in expected.items())


def judge_edge(evidence: Evidence, got: Arrays, edge: Edge, expected: Arrays) -> Outcome | None:
    """None where the source is itself ill-conditioned, so that the input counts neither way."""
    defined = {name: where_defined(got[name], want) for name, want in expected.items()}
    got, expected = ({name: pair[side] for name, pair in defined.items()} for side in (0, 1))
    outcome = judge_call(evidence, got, Batch([edge.feed], [expected]), 0)
    if outcome.works:
        return None if outcome.toss_ups else outcome
    wrong = {name: error for name, error in outcome.errors.items() if error > outcome.tolerance}
    return None if is_ill_conditioned(evidence.subject, edge, evidence.search.feeds[0], expected, wrong) else outcome


def compare(evidence: Evidence, got: Arrays, expected: Arrays, tolerance: float) -> Outcome:
    expected = {name: want for name, want in expected.items() if name not in evidence.random_outputs}
    for name, want in expected.items():
        if got[name].size != want.size:
            message = f"`{name}` has shape {show_shape(got[name].shape)}, not {show_shape(want.shape)}"
            return Outcome("wrong numbers", message, {name: math.inf}, tolerance=tolerance)
    errors = errors_of(got, expected, tolerance)
    if isinstance(errors, Leeway):
        return Outcome("works", toss_ups=[errors.toss_up], tolerance=tolerance)
    worst = max(errors, key=errors.__getitem__, default="")
    if errors.get(worst, 0) <= tolerance:
        return Outcome("works", "", errors, tolerance=tolerance)
    fault = f"is off by {errors[worst]:.2g} of its size" if errors[worst] < math.inf else "has NaN or infinity"
    return Outcome("wrong numbers", f"`{worst}` {fault}", errors, tolerance=tolerance)
