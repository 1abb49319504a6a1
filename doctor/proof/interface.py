"""How a model is called, as the manifest says it and as its calling code does it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from doctor.ports import Arrays, Dims
from doctor.proof.batch import Batch
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Trial


def interface_of(trial: Trial, candidate: Candidate, resized: Sequence[Batch]) -> dict[str, Any]:
    """The manifest's entries. An input's size is free where it differs in `resized`."""
    evidence = trial.evidence
    feeds = [*evidence.search.feeds[:1], *(feed for batch in resized for feed in batch.feeds)]
    expected = [outputs for batch in (evidence.search, evidence.proof(0), *resized) for outputs in batch.expected]
    expected += [outputs for _, outputs in evidence.edges]
    # In such a runtime no size follows the data, and only a known shape can restore an output's axes.
    fixed = {} if trial.target.is_float_only else evidence.subject.fixed_sizes(evidence.shapes)
    sequences = {port.name for port in evidence.subject.outputs if port.is_sequence}
    inputs = [port.to_json() | _described(port.source, feeds) for port in candidate.inputs]
    for entry in (entry for entry in inputs if entry["source"] in candidate.settings):
        entry["only_value"] = candidate.settings[entry["source"]].tolist()
    outputs = [
        port.to_json() | ({} if port.source in sequences else _described(port.source, expected, fixed))
        for port in candidate.outputs
    ]
    entries = {
        "model": candidate.model,
        "config": candidate.config,
        "inputs": inputs,
        "outputs": outputs,
        "states": [asdict(state) for state in candidate.states] or None,
        "custom_op_library": candidate.run_options.get("library"),
        "on_cpu": list(candidate.on_cpu) or None,
        **trial.target.home.measure(trial.worker.call, candidate.folder / candidate.model),
    }
    return {key: entry for key, entry in entries.items() if entry is not None}


def _described(name: str, seen: Sequence[Arrays], fixed: dict[str, Dims | None] | None = None) -> dict[str, Any]:
    if not (arrays := [each[name] for each in seen if name in each]):
        return {}
    example = arrays[0].shape
    entry: dict[str, Any] = {"source_dtype": arrays[0].dtype.name, "example_shape": list(example)}
    shapes: list[Dims] = [array.shape for array in arrays]
    if fixed and name in fixed:
        declared = fixed[name]
        shapes.append(declared if declared is not None and len(declared) == len(example) else (None,) * len(example))
    if all(len(shape) == len(example) for shape in shapes):
        entry["source_shape"] = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    return entry
