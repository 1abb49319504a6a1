"""The content of manifest.json. docs/manifest.md describes it, and doctor/schemas/ holds its schema."""

from dataclasses import asdict
from importlib import metadata
from typing import Any

from doctor.ports import Binding, show_shape
from doctor.proof.candidate import Candidate, Step
from doctor.proof.trial import Culprit, Trial
from doctor.proof.verify import Proof
from doctor.targets import Target

FORMAT_VERSION = 1


def success(trial: Trial, candidate: Candidate, proof: Proof) -> dict[str, Any]:
    evidence, subject = trial.evidence, trial.evidence.subject
    limits = [step.limit for step in candidate.steps if step.limit]
    if proof.resize_failure:
        shapes = ", ".join(f"`{name}` {show_shape(shape)}" for name, shape in evidence.shapes.items())
        limits.append(f"it is right only at {shapes}; at a second size: {proof.resize_failure}")
    if proof.outcome.toss_ups and not proof.doubt:
        limits.append(
            f"a near tie can change a few ranked rows, as on {proof.outcome.toss_ups} more of the inputs tried"
        )
    example, expected = evidence.search.feeds[0], evidence.search.expected[0]

    def describe(port: Binding, shape: Any, arrays: dict[str, Any]) -> dict[str, Any]:
        if port.source not in arrays:
            return port.to_json()
        array = arrays[port.source]
        described = {"source_dtype": array.dtype.name, "source_shape": list(shape or array.shape)}
        return port.to_json() | described | {"example_shape": list(array.shape)}

    def output_shape(name: str) -> Any:
        if name not in expected:
            return None
        batches = [evidence.proof(0), *([evidence.resized] if not candidate.pinned and evidence.resized else [])]
        seen = [outputs[name].shape for batch in batches for outputs in batch.expected]
        return [
            size if all(shape[axis : axis + 1] == (size,) for shape in seen) else None
            for axis, size in enumerate(expected[name].shape)
        ]

    status = "unverified" if proof.doubt else "fixed" if candidate.steps else "ok"
    return _header(status, trial.target, subject.source.name) | {
        "model": candidate.model,
        **({"config": candidate.config} if candidate.config else {}),
        "inputs": [describe(port, proof.shapes.get(port.source), example) for port in candidate.inputs],
        "outputs": [describe(port, output_shape(port.source), expected) for port in candidate.outputs],
        **({"states": [asdict(state) for state in candidate.states]} if candidate.states else {}),
        **({"custom_op_library": candidate.run_options["library"]} if "library" in candidate.run_options else {}),
        "steps": [_step(step) for step in candidate.steps],
        "limits": list(dict.fromkeys(limits)),
        "verification": {
            "reference": None if evidence.no_reference else subject.framework,
            "reference_repairs": [_step(step) for step in subject.reference_repairs],
            "samples": proof.samples,
            "tolerance": evidence.tolerance if proof.tolerance is None else proof.tolerance,
            "errors": dict(sorted(proof.outcome.errors.items())),
            "doubt": proof.doubt,
        },
        "latency_ms": round(proof.outcome.seconds * 1000, 4),
        **proof.details,
        "tried": trial.tried,
    }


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
