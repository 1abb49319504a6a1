"""One page with no scripts and no outside resources."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from doctor import formats, output
from doctor.errors import DoctorError
from doctor.formats.source import Link
from doctor.hints import Hints
from doctor.report import drawing
from doctor.report.text import brief, listed, printable
from doctor.results import CheckResult, Comparison, FixResult, TargetFix
from doctor.runtimes.session import Session

_MOST_DRAWN = 8
_MOST_BARS = 400


def write_report(path: Path, results: Sequence[CheckResult | FixResult | Comparison]) -> None:
    with Session() as session:

        @cache
        def links(model: str) -> Sequence[Link]:
            try:
                return formats.read(Path(model), Hints(), session.folder).links()
            except DoctorError:
                return ()

        sections = [section for result in results for section in _sections(result, links)]
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    environment.filters |= {"brief": brief, "listed": listed}
    output.write_file(
        path,
        environment.get_template("report.html.jinja").render(sections=sections, box=(drawing.WIDTH, drawing.HEIGHT)),
    )


def _sections(result: CheckResult | FixResult | Comparison, links: Any) -> list[dict[str, Any]]:
    if isinstance(result, Comparison):
        places = [
            ("First divergence", result.divergence),
            ("Its counterpart", result.counterpart),
            *(("NaN or infinity from", p) for p in result.not_finite),
        ]
        items = [
            {"head": head, "text": f"{place.op} in {place.model}", "nodes": [place.node]}
            for head, place in places
            if place
        ]
        latencies = dict(
            zip((result.first, result.second), (latency.median_ms for latency in result.latencies), strict=False)
        )
        verdict = "agree" if result.ok else "unverified" if result.problem else "differ"
        return [
            _section(
                result.first, result.second, verdict, items, result.problem, result.errors, latencies, result.layers
            )
        ]
    if isinstance(result, FixResult):
        return [_fix_section(result.model, target, links) for target in result.targets]
    sections = [_section(result.model, "", "not checked", [], result.error)] if result.error else []
    for target in result.targets:
        items = [
            {"head": f"{f.severity} {f.rule}", "text": f.message, "note": f.note, "nodes": f.nodes}
            for f in target.findings
        ]
        latencies = {target.runtime: target.latency_ms} if target.latency_ms else {}
        sections.append(
            _section(
                result.model,
                target.runtime,
                target.verdict,
                _drawn(items, links(result.model)),
                target.observed,
                target.errors,
                latencies,
            )
        )
    return sections


def _fix_section(model: str, target: TargetFix, links: Any) -> dict[str, Any]:
    manifest = target.manifest
    if failure := manifest.get("failure"):
        items = [
            {
                "head": "Failed at",
                "text": failure["reason"],
                "note": failure["advice"],
                "nodes": [failure["node"]] if failure["node"] else [],
            }
        ]
        items += [{"head": "Tried", "text": attempt, "nodes": []} for attempt in manifest["tried"]]
        return _section(model, manifest["runtime"], "failed", _drawn(items, links(model)))
    items = [{"head": step["fixer"], "text": step["summary"], "nodes": step["nodes"]} for step in manifest["steps"]]
    items += [{"head": "Gives up", "text": limit, "nodes": []} for limit in manifest["limits"]]
    details, checked = manifest.get("quantization", {}), manifest["verification"]
    latencies = {manifest["runtime"]: manifest["latency_ms"]} | (
        {"float": details["float_latency_ms"]} if details else {}
    )
    layers = {layer["node"]: layer["error"] for layer in details.get("layers", ())}
    observed = checked["doubt"] or f"It matches {checked['reference']} on {checked['samples']} new inputs."
    items = _drawn(items, links(model), links(str(target.model)))
    return _section(model, manifest["runtime"], target.status, items, observed, checked["errors"], latencies, layers)


def _drawn(items: list[dict[str, Any]], before: Sequence[Link], after: Sequence[Link] = ()) -> list[dict[str, Any]]:
    for item in [item for item in items if item["nodes"]][:_MOST_DRAWN]:
        name = item["nodes"][0]
        item["before"] = drawing.draw_around(before, name)
        if after and item["before"]:
            # Where the node is gone, show the place where it was.
            neighbours = [name, *(box.link.name for box in reversed(item["before"].boxes))]
            item["after"] = next(filter(None, (drawing.draw_around(after, other) for other in neighbours)), None)
    return items


def _section(
    model: str,
    runtime: str,
    verdict: str,
    items: list[dict[str, Any]],
    observed: str | None = None,
    errors: Mapping[str, float] | None = None,
    latencies: Mapping[str, float] | None = None,
    layers: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    measured = list((layers or {}).items())
    # Heights are on a log scale from 1e-7 to 1.
    bars = [
        (name, error, (math.log10(min(max(error, 1e-7), 1)) + 7) / 7)
        for name, error in measured[:: len(measured) // _MOST_BARS + 1]
    ]
    return {
        "model": model,
        "runtime": runtime,
        "verdict": verdict,
        "entries": items,
        "observed": observed,
        "errors": errors,
        "latencies": latencies,
        "bars": bars,
    }
