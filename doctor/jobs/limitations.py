"""What a model gives up, in the user's terms. It is the same account for `ok` as for `fixed`."""

from collections.abc import Iterator

import numpy as np

from doctor.ports import show_shape
from doctor.proof.candidate import Candidate
from doctor.proof.trial import Trial
from doctor.proof.verify import Proof
from doctor.report.text import listed

NARROWED_FLOAT64 = "float64 is computed in float32: about 7 digits remain"


def doubt_of(proof: Proof) -> str | None:
    """A model that is known to be wrong on inputs that users have is not called right."""
    return next((flaw.text for flaw in proof.serious_flaws), proof.doubt) or _left_on_cpu(proof)


def _left_on_cpu(proof: Proof) -> str | None:
    nodes = proof.interface.get("on_cpu")
    return f"it runs only in part on the device, and leaves to the CPU {listed(nodes)}" if nodes else None


def limits_of(trial: Trial, candidate: Candidate, proof: Proof) -> list[str]:
    limits = [*_narrowed_inputs(trial, candidate), *(step.limit for step in candidate.steps if step.limit)]
    if proof.resize_failure:
        ports = proof.interface["inputs"]
        shapes = ", ".join(f"`{port['source']}` {show_shape(port['source_shape'])}" for port in ports)
        limits.append(f"it is right only at {shapes}; {proof.resize_failure}")
    if proof.outcome.toss_ups and not proof.doubt:
        limits.append(f"on {len(proof.outcome.toss_ups)} more of the inputs tried, {proof.outcome.toss_ups[0]}")
    texts = [*(flaw.text for flaw in proof.flaws), _left_on_cpu(proof)]
    limits += [text for text in texts if text and text != doubt_of(proof)]
    if proof.in_float16 and proof.needs_float32:
        causes = "".join(f"; {trouble}" for trouble in candidate.float16_troubles or ())
        limits.append(f"the app must ask for float32: in float16, {proof.in_float16.message}{causes}")
    if operators := trial.evidence.subject.own_definitions:
        limits.append(f"nothing else can run {operators}, so our reading of it is not checked against anything")
    return list(dict.fromkeys(limits))


def _narrowed_inputs(trial: Trial, candidate: Candidate) -> Iterator[str]:
    example, narrowed = trial.evidence.search.feeds[0], []
    for port in (port for port in candidate.inputs if port.name and port.source in example):
        own = example[port.source].dtype
        is_wide = own == np.float64 or (own.kind in "iu" and own.itemsize > 2)
        if is_wide and (port.dtype == "float32" or trial.target.is_float_only):
            narrowed.append(port.source)
    if narrowed:
        yield f"{listed(narrowed)} is held as float32: about 7 digits, and whole numbers exact up to 16,777,216"


def changed_edges(trial: Trial, candidate: Candidate) -> Iterator[str]:
    """Where the file's inputs and outputs differ from the source's, for a model that comes without its run.py."""
    feed, expected = trial.batch.feeds[0], trial.batch.expected[0]
    results = candidate.run(trial.worker, [feed])[0][0] if expected else {}
    fed = {port.source: port.apply(feed[port.source]) for port in candidate.inputs if port.name and not port.transpose}
    for name, source in (*feed.items(), *expected.items()):
        own = (fed if source is feed.get(name) else results).get(name, source)
        if _form(own) != _form(source) and own.dtype.kind not in "US":
            yield f"`{name}` is {_form(own)}, where the source has {_form(source)}"


def _form(array: np.ndarray) -> str:
    return f"{array.dtype}{show_shape(array.shape)}"
