"""`compare`: two models, or one model in two runtimes, on the same inputs."""

import contextlib
import json
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable, UsageError, contained
from doctor.formats.reader import format_title
from doctor.formats.source import Source
from doctor.hints import DEFAULT_TOLERANCE, Hints
from doctor.jobs.divergence import closest_error, first_divergence, first_not_finite, layer_errors, layouts
from doctor.output import MANIFEST
from doctor.ports import TO_NCHW, TO_NHWC, Arrays, Binding, Port, show_shape
from doctor.proof.agreement import error_between, has_nan
from doctor.proof.candidate import Candidate
from doctor.proof.doubts import doubt_about
from doctor.proof.evidence import Evidence
from doctor.proof.subject import Subject, Tensor, open_subject
from doctor.proof.trial import Trial
from doctor.results import Comparison, Latency, Place
from doctor.runtimes.session import Session
from doctor.targets import Target, parse_target

_WARM_UP, _TIMED = 3, 15


class _Side:
    """A model in its own framework, or untouched in a target."""

    def __init__(self, subject: Subject, target: Target | None, evidence: Evidence | None) -> None:
        self.subject, self.trial = subject, None
        self.candidate: Candidate | None = None
        if target:
            if subject.source.format not in target.formats:
                raise UsageError(
                    f"{target.title} has no reader for this {format_title(subject.source.format)}; `fix` converts it"
                )
            self.trial = Trial(target, evidence or Evidence(subject))
            self.candidate = subject.untouched(self.trial)
            if not self.candidate:
                raise UsageError("these hints need a rewritten model; run `fix`, and compare its result")
        self.title = f"{subject.source.name} in {target.title if target else subject.framework}"

    def run(self, feeds: list[Arrays]) -> list[Arrays]:
        return (
            self.candidate.run(self.trial.worker, feeds)[0]
            if self.candidate and self.trial
            else self.subject.evaluate(feeds)
        )

    def latency(self, feed: Arrays) -> Latency:
        calls = _WARM_UP + _TIMED
        seconds = (
            self.candidate.run(self.trial.worker, [feed], calls)[1]
            if self.candidate and self.trial
            else self.subject.time(feed, calls)
        )
        low, median, high = (value * 1000 for value in statistics.quantiles(seconds[_WARM_UP:], n=4))
        return Latency(seconds[0] * 1000, median, high - low)


def compare_sources(
    first: Source, second: Source, hints: Hints, targets: Sequence[Target], session: Session
) -> Comparison:
    """The hints speak of the first model. One target is the second model's; two are one for each."""
    if len(targets) > 2 or (first is second and not targets):
        raise UsageError(
            "give two models, or one model and the --target to hold against its own framework, or two targets"
        )
    try:
        with contained():
            return _compare(first, second, hints, [None, None, *targets][-2:], session)
    except Unrepairable as error:
        return Comparison(
            first.name, second.name, False, problem=f"`{error.node}`: {error}" if error.node else str(error)
        )


def _compare(first: Source, second: Source, hints: Hints, targets: list[Target | None], session: Session) -> Comparison:
    subject = open_subject(first, hints, session)
    evidence = Evidence(subject)
    if evidence.no_reference:
        raise Unrepairable(f"{first.name} does not run: {evidence.no_reference}")
    other = subject if second is first else open_subject(second, Hints(), session)
    batch = evidence.search + evidence.proof(0)
    known = _manifest_bindings(second) if other is not subject else {}
    inputs = [
        _feeding(port, position, subject, batch.feeds[0], known, other) for position, port in enumerate(other.inputs)
    ]
    feeds = [{port.name: port.apply(feed[port.source]) for port in inputs if port.name} for feed in batch.feeds]
    if other is not subject and targets[1]:
        other = type(other)(second, Hints(data=feeds[0]), session)
    a, b = _Side(subject, targets[0], evidence), _Side(other, targets[1], evidence if other is subject else None)
    wanted, got = a.run(batch.feeds), b.run(feeds)
    errors, pairs = _output_errors(wanted, got, known)
    worst = max(
        range(len(got)),
        key=lambda n: max(closest_error(got[n][theirs], wanted[n][ours]) for ours, theirs in pairs.items()),
    )
    has_nans = any(has_nan(array) for outputs in (*wanted, *got) for array in outputs.values())
    agree = max(errors.values()) <= evidence.tolerance and not has_nans
    doubt = doubt_about(evidence, batch.expected, errors) if agree else None
    result = Comparison(a.title, b.title, agree and not doubt, errors, pairs, evidence.tolerance, problem=doubt)
    if all(target.home.has_true_latency() for target in targets if target):
        result = replace(result, latencies=(a.latency(batch.feeds[0]), b.latency(feeds[0])))
    if agree and evidence.is_measured and max(errors.values()) > DEFAULT_TOLERANCE:
        return _beneath_the_noise(result, subject, other, b, batch.feeds[0], feeds[0])
    if agree:
        return result
    if other is subject and not has_nans:
        culprit = next(filter(None, (subject.locate(side.trial) for side in (b, a) if side.trial)), None)
        place = Place(b.title, culprit.node or "", culprit.op or "", "") if culprit else None
        return replace(result, divergence=place)
    if has_nans:
        worst = next(n for n in range(len(got)) if any(map(has_nan, (*wanted[n].values(), *got[n].values()))))
    return _located(
        result, subject.tensors(batch.feeds[worst]), other.tensors(feeds[worst]), has_nans or np.inf in errors.values()
    )


