"""`fix`: the untouched model first, then each candidate in turn, until one is proved."""

from doctor.errors import Unrepairable
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.proof.verify import Proof, Verifier


def repair(trial: Trial) -> tuple[Candidate, Proof] | Culprit:
    verifier = Verifier(trial)
    # Right only at the user's size, or but for a few ranked rows: kept in case nothing better comes.
    fallback, culprit = None, None
    for candidate in _candidates(trial):
        if isinstance(candidate, Culprit):
            culprit = max(candidate, culprit or candidate, key=lambda each: (bool(each.node), bool(each.op)))
            continue
        proof = verifier.prove(candidate)
        if not proof.outcome.works:
            trial.note("verification on new inputs", str(proof.outcome))
        elif proof.resize_failure and candidate.steps:
            trial.note("verification at a second size", proof.resize_failure)
            fallback = fallback or (candidate, proof)
        elif proof.doubt and proof.outcome.toss_ups and not proof.outcome.doubt:
            trial.note("verification on new inputs", proof.doubt)
            fallback = fallback or (candidate, proof)
        else:
            return candidate, proof
    return fallback or culprit or trial.last_failure()


def _candidates(trial: Trial) -> Attempts:
    subject = trial.evidence.subject
    if trial.wants(subject.source.format) and not trial.goal.reshapes_model and trial.goal.format != "graphdef":
        untouched = subject.untouched(trial)
        if untouched and trial.run(untouched, "the untouched model").works:
            yield untouched
    try:
        yield from subject.candidates(trial)
    except Unrepairable as error:
        yield Culprit.of(error)
