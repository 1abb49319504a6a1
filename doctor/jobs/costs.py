"""What a model costs in bytes and in time, beside its source."""

from collections.abc import Iterator
from typing import Any

from doctor.proof.candidate import Candidate
from doctor.proof.trial import Trial
from doctor.proof.verify import Proof
from doctor.report.text import size

# A loss is worth telling of if it is this many times the source's figure, and is noticeable in itself.
_LARGER, _NOTICEABLE_BYTES = 2.5, 2**20
_SLOWER, _NOTICEABLE_SECONDS = 10, 0.01


def cost_of(trial: Trial, candidate: Candidate) -> dict[str, Any]:
    seconds = trial.evidence.reference_seconds
    return {
        "size": candidate.size,
        "source_size": trial.evidence.subject.source.size,
        "source_latency_ms": seconds and round(seconds * 1000, 4),
    }


def large_losses(trial: Trial, candidate: Candidate, proof: Proof) -> Iterator[str]:
    source_size, seconds = trial.evidence.subject.source.size, trial.evidence.reference_seconds
    if candidate.size > max(_LARGER * source_size, _NOTICEABLE_BYTES):
        yield f"the file is {candidate.size / source_size:.1f} times as large as the source: {size(candidate.size)}"
    own = proof.outcome.seconds if trial.target.home.has_true_latency() else 0
    if seconds and own > max(_SLOWER * seconds, _NOTICEABLE_SECONDS):
        yield f"a call takes {own / seconds:.0f} times as long as the source's in its own framework"
