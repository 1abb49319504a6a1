"""One page with no scripts and no outside resources."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

import jinja2

from doctor import formats, output, registry
from doctor.errors import DoctorError
from doctor.formats.source import Link
from doctor.hints import Hints
from doctor.ports import show_shape
from doctor.report import drawing
from doctor.report.failure import next_steps
from doctor.report.text import brief, listed, printable, size, verified
from doctor.results import Baseline, CheckResult, Comparison, Finding, FixResult, TargetCheck, TargetFix
from doctor.runtimes.session import Session

_MOST_DRAWN = 8
_MOST_BARS = 400
# The bars' heights are on a log scale, from 1 down by this many powers of ten.
_DECADES = 7
_UNTOUCHED = "the untouched model: "

Links = Callable[[str], Sequence[Link]]


@dataclass
class Entry:
    head: str
    text: str
    nodes: Sequence[str] = ()
    note: str = ""
    before: drawing.Drawing | None = None
    after: drawing.Drawing | None = None


@dataclass
class Section:
    """One model against one runtime. `parts` and `tables` are by their headings; a table's first row is its head."""

    model: str
    runtime: str
    verdict: str
    summary: str | None = None
    parts: dict[str, list[Entry]] = field(default_factory=dict)
    steps: Sequence[tuple[str, str]] = ()
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    bars: Sequence[tuple[str, float, float]] = ()
    # Texts that are folded away, by their titles.
    listings: dict[str, str] = field(default_factory=dict)


def write_report(
    path: Path,
    results: Sequence[CheckResult | FixResult | Comparison],
    baseline: Baseline | None = None,
    words: Sequence[str] = (),
) -> None:
    """`baseline` is the source of a FixResult, and `words` the command that made it, without its targets."""
    with Session() as session:

        @cache
        def links(model: str) -> Sequence[Link]:
            try:
                return formats.read(Path(model), Hints(), session.folder).links()
            except DoctorError:
                return ()

        sections = []
        for result in results:
            if isinstance(result, Comparison):
                sections.append(_comparison(result))
            elif isinstance(result, FixResult):
                sections += [_fix(result.model, target, links, baseline, words) for target in result.targets]
            elif result.error:
                sections.append(Section(result.model, "", "not checked", result.error))
            else:
                sections += [_check(result.model, target, links) for target in result.targets]
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    environment.filters |= {"brief": brief, "listed": listed}
    page = environment.get_template("report.html.jinja").render(
        sections=sections, box=(drawing.WIDTH, drawing.HEIGHT), version=metadata.version("model-doctor")
    )
    output.write_file(path, page)


def _comparison(result: Comparison) -> Section:
    places = [("First divergence", result.divergence), ("Its counterpart", result.counterpart)]
    places += [("NaN or infinity from", place) for place in result.not_finite]
    entries = [Entry(head, f"{place.op} in {place.model}", [place.node]) for head, place in places if place]
    verdict = "unverified" if result.problem else "differ"
    section = Section(result.first, result.second, "agree" if result.ok else verdict, result.problem)
    section.parts["Where they differ"] = entries
    timed = zip((result.first, result.second), result.latencies, strict=False)
    section.tables["Latency"] = [["Model", "One call"], *([name, _ms(latency.median_ms)] for name, latency in timed)]
    section.tables["Errors"], section.bars = _errors(result.errors), _bars(result.layers)
    return section


def _check(model: str, target: TargetCheck, links: Links) -> Section:
    section = Section(model, target.runtime, target.verdict, target.observed)
    section.parts["What was found"] = _drawn(list(map(_finding, target.findings)), links(model))
    section.parts["What it gives up"] = [Entry("", limit) for limit in target.limits]
    section.tables["Errors"] = _errors(target.errors)
    if target.latency_ms:
        section.tables["Latency"] = [["Runtime", "One call"], [target.runtime, _ms(target.latency_ms)]]
    return section


def _fix(model: str, target: TargetFix, links: Links, baseline: Baseline | None, words: Sequence[str]) -> Section:
    manifest = target.manifest
    section = Section(model, manifest["runtime"], target.status)
    findings = baseline.findings.get(target.target, ()) if baseline and target.status != "ok" else ()
    wrong = [_finding(finding) for finding in findings if finding.severity == "error"]
    for attempt in manifest["tried"]:
        if attempt.startswith(_UNTOUCHED):
            wrong.append(Entry("Observed", attempt.removeprefix(_UNTOUCHED)))
    section.parts["What was wrong"] = wrong
    if failure := manifest.get("failure"):
        stop = Entry("", failure["reason"], [failure["node"]] if failure["node"] else [])
        section.parts["Why no repair worked"] = _drawn([stop], links(model))
        section.steps = next_steps(manifest, words)
    else:
        _add_result(section, target, links, baseline)
    section.listings[f"Attempts that did not work ({len(manifest['tried'])})"] = "\n".join(manifest["tried"])
    return section


