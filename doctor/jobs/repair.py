"""`fix`: the untouched model first, then each candidate in turn, until one is proved."""

from dataclasses import replace

from doctor.errors import Unrepairable, contained
from doctor.hints import DEFAULT_TOLERANCE
from doctor.jobs.annotation import annotated
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.proof.verify import Proof, Verifier

# After so many models that are right but for some edge, the next is unlikely to be better.
_MOST_FALLBACKS = 5


def repair(trial: Trial) -> tuple[Candidate, Proof] | Culprit:
    verifier, fallbacks, culprits = Verifier(trial), list[tuple[Candidate, Proof]](), list[Culprit]()
    for candidate in _attempts(trial):
        if isinstance(candidate, Culprit):
            culprits.append(candidate)
            continue
        candidate = annotated(candidate, trial.evidence.subject)
        try:
            proof = verifier.prove(candidate)
        except Unrepairable as error:
            # Checking its layers may pass the deadline, which must not cost the models at hand.
            culprits.append(Culprit.of(error))
            break
        if not proof.outcome.works:
            trial.note("verification on new inputs", str(proof.outcome))
            continue
        fallbacks.append((candidate, proof))
        if not (shortfalls := _shortfalls(trial, candidate, proof)) or len(fallbacks) == _MOST_FALLBACKS:
            break
        trial.note("verification", "; ".join(shortfalls))
        trial.keep_as_fallback(not proof.serious_flaws and not proof.doubt, bool(proof.free_sizes))
    if fallbacks:
        candidate, proof = min(fallbacks, key=lambda found: _badness(found[1]))
        if candidate.float16_troubles is None:
            candidate = replace(candidate, float16_troubles=fallbacks[-1][0].float16_troubles)
        return candidate, proof
    for candidate in sorted(trial.split, key=lambda each: len(each.on_cpu))[:_MOST_FALLBACKS]:
        candidate = annotated(candidate, trial.evidence.subject)
        if (proof := verifier.prove(candidate)).outcome.works:
            return candidate, proof
        trial.note("with help from the CPU", str(proof.outcome))
    # A guilty node says more than the end of a route, and a later route has come further.
    return max(reversed(culprits), key=lambda each: (bool(each.node), bool(each.op)), default=trial.last_failure())


def _shortfalls(trial: Trial, candidate: Candidate, proof: Proof) -> list[str]:
    """What another repair might mend. Rounding on an extreme input, and a doubt about the source itself, are not."""
    evidence, outcome = trial.evidence, proof.outcome
    mendable = [flaw for flaw in proof.flaws if not (flaw.is_extreme and (flaw.is_slight or evidence.is_measured))]
    # A later route may be able to check the layers.
    lacks_layers = evidence.is_measured and outcome.error > DEFAULT_TOLERANCE and not candidate.check_layers
    is_the_sources = outcome.doubt or evidence.random_outputs or proof.layers_checked
    is_open = (outcome.toss_ups or lacks_layers) and not is_the_sources
    resize_failure = None if trial.target.home.needs_fixed_sizes else proof.resize_failure
    texts = [*(flaw.text for flaw in mendable), resize_failure, proof.doubt if is_open else None]
    if proof.needs_float32 and candidate.float16_troubles is None:
        texts.append(f"in float16, {proof.in_float16}")
    return list(filter(None, texts))


def _badness(proof: Proof) -> tuple[int, ...]:
    return len(proof.serious_flaws), bool(proof.doubt), -proof.free_sizes, len(proof.flaws), proof.needs_float32


def _attempts(trial: Trial) -> Attempts:
    subject = trial.evidence.subject
    try:
        with contained():
            if trial.untouched:
                yield trial.untouched
            yield from subject.candidates(trial)
    except Unrepairable as error:
        yield Culprit.of(error)
