"""Reports for people. They are built as styled text, never from markup, and read the same without colour."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table
from rich.text import Text

from doctor import registry
from doctor.formats.reader import format_title
from doctor.report.failure import next_steps
from doctor.report.text import brief, command, listed, printable, size, verified
from doctor.results import (
    CheckResult,
    Comparison,
    Explanation,
    Finding,
    FixResult,
    Profile,
    Summary,
    TargetCheck,
    TargetFix,
)

_STYLES = {"ok": "green", "fixed": "green", "predicted-ok": "green", "unverified": "yellow", "warning": "yellow"}
_OUTLOOKS = {True: " [repairable]", False: " [not repairable]", None: ""}
_MOST_UNREACHED = 3
_MOST_EXPLAINED = 3
_MOST_PROFILED = 10
_TASK_FIGURES = ("confident_scores_kept", "least_cosine")


class _Lines(Text):
    def line(self, content: str = "", head: str = "", style: str = "") -> None:
        self.append(printable(head), style)
        self.append(f"{printable(content)}\n")


def _style(word: str) -> str:
    return f"bold {_STYLES.get(word, 'red')}"


def check_report(result: CheckResult, hints: Sequence[str] = ()) -> Text:
    """`hints` are the user's own options, repeated in the command that is suggested."""
    out = _Lines()
    if result.error:
        out.line(result.error, "error: ", _style("error"))
    for target in result.targets:
        out.line(f"  {result.model} in {target.runtime}", target.verdict, _style(target.verdict))
        for _, alike in itertools.groupby(target.findings, lambda finding: (finding.rule, finding.severity)):
            _findings(out, list(alike))
        if target.observed:
            worst = f" (error {max(target.errors.values()):.1e})" if target.errors and target.ok else ""
            out.line(brief(target.observed) + worst, "  observed: ", "bold")
        _limits(out, target.limits, target.unreached)
        _notes(out, target.notes)
        out.line()
    _oldest(out, result.targets)
    if options := [word for target in result.targets if target.fix_may_help for word in ("--target", target.target)]:
        out.line(command("model-doctor", "fix", result.model, *hints, *options), "repair:  ", "bold")
    if errors := [found for target in result.targets for found in target.findings if found.severity == "error"]:
        # What has no repair needs the user, so its advice matters most.
        first = next((found for found in errors if found.repairable is False), errors[0])
        if first.repairable is False and not options:
            out.line(f"`fix` cannot help with {first.rule}", "repair:  ", "bold")
        out.line(f"model-doctor explain {first.rule}", "details: ", "bold")
    out.rstrip()
    return out


def _findings(out: _Lines, alike: list[Finding]) -> None:
    """What one rule found, as one block."""
    first = alike[0]
    title = rule.title if (rule := registry.rules().get(first.rule)) else first.message
    out.line(f": {title}", f"  {first.severity}[{first.rule}]", _style(first.severity))
    for finding in alike:
        where = f"{listed(finding.nodes, 1 if len(alike) > 1 else 3)}: " if finding.nodes else ""
        note = f" ({brief(finding.note)})" if finding.note else ""
        outlook = _OUTLOOKS[finding.repairable] if finding.severity == "error" else ""
        out.line(where + brief(finding.message) + note + outlook, "    --> ", "blue")


def _limits(out: _Lines, limits: Sequence[str], unreached: Sequence[str]) -> None:
    for limit in limits:
        out.line(brief(limit), "  gives up: ", _style("warning"))
    if unreached:
        more = f", and {len(unreached) - _MOST_UNREACHED} more" if len(unreached) > _MOST_UNREACHED else ""
        out.line(brief(", ".join(unreached[:_MOST_UNREACHED]) + more), "  no input had: ", _style("warning"))


def _notes(out: _Lines, notes: Mapping[str, str]) -> None:
    for heading, note in notes.items():
        out.line(note, f"  {heading}: ", "bold")


def _oldest(out: _Lines, targets: Sequence[TargetCheck]) -> None:
    for runtime in dict.fromkeys(target.target.partition("@")[0] for target in targets):
        releases = [target for target in targets if target.target.startswith(f"{runtime}@")]
        if len(releases) > 1:
            working = sorted(
                (t.target for t in releases if t.ok),
                key=lambda label: [int(n) for n in label.partition("@")[2].split(".")],
            )
            out.line(
                f"{', '.join(working)}; the oldest is {working[0]}" if working else f"none of these {runtime} releases",
                "runs as it is in: ",
                "bold",
            )


def check_table(results: Sequence[CheckResult]) -> Table:
    labels = list(dict.fromkeys(target.target for result in results for target in result.targets))
    table = Table(box=None, header_style="bold")
    for heading in ("model", *(labels or [""])):
        table.add_column(heading, overflow="fold")
    for result in results:
        by_label = {target.target: str(target.verdict) for target in result.targets}
        verdicts = [by_label.get(label, "") for label in labels] if by_label else ["not checked"]
        table.add_row(Text(printable(result.model)), *(Text(verdict, _style(verdict)) for verdict in verdicts))
    return table