def _beneath_the_noise(
    result: Comparison, first: Subject, second: Subject, side: _Side, feed: Arrays, own_feed: Arrays
) -> Comparison:
    """Quantised models that agree within their rounding may still differ in a layer."""
    target = side.trial.target if side.trial else parse_target("ort")
    with contextlib.suppress(RuntimeFailure):
        if node := second.first_wrong_layer(target, own_feed, first.codes(feed)):
            return replace(result, ok=False, problem=None, divergence=Place(result.second, node, "", ""))
    return result


def _located(result: Comparison, ours: Sequence[Tensor], theirs: Sequence[Tensor], trace_nan: bool) -> Comparison:
    def place(model: str, tensor: Tensor | None) -> Place | None:
        return Place(model, tensor.node, tensor.op, tensor.name) if tensor else None

    errors = layer_errors(theirs, ours)
    origins = (
        (place(result.first, first_not_finite(ours)), place(result.second, first_not_finite(theirs)))
        if trace_nan
        else ()
    )
    return replace(
        result,
        divergence=place(result.second, first_divergence(theirs, errors, result.tolerance)),
        counterpart=place(result.first, first_divergence(ours, layer_errors(ours, theirs), result.tolerance)),
        not_finite=tuple(filter(None, origins)),
        layers=errors,
    )


def _manifest_bindings(source: Source) -> dict[str, Binding]:
    """What `fix` recorded about a model that it wrote, by the written model's names."""
    try:
        manifest = json.loads((source.path.parent / MANIFEST).read_bytes())
        ports = manifest["inputs"] + manifest["outputs"] if manifest["model"] == source.path.name else []
        return {
            p["name"]: Binding(
                p["source"], p["name"], p.get("transpose"), p.get("reshape"), p.get("dtype"), p.get("quantization")
            )
            for p in ports
        }
    except OSError, ValueError, KeyError, TypeError:
        return {}


def _feeding(
    port: Port, position: int, first: Subject, feed: Arrays, known: dict[str, Binding], second: Subject
) -> Binding:
    """How the second model's input is made from one of the first's: by the manifest, by name, or by position."""
    if (binding := known.get(port.name)) and binding.source in feed:
        return binding
    match = first.input_named(port.name) or first.input_named(port.name.removesuffix(":0"))
    if not match and len(first.inputs) != len(second.inputs):
        raise UsageError(f"{first.source.name} has no input that matches `{port.name}` of {second.source.name}")
    name = (match or first.inputs[position]).name
    for order in (None, TO_NCHW, TO_NHWC) if feed[name].ndim == 4 else (None,):
        if port.accepts(feed[name].transpose(order).shape if order else feed[name].shape):
            return Binding(name, port.name, order, dtype=port.dtype)
    raise UsageError(f"`{name}` has shape {show_shape(feed[name].shape)}, and {second.source.name} takes `{port}`")


def _output_errors(
    wanted: list[Arrays], got: list[Arrays], known: dict[str, Binding]
) -> tuple[dict[str, float], dict[str, str]]:
    """Outputs pair up by name, or else by their values, never by position: converters reorder them."""
    for outputs in got:
        for name, binding in known.items():
            if binding.quantization and name in outputs:
                outputs[name] = binding.restore(outputs[name])
    errors, pairs, free = {}, {}, list(got[0])
    for name, like in wanted[0].items():
        named = [
            other
            for other in free
            if name.removesuffix(":0") in (other.removesuffix(":0"), known[other].source if other in known else None)
        ]
        if not free:
            raise UsageError(f"the second model has no output for `{name}`; choose the outputs with --output")
        pairs[name] = min(named or free, key=lambda other: closest_error(got[0][other], like))
        free.remove(pairs[name])
        by_layout = zip(
            *(
                [error_between(v, a[name]) for v in layouts(b[pairs[name]], a[name])]
                for a, b in zip(wanted, got, strict=True)
            ),
            strict=False,
        )
        errors[name] = min(map(max, by_layout))
    return errors, pairs
