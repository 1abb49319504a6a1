"""Whether a model that is right in float32 is close enough in float16, which is a GPU's default."""

from collections.abc import Mapping
from typing import Any

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays
from doctor.proof.agreement import where_defined
from doctor.proof.candidate import Candidate
from doctor.proof.evidence import Evidence
from doctor.proof.judging import Outcome, compare
from doctor.proof.script import Script
from doctor.proof.trial import Trial

TOLERANCE = 0.02
# Rounding differs much from one input to the next, so as many are tried as take this long.
_SECONDS, _MOST_BATCHES = 3.0, 60


def judge_in_float16(trial: Trial, candidate: Candidate, interface: Mapping[str, Any], error: float) -> Outcome:
    """`error` is the one in float32, which for a quantised source may be larger than the tolerance here."""
    evidence, outcome = trial.evidence, Outcome("works")
    tolerance = max(TOLERANCE, min(2 * error, evidence.tolerance))
    edges = [(edge.feed, expected) for edge, expected in evidence.edges if edge.is_ordinary]
    with Script(trial, candidate, {**interface, "precision": "float16"}) as script:
        try:
            end = trial.session.clock() + _SECONDS
            for index in range(_MOST_BATCHES):
                batch = evidence.proof(index)
                for got, expected in zip(script.run(batch.feeds)[0], batch.expected, strict=True):
                    outcome = outcome.joined(_compare(evidence, got, expected, tolerance))
                if not outcome.works or trial.session.clock() > end:
                    break
            for feed, expected in edges[: 2 if trial.is_crawling else None] if outcome.works else ():
                outcome = outcome.joined(_compare(evidence, script.run([feed])[0][0], expected, tolerance))
        except RuntimeFailure as failure:
            return Outcome(failure.kind, str(failure))
    return outcome


def _compare(evidence: Evidence, got: Arrays, expected: Arrays, tolerance: float) -> Outcome:
    defined = {name: where_defined(got[name], want) for name, want in expected.items()}
    got, expected = ({name: pair[side] for name, pair in defined.items()} for side in (0, 1))
    outcome = compare(evidence, got, expected, tolerance)
    return Outcome("wrong numbers", outcome.toss_ups[0]) if outcome.toss_ups else outcome