def fix_report(result: FixResult, words: Sequence[str] = (), verbose: bool = False) -> Text:
    """`words` are the user's command without its targets, from which the next one is made."""
    out = _Lines()
    for target in result.targets:
        manifest = target.manifest
        out.line(f"  {result.model} for {manifest['runtime']}", target.status, _style(target.status))
        for guess in manifest.get("guesses", ()):
            out.line(guess, "  guessed: ", _style("warning"))
        if target.status == "failed":
            _failure(out, target, words, verbose)
        else:
            _success(out, target)
        if kept := manifest.get("kept"):
            out.line(f"{', '.join(kept)}, from an earlier run", "  kept: ", "bold")
        out.line()
    out.rstrip()
    return out


def _success(out: _Lines, target: TargetFix) -> None:
    manifest, checked = target.manifest, target.manifest["verification"]
    for step in manifest["steps"]:
        out.line(
            step["summary"][:1].upper()
            + step["summary"][1:]
            + (f" ({listed(step['nodes'], 1)})" if step["nodes"] else ""),
            "  - ",
        )
    _limits(out, manifest["limits"], checked.get("unreached", ()))
    if checked["doubt"]:
        out.line(brief(checked["doubt"]), "  not verified: ", _style("warning"))
    else:
        out.line(verified(checked), "  verified: ", "bold")
    _notes(out, manifest.get("notes", {}))
    if details := manifest.get("quantization"):
        _quantization(out, details, manifest["latency_ms"])
    elif manifest["steps"] and (cost := manifest.get("cost")):
        _cost(out, cost, manifest["latency_ms"])
    for port in manifest["inputs"]:
        changes = [f"{key} {port[key]}" for key in ("transpose", "reshape", "quantization") if key in port]
        changes += [f"as {port['dtype']}"] if port.get("dtype", port["source_dtype"]) != port["source_dtype"] else []
        if changes or port["name"] is None:
            out.line(f"`{port['source']}`: {', '.join(changes) or 'not used'}", "  feed: ", "bold")
    if graph := manifest.get("text_graph"):
        _text_graph(out, graph)
    if states := manifest.get("states"):
        out.line(
            f"{listed([state['name'] for state in states])}: zeros, then the outputs that the manifest names",
            "  states: ",
            "bold",
        )
    files = [name for name in manifest.get("files", ()) if name != manifest["model"]]
    out.line(str(target.model) + (f" (with {', '.join(files)})" if files else ""), "  wrote: ", "bold")


def _text_graph(out: _Lines, graph: Mapping[str, Any]) -> None:
    if "failure" in graph:
        out.line(brief(f"not written: {graph['failure']}"), "  text graph: ", "bold")
        return
    out.line(f"finds what TensorFlow finds on {graph['samples']} inputs", "  text graph: ", "bold")
    for limit in graph["limits"]:
        out.line(limit, "    - ")


def _cost(out: _Lines, cost: Mapping[str, Any], latency: float | None) -> None:
    text = f"{size(cost['size'])}, from {size(cost['source_size'])}"
    if latency is not None and cost["source_latency_ms"] is not None:
        text += f"; {latency:.3g} ms a call, from {cost['source_latency_ms']:.3g} ms in the reference"
    out.line(text, "  cost: ", "bold")


def _quantization(out: _Lines, details: Mapping[str, Any], latency: float | None) -> None:
    share = details["size"] / details["float_size"]
    speed = "" if latency is None else f"; {latency:.3g} ms against {details['float_latency_ms']:.3g} ms"
    out.line(f"{size(details['size'])}, {share:.0%} of float{speed}", "  size: ", "bold")
    for name, output in details["outputs"].items():
        top = [] if output["top1_agreement"] is None else [f"top-1 agreement {output['top1_agreement']:.1%}"]
        top += [f"{key.replace('_', ' ')} {output[key]:.1%}" for key in _TASK_FIGURES if key in output]
        out.line(
            "; ".join([f"`{name}`", *(f"{group}: {error:.2%}" for group, error in output["groups"].items()), *top]),
            "  loss: ",
            "bold",
        )
    if worst := details["layers"][:3]:
        out.line(
            ", ".join(f"`{layer['node']}` {layer['effect'] or layer['error']:.1%}" for layer in worst),
            "  most sensitive: ",
            "bold",
        )


