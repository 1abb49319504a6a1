"""The content of manifest.json. docs/manifest.md describes it, and doctor/schemas/ holds its schema."""

from dataclasses import asdict
from importlib import metadata
from typing import Any

from doctor.jobs.costs import cost_of, large_losses
from doctor.jobs.limitations import doubt_of, limits_of
from doctor.proof.candidate import Candidate, Step
from doctor.proof.subject import Subject
from doctor.proof.trial import Culprit, Trial
from doctor.proof.verify import Proof
from doctor.targets import Target

FORMAT_VERSION = 1


def success(trial: Trial, candidate: Candidate, proof: Proof) -> dict[str, Any]:
    evidence, subject, doubt = trial.evidence, trial.evidence.subject, doubt_of(proof)
    status = "fixed" if candidate.steps else "ok"
    home = trial.target.home
    notes = home.notes(proof.interface)
    return _header("unverified" if doubt else status, trial.target, subject.source.name) | {
        **proof.interface,
        **guesses(subject),
        "steps": [_step(step) for step in candidate.steps],
        "limits": [*limits_of(trial, candidate, proof), *large_losses(trial, candidate, proof)],
        "verification": {
            "reference": None if evidence.no_reference else subject.framework,
            "reference_repairs": [_step(step) for step in subject.reference_repairs],
            "samples": proof.samples,
            "edge_samples": proof.edge_samples,
            **({"generated_steps": proof.generated_steps} if proof.generated_steps else {}),
            **({"float16_error": proof.in_float16.error} if proof.in_float16 and proof.in_float16.works else {}),
            "unreached": evidence.unreached,
            "tolerance": proof.outcome.tolerance or evidence.tolerance,
            "tolerance_is_measured": evidence.is_measured and "quantization" not in proof.details,
            "layers_checked": proof.layers_checked,
            "errors": dict(sorted(proof.outcome.errors.items())),
            "doubt": doubt,
        },
        "latency_ms": round(proof.outcome.seconds * 1000, 4) if home.has_true_latency() else None,
        "cost": cost_of(trial, candidate),
        **({"notes": notes} if notes else {}),
        **proof.details,
        "tried": trial.tried,
    }


def guesses(subject: Subject) -> dict[str, Any]:
    return {"guesses": subject.guesses} if subject.guesses else {}


def failure(target: Target, source: str, culprit: Culprit, tried: list[str]) -> dict[str, Any]:
    details = asdict(culprit) | {"reproducer": culprit.reproducer and f"reproducer{culprit.reproducer.suffix}"}
    return _header("failed", target, source) | {"failure": details, "tried": tried}


def _header(status: str, target: Target, source: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "status": status,
        "source": source,
        "target": target.label,
        "runtime": target.title,
        "model_doctor": metadata.version("model-doctor"),
    }


def _step(step: Step) -> dict[str, Any]:
    return {"fixer": step.fixer, "summary": step.summary, "nodes": list(step.nodes)}
