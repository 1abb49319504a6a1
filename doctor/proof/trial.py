"""One target's search: runs candidates against the reference, and remembers what happened."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from doctor import limits
from doctor.errors import Unrepairable
from doctor.ports import Arrays
from doctor.proof.batch import Batch
from doctor.proof.candidate import Candidate
from doctor.proof.evidence import Evidence
from doctor.proof.goal import Goal
from doctor.proof.judging import Outcome, judge
from doctor.targets import Target

__all__ = ["Attempts", "Culprit", "Outcome", "Trial"]
_LONGEST_NOTE = 400
# A simulated device gets this many times as long for its search.
_SIMULATED = 2
_CRAWLING_SECONDS = 1.0
_MOST_HARD_INPUTS, _FEW_RUNS = 4, 10


@dataclass(frozen=True)
class Culprit:
    """Why a route ended. `reproducer` is a model of the guilty node alone."""

    reason: str
    node: str | None = None
    op: str | None = None
    advice: str = ""
    reproducer: Path | None = None
    # The error of the best candidate, where the user may want to live with it.
    closest_error: float | None = None

    @classmethod
    def of(cls, error: Unrepairable) -> Culprit:
        return cls(str(error), error.node, advice=error.advice)


# What a route gives: each candidate that passed `Trial.run`, and the reason when it ends without one.
Attempts = Iterator[Candidate | Culprit]


class Trial:
    """Routes read it and add notes. Only the verifier teaches it new inputs."""

    def __init__(
        self,
        target: Target,
        evidence: Evidence,
        goal: Goal | None = None,
        tried: list[str] | None = None,
        seconds: float | None = None,
    ) -> None:
        self.target = target
        self.evidence = evidence
        self.goal = goal or Goal()
        self.session = evidence.subject.session
        self.worker = self.session.runtime(target)
        self.tried = [] if tried is None else tried
        # The inputs that a candidate must get right, and edge inputs or other sizes that one has got wrong.
        self.batch = evidence.search
        self.hard_inputs: list[Arrays] = []
        # Whether a model is at hand that no fixed shape could improve on.
        self.has_sound_model = False
        self.has_free_sizes = False
        # Models that a device would run only in part. They are the last resort.
        self.split: list[Candidate] = []
        # How long the target took for one call of the last model that worked.
        self.call_seconds = 0.0
        self._seconds = seconds or limits.SEARCH_SECONDS * (1 if target.home.has_true_latency() else _SIMULATED)
        self.start()

    def start(self) -> None:
        """For a trial that has waited for others."""
        self._deadline = self.session.clock() + self._seconds

    @cached_property
    def untouched(self) -> Candidate | None:
        """The user's own model, if it could be the answer and is right on the search's inputs."""
        subject, goal = self.evidence.subject, self.goal
        if not self.wants(subject.source.format) or goal.reshapes_model or goal.format == "graphdef":
            return None
        candidate = subject.untouched(self)
        return candidate if candidate and self.run(candidate, "the untouched model").works else None

    @property
    def is_crawling(self) -> bool:
        """Whether a simulated device takes so long for a call that only the most telling inputs can be tried."""
        return self.call_seconds > _CRAWLING_SECONDS and not self.target.home.has_true_latency()

    def wants(self, format: str) -> bool:
        return format in self.target.formats and self.goal.format in (None, format)

    def run(self, candidate: Candidate, what: str) -> Outcome:
        """Try a candidate on the search's inputs. `what` names the attempt in the report."""
        self.check_deadline()
        self.session.progress(f"{self.target.label}: trying {what}")
        outcome = self.judge(candidate, self.batch)
        if not outcome.works:
            self.note(what, str(outcome))
        self.call_seconds = outcome.seconds if outcome.works else self.call_seconds
        if outcome.on_cpu:
            # Routes delete what has failed.
            kept = shutil.copytree(candidate.folder, self.session.folder(), dirs_exist_ok=True)
            self.split.append(replace(candidate, folder=kept, on_cpu=outcome.on_cpu))
        return outcome

    def judge(self, candidate: Candidate, batch: Batch) -> Outcome:
        outcome = judge(self.evidence, lambda feeds: candidate.run(self.worker, feeds), batch)
        is_excused = self.goal.excuses(outcome.message) and "library" not in candidate.run_options
        return Outcome("not run", outcome.message) if is_excused else outcome

    def learn(self, batch: Batch) -> None:
        self.batch = batch

    def learn_hard_inputs(self, feeds: Sequence[Arrays]) -> None:
        fresh = [feed for feed in feeds if not any(feed is known for known in self.hard_inputs)]
        # The search runs the whole model on each, and keeps its inner tensors.
        most = _MOST_HARD_INPUTS if self.evidence.extra_runs > _FEW_RUNS else 1
        self.hard_inputs = [*self.hard_inputs, *fresh][:most]

    def keep_as_fallback(self, is_sound: bool, has_free_sizes: bool) -> None:
        """With a model to fall back on, the search for a better one gets less time."""
        self.has_sound_model |= is_sound
        self.has_free_sizes |= is_sound and has_free_sizes
        seconds = limits.POLISH_SECONDS if is_sound else limits.SEARCH_SECONDS / 2
        self._deadline = min(self._deadline, self.session.clock() + seconds)

    def note(self, what: str, result: str) -> None:
        self.tried.append(f"{what}: {result[:_LONGEST_NOTE]}")

    def last_failure(self) -> Culprit:
        if not self.tried:
            return Culprit("there is no route from this format to this target")
        return Culprit(f"no repair worked, and no one node is to blame; the last attempt was {self.tried[-1]}")

    def check_deadline(self) -> None:
        if self.session.clock() > self._deadline:
            raise Unrepairable(f"the search reached its limit of {self._seconds:.0f} s")
