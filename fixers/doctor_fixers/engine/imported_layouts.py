"""How to feed and fetch a TensorFlow or TFLite file in a runtime that imports it as channels-first."""

from dataclasses import replace

from doctor.errors import RuntimeFailure
from doctor.ports import TO_NCHW, TO_NHWC
from doctor.proof.agreement import error_between
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Trial


def with_imported_layouts(candidate: Candidate, trial: Trial) -> Candidate:
    """OpenCV's TensorFlow and TFLite importers take NCHW. Which layout an output has shows only in its values."""
    feed, expected = trial.batch.feeds[0], trial.batch.expected[0]
    inputs = tuple(
        replace(port, transpose=TO_NCHW) if feed[port.source].ndim == 4 else port for port in candidate.inputs
    )
    candidate = replace(candidate, inputs=inputs)
    if not any(array.ndim == 4 for array in expected.values()):
        return candidate
    try:
        got = candidate.run(trial.worker, [feed])[0][0]
    except RuntimeFailure:
        return candidate

    def is_turned(name: str) -> bool:
        value, wanted = got[name], expected[name]
        fits = value.ndim == 4 and value.transpose(TO_NHWC).shape == wanted.shape
        return fits and error_between(value.transpose(TO_NHWC), wanted) <= error_between(value, wanted)

    return replace(
        candidate, outputs=tuple(replace(p, transpose=TO_NHWC) if is_turned(p.source) else p for p in candidate.outputs)
    )
