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
# Rounding differs much from one input to the next, so an error near the tolerance earns more samples.
_CLOSE, _MOST_BATCHES = 0.25, 4


def judge_in_float16(trial: Trial, candidate: Candidate, interface: Mapping[str, Any]) -> Outcome:
    evidence, outcome = trial.evidence, Outcome("works")
    edges = [(edge.feed, expected) for edge, expected in evidence.edges if not edge.is_extreme]
    with Script(trial, candidate, {**interface, "precision": "float16"}) as script:
        try:
            for index in range(_MOST_BATCHES):
                batch = evidence.proof(index)
                for got, expected in zip(script.run(batch.feeds)[0], batch.expected, strict=True):
                    outcome = outcome.joined(_compare(evidence, got, expected))
                if not outcome.works or outcome.error < _CLOSE * TOLERANCE:
                    break
            for feed, expected in edges if outcome.works else ():
                outcome = outcome.joined(_compare(evidence, script.run([feed])[0][0], expected))
        except RuntimeFailure as failure:
            return Outcome(failure.kind, str(failure))
    return outcome


def _compare(evidence: Evidence, got: Arrays, expected: Arrays) -> Outcome:
    defined = {name: where_defined(got[name], want) for name, want in expected.items()}
    got, expected = ({name: pair[side] for name, pair in defined.items()} for side in (0, 1))
    outcome = compare(evidence, got, expected, max(TOLERANCE, evidence.tolerance))
    return Outcome("wrong numbers", outcome.toss_ups[0]) if outcome.toss_ups else outcome
