"""When agreement with the reference proves too little."""

from collections.abc import Mapping, Sequence

from doctor import registry
from doctor.ports import Arrays
from doctor.proof.agreement import has_nan, varies
from doctor.proof.evidence import Evidence


def doubt_about(evidence: Evidence, expected: Sequence[Arrays], errors: Mapping[str, float]) -> str | None:
    """Why matching these reference outputs, with these errors, is no proof, if it is none."""
    if evidence.no_reference:
        return f"there is no reference: {evidence.no_reference}"
    if evidence.random_outputs:
        return f"`{min(evidence.random_outputs)}` is random: the source gives other values on each run"
    if len(expected) < 2:
        return "the source accepted too few different inputs"
    if reason := evidence.subject.doubt(expected):
        return reason
    flat = []
    for port in evidence.subject.outputs:
        values = [outputs[port.name] for outputs in expected if not has_nan(outputs[port.name])]
        if len(values) < 2:
            return f"the source gives NaN for `{port.name}`"
        if not varies(values, errors.get(port.name, 0)):
            flat.append(port.name)
    if flat and len(flat) < len(evidence.subject.outputs):
        # Beside an output that moves, a count or a table of anchors may well stay the same.
        excused = {name for leeway in registry.leeways() for name in leeway.may_stay_flat(list(expected), flat)}
        flat = [name for name in flat if expected[0][name].dtype.kind == "f" and name not in excused]
        flat = flat and sorted(set(flat) - evidence.subject.constant_outputs())
    return f"`{flat[0]}` hardly changed over the inputs tried; give real ones with --data" if flat else None
