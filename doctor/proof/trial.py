"""One target's search: runs candidates against the reference, and remembers what happened."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from doctor import limits
from doctor.errors import RuntimeFailure, Unrepairable
from doctor.ports import show_shape
from doctor.proof.candidate import Candidate
from doctor.proof.evidence import Batch, Evidence
from doctor.proof.goal import Goal
from doctor.targets import Target

Verdict = Literal["works", "not run", "refused", "wrong numbers", "crash", "timeout"]


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    message: str = ""
    errors: Mapping[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    # Inputs on which a near tie chose other rows of a ranked list. They count neither for nor against.
    toss_ups: int = 0
    doubt: str | None = None

    @property
    def works(self) -> bool:
        return self.verdict in ("works", "not run")

    def __str__(self) -> str:
        return f"{self.verdict}: {self.message}" if self.message else self.verdict


@dataclass(frozen=True)
class Culprit:
    """Why a route ended. `reproducer` is a model of the guilty node alone."""

    reason: str
    node: str | None = None
    op: str | None = None
    advice: str = ""
    reproducer: Path | None = None

    @classmethod
    def of(cls, error: Unrepairable) -> Culprit:
        return cls(str(error), error.node, advice=error.advice)


# What a route gives: each candidate that passed `Trial.run`, and the reason when it ends without one.
Attempts = Iterator[Candidate | Culprit]


class Trial:
    def __init__(
        self, target: Target, evidence: Evidence, goal: Goal | None = None, tried: list[str] | None = None
    ) -> None:
        self.target = target
        self.evidence = evidence
        self.goal = goal or Goal()
        self.session = evidence.subject.session
        self.worker = self.session.runtime(target)
        self.batch = evidence.search
        self.tried = [] if tried is None else tried
        self._deadline = time.monotonic() + limits.SEARCH_SECONDS

    def wants(self, format: str) -> bool:
        return format in self.target.formats and self.goal.format in (None, format)

    def run(self, candidate: Candidate, what: str) -> Outcome:
        """Try a candidate on the search's inputs. `what` names the attempt in the report."""
        self.session.progress(f"{self.target.label}: trying {what}")
        outcome = self.judge(candidate, self.batch)
        if not outcome.works:
            self.note(what, str(outcome))
        return outcome

    def note(self, what: str, result: str) -> None:
        self.tried.append(f"{what}: {result[:400]}")

    def last_failure(self) -> Culprit:
        return Culprit(self.tried[-1] if self.tried else "there is no route from this format to this target")

    def check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise Unrepairable(f"the search reached its limit of {limits.SEARCH_SECONDS:.0f} s")

    def judge(self, candidate: Candidate, batch: Batch, rounds: int = 1) -> Outcome:
        try:
            results, seconds = candidate.run(self.worker, batch.feeds, rounds)
        except RuntimeFailure as failure:
            is_excused = self.goal.excuses(str(failure)) and "library" not in candidate.run_options
            return Outcome("not run" if is_excused else failure.kind, str(failure))
        errors, toss_ups, doubt = dict[str, float](), set[int](), None
        for index, (got, expected) in enumerate(zip(results, batch.expected * rounds, strict=True)):
            for name in expected.keys() - self.evidence.random_outputs:
                if got[name].size != expected[name].size:
                    shapes = f"{show_shape(got[name].shape)}, not {show_shape(expected[name].shape)}"
                    return Outcome("wrong numbers", f"`{name}` has shape {shapes}", {name: math.inf})
            found, own_doubt = self.evidence.compare(got, batch.feeds[index % len(batch.feeds)], expected)
            doubt = doubt or own_doubt
            if found is None:
                toss_ups.add(index % len(batch.feeds))
            errors |= {name: max(error, errors.get(name, 0)) for name, error in (found or {}).items()}
        worst = max(errors, key=errors.__getitem__, default=None)
        if worst is not None and errors[worst] > self.evidence.tolerance:
            size = f"is off by {errors[worst]:.2g} of its range" if errors[worst] < math.inf else "has NaN or infinity"
            return Outcome("wrong numbers", f"`{worst}` {size}", errors)
        return Outcome("works", "", errors, statistics.median(seconds), len(toss_ups), doubt)