def _add_result(section: Section, target: TargetFix, links: Links, baseline: Baseline | None) -> None:
    manifest, checked = target.manifest, target.manifest["verification"]
    section.summary = f"Not verified: {checked['doubt']}" if checked["doubt"] else f"It {verified(checked)}."
    repairs = [Entry(step["fixer"], step["summary"], step["nodes"]) for step in manifest["steps"]]
    section.parts["Repairs"] = _drawn(repairs, links(section.model), links(str(target.model)))
    section.parts["What it gives up"] = [Entry("", limit) for limit in manifest["limits"] or ["Nothing that is known."]]
    section.parts["On the device"] = [Entry(*note) for note in manifest.get("notes", {}).items()]
    costs = [["Model", "Runs in", "Size", "One call"]]
    if baseline:
        costs.append(["Source", baseline.framework, size(baseline.size), _ms(baseline.latency_ms)])
    if details := manifest.get("quantization"):
        latency = manifest["latency_ms"] and details["float_latency_ms"]
        costs.append(["Float", section.runtime, size(details["float_size"]), _ms(latency)])
        section.bars = _bars({layer["node"]: layer["error"] for layer in details["layers"]})
    assert target.model
    # Large weights are in a second file, whose name starts with the model's.
    written = sum(file.stat().st_size for file in target.folder.iterdir() if file.name.startswith(target.model.name))
    costs.append(["Result", section.runtime, size(written), _ms(manifest["latency_ms"])])
    section.tables |= {"Size and latency": costs, "Inputs and outputs": _ports(target)}
    for name in manifest.get("files", ()):
        if Path(name).stem.lower() == "run":
            section.listings[f"Calling code: {name}"] = (target.folder / name).read_text(encoding="utf-8")


def _ports(target: TargetFix) -> list[list[str]]:
    rows, errors = [["", "In the source", "Shape", "In the result", "Error"]], target.manifest["verification"]["errors"]
    for side in ("input", "output"):
        for port in target.manifest[f"{side}s"]:
            changes = [f"{key} {port[key]}" for key in ("transpose", "reshape", "quantization") if key in port]
            result = ", ".join([port["name"] or "not used", *changes])
            error = f"{errors[port['source']]:.2g}" if side == "output" and port["source"] in errors else ""
            rows.append([side, port["source"], show_shape(port.get("source_shape")), result, error])
    return rows


def _finding(finding: Finding) -> Entry:
    title = rule.title if (rule := registry.rules().get(finding.rule)) else ""
    note = f"{finding.message} ({finding.note})" if finding.note else finding.message
    return Entry(f"{finding.severity} {finding.rule}", title, finding.nodes, note)


def _drawn(entries: list[Entry], before: Sequence[Link], after: Sequence[Link] = ()) -> list[Entry]:
    # A node that several repairs changed is drawn once, under the last of them.
    by_node = {entry.nodes[0]: entry for entry in entries if entry.nodes}
    for name, entry in list(by_node.items())[:_MOST_DRAWN]:
        entry.before = drawing.draw_around(before, name)
        if after and entry.before:
            # Where the node is gone, show the place where it was.
            neighbours = [name, *(box.link.name for box in reversed(entry.before.boxes))]
            entry.after = next(filter(None, (drawing.draw_around(after, other) for other in neighbours)), None)
    return entries


def _errors(errors: Mapping[str, float]) -> list[list[str]]:
    return [["Output", "Error"], *([name, f"{error:.2g}"] for name, error in errors.items())]


def _ms(latency: float | None) -> str:
    return "not measured" if latency is None else f"{latency:.3g} ms"


def _bars(layers: Mapping[str, float]) -> list[tuple[str, float, float]]:
    """Each layer's name and error, and the height of its bar."""
    bars = []
    for name, error in list(layers.items())[:: len(layers) // _MOST_BARS + 1]:
        power = math.log10(min(max(error, 10**-_DECADES), 1))
        bars.append((name, error, 1 + power / _DECADES))
    return bars