def _failure(out: _Lines, target: TargetFix, words: Sequence[str], verbose: bool) -> None:
    failure = target.manifest["failure"]
    if failure["node"]:
        out.line(brief(f"`{failure['node']}`"), "  --> ", "blue")
    out.line(failure["reason"] if verbose else brief(failure["reason"]), "  why: ", "bold")
    for attempt in target.manifest["tried"] if verbose else ():
        out.line(attempt, "  tried: ", "dim")
    steps = next_steps(target.manifest, words)
    for position, (step, remark) in enumerate(steps):
        out.line(step, "  or:   " if position else "  next: ", "bold")
        if remark:
            out.line(remark, " " * len("  next: "))
    if not steps:
        out.line("no option is known to help; --verbose shows each attempt, for a bug report", "  next: ", "bold")
    if failure["reproducer"]:
        out.line(str(target.folder / failure["reproducer"]), "  the node alone: ", "bold")


def summary_report(summary: Summary) -> Text:
    out = _Lines()
    versions = "".join(f", {name} {version}" for name, version in summary.versions.items())
    out.line(f", {size(summary.size)}{versions}", format_title(summary.format), "bold")
    for head, ports in (("input   ", summary.inputs), ("output  ", summary.outputs)):
        for port in ports:
            out.line(str(port), head, "bold")
    if summary.other_outputs:
        out.line(", ".join(summary.other_outputs), "other loose ends: ", "bold")
    operators = ", ".join(f"{name} {count}" for name, count in summary.operators.items())
    out.line(operators, f"{sum(summary.operators.values())} nodes: ", "bold")
    out.rstrip()
    return out


def comparison_report(result: Comparison) -> Text:
    out = _Lines()
    verdict = "agree" if result.ok else "unverified" if result.problem else "differ"
    out.line(f"  {result.first}, and {result.second}", verdict, _style("ok" if result.ok else verdict))
    if result.problem:
        out.line(brief(result.problem), "  why: ", "bold")
    for name, error in result.errors.items():
        renamed = f" (as `{result.pairs[name]}`)" if result.pairs[name] != name else ""
        out.line(
            f"`{name}`{renamed}: error {error:.2g}",
            "  output: ",
            _style("ok" if error <= result.tolerance else "error"),
        )
    for head, place in (
        ("first divergence", result.divergence),
        ("its counterpart", result.counterpart),
        *(("NaN or infinity from", p) for p in result.not_finite),
    ):
        if place:
            out.line(f"{place.op} `{place.node}` of {place.model}".strip(), f"  {head}: ", "bold")
    for title, latency in zip((result.first, result.second), result.latencies, strict=False):
        out.line(
            f"{latency.median_ms:.3g} ms (spread {latency.spread_ms:.2g}, first call {latency.first_ms:.3g}): {title}",
            "  latency: ",
            "bold",
        )
    out.rstrip()
    return out


def profile_report(result: Profile) -> Text:
    out, total = _Lines(), sum(node.ms for node in result.nodes) or 1
    out.line(f"  {result.model} in {result.runtime}", f"{result.latency_ms:.3g} ms", "bold")
    for node in result.nodes[:_MOST_PROFILED]:
        out.line(brief(f"{node.op} `{node.node}`"), f"  {node.ms / total:4.0%} {node.ms:8.3f} ms  ")
    by_operator = Counter[str]()
    for node in result.nodes:
        by_operator[node.op] += node.ms  # type: ignore[assignment]
    shares = (f"{op} {ms / total:.0%}" for op, ms in by_operator.most_common(_MOST_PROFILED) if ms / total >= 0.01)
    out.line(", ".join(shares), "  by operator: ", "bold")
    out.line(result.method, "  method: ", "bold")
    for remark in result.remarks:
        out.line(remark, "  slow: ", _style("warning"))
    out.rstrip()
    return out


def explanation_report(result: Explanation, hints: Sequence[str] = ()) -> Text:
    out = _Lines()
    if not result.has_answer and not result.check:
        out.line("This message is not a known one. `model-doctor check MODEL` finds the node at fault by running it.")
        out.line()
    for position, cause in enumerate(result.causes):
        title, *paragraphs = (" ".join(paragraph.split()) for paragraph in cause.doc.split("\n\n"))
        if cause.confirmed:
            out.line(f": {title} This applies to your model.", cause.rule, "bold")
        else:
            out.line(f": {title}", f"{cause.rule} (a guess)" if cause.is_guess else cause.rule, "bold")
        is_aside = cause.is_guess and not cause.confirmed and result.has_answer
        if position < _MOST_EXPLAINED and not is_aside:
            for paragraph in paragraphs:
                out.line(paragraph, "  ")
            out.line()
    for problem in result.misfits:
        out.line(problem, "your data: ", _style("warning"))
    for line in result.call.splitlines():
        out.line(line, "working call: ", "bold")
    out.rstrip()
    if result.check:
        out.append("\n\n" if out else "").append(check_report(result.check, hints))
    return out
