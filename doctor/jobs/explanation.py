"""`explain` with a model: which causes apply to it, and what is off with the user's array."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from doctor import registry
from doctor.errors import unknown_name
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.jobs.causes import causes_of, is_rule_id
from doctor.jobs.diagnose import diagnose, select_rules
from doctor.ports import TO_NCHW, TO_NHWC, Port, show_shape
from doctor.results import CheckResult, Explanation
from doctor.runtimes.environments import is_at_hand
from doctor.runtimes.session import Session
from doctor.targets import Target, parse_target, parse_targets


def explain_for(text: str, source: Source, hints: Hints, labels: Sequence[str], session: Session) -> Explanation:
    """With no target given, the message itself often says which runtime wrote it."""
    problems, call = _misfed(source, hints)
    targets = parse_targets(labels) if labels else _writer_of(text)
    # Data that does not fit would only stop the check, and has been explained.
    hints = replace(hints, data={}) if problems else hints
    checks = diagnose(source, hints, targets, select_rules(), session)
    findings = [finding for check in checks for finding in check.findings]
    causes = causes_of(text, [finding.rule for finding in findings]) if text.strip() else []
    if not is_rule_id(text):
        errors = dict.fromkeys(finding.rule for finding in findings if finding.severity == "error")
        unnamed = [id for id in errors if all(cause.rule != id for cause in causes)]
        causes += [cause for id in unnamed for cause in causes_of(id, unnamed)]
        causes.sort(key=lambda cause: cause.is_guess and not cause.confirmed)
    checked = CheckResult(str(source.archive or source.path), source.format, tuple(checks))
    return Explanation(tuple(causes), tuple(problems), call, checked)


def _writer_of(text: str) -> list[Target]:
    """The runtime that signed the message. A release that is not at hand is not installed for this."""
    for name, runtime in registry.runtimes().items():
        if runtime.signature and (signed := re.search(runtime.signature, text)):
            release = signed.groupdict().get("release")
            exact = parse_target(f"{name}@{release}" if release else name)
            return [exact if is_at_hand(exact) else parse_target(name)]
    return []


def _misfed(source: Source, hints: Hints) -> tuple[list[str], str]:
    """What is off with the user's arrays, and a call that works."""
    problems, calls = [], {}
    ports = {port.name: port for port in source.summary(hints).inputs} if hints.data else {}
    for given, content in hints.data.items():
        from doctor.proof.data import as_array

        name = given if given in ports else next(iter(ports)) if not given and len(ports) == 1 else f"{given}:0"
        if name not in ports:
            raise unknown_name("input", given, ports)
        found, calls[name] = misfits(ports[name], as_array(content))
        problems += [f"`{name}`: {problem}" for problem in found]
    return problems, working_call(source.format, calls) if calls and all(calls.values()) else ""


def misfits(port: Port, array: Any) -> tuple[list[str], str]:
    """What keeps `array` from feeding the input, and a numpy expression in `x` that does."""
    problems, call = [], "x"
    for problem, suffix, shape in _reshapings(port, array.shape):
        if port.accepts(shape):
            problems, call = [problem] if problem else [], f"x{suffix}"
            break
    else:
        problems.append(_size_problem(port, array.shape))
        call = ""
    if port.dtype and array.dtype.name != port.dtype:
        problems.append(f"it is {array.dtype}, and the model takes {port.dtype}")
        call = call and f"{call}.astype({port.dtype!r})"
    return problems, call


def _reshapings(port: Port, shape: tuple[int, ...]) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    yield "", "", shape
    if len(shape) == 2:
        yield "it has no batch axis and no channel axis", "[None, None]", (1, 1, *shape)
        yield "it has no batch axis and no channel axis", "[None, ..., None]", (1, *shape, 1)
    for lacks, suffix, batched in (("", "", shape), ("it has no batch axis", "[None]", (1, *shape))):
        yield lacks, suffix, batched
        for order, names in (
            ((TO_NCHW, "NHWC, and the model takes NCHW"), (TO_NHWC, "NCHW, and the model takes NHWC"))
            if len(batched) == 4
            else ()
        ):
            yield (
                "; ".join(filter(None, (lacks, f"it is {names}"))),
                f"{suffix}.transpose{order}",
                tuple(batched[axis] for axis in order),
            )


def _size_problem(port: Port, shape: tuple[int, ...]) -> str:
    wanted = [size for size in (port.shape or ())[1:] if size in (1, 3, 4)]
    given = [size for size in shape[-3:] if size in (1, 3, 4)]
    sizes = f"it has shape {show_shape(shape)}, and the model takes {show_shape(port.shape)}"
    if len(port.shape or ()) == 4 and wanted and given and wanted[0] not in given:
        return f"{sizes}: the model takes {wanted[0]} channels, not {given[-1]}"
    return f"{sizes}: resize it"


def working_call(format: str, calls: dict[str, str]) -> str:
    feeds = ", ".join(f"{name!a}: {call}" for name, call in calls.items())
    if format == "onnx":
        return f"session.run(None, {{{feeds}}})"
    if format == "tflite":
        return "\n".join(
            f"interpreter.set_tensor(interpreter.get_input_details()[{n}]['index'], {call})"
            for n, call in enumerate(calls.values())
        )
    return f"feeds = {{{feeds}}}"
