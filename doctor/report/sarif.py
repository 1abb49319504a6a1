"""SARIF 2.1.0, with what GitHub's code scanning requires of it."""

import hashlib
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from doctor import registry
from doctor.report.machine import to_json
from doctor.report.text import brief, listed
from doctor.results import CheckResult, Finding

# GitHub wants a region, though a model has no lines.
_WHOLE_FILE = {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 2}
# GitHub's limit.
_LONGEST_DESCRIPTION = 1024
_MOST_NODES = 20


def check_sarif(results: Sequence[CheckResult]) -> str:
    entries = [_entry(result.model, *found) for result in results for found in _findings(result)]
    used = {entry["ruleId"] for entry in entries}
    rules = [_descriptor(rule) for id, rule in registry.rules().items() if id in used]
    driver = {"name": "model-doctor", "version": metadata.version("model-doctor"), "rules": rules}
    return to_json(
        {
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{"tool": {"driver": driver}, "results": entries}],
        }
    )


def _findings(result: CheckResult) -> Iterator[tuple[Finding, str]]:
    """Each with the runtime that it was found for."""
    if result.error:
        yield Finding("FILE001", "error", result.error), ""
    for target in result.targets:
        for finding in target.findings:
            yield finding, target.runtime
        if not target.ok and not any(finding.severity == "error" for finding in target.findings):
            yield Finding("RUN001", "error", target.observed), target.runtime


def _entry(model: str, finding: Finding, runtime: str) -> dict[str, Any]:
    uri = _uri(Path(model))
    # Code scanning shows no logical locations, so the nodes are in the text too.
    text = ": ".join(filter(None, (runtime, listed(finding.nodes), brief(finding.message))))
    # Without this, all of one rule's findings in a file would be one alert, since they share its first line.
    fingerprint = hashlib.sha256(ascii((uri, finding.rule, text)).encode()).hexdigest()[:16]
    location = {
        "physicalLocation": {"artifactLocation": {"uri": uri}, "region": _WHOLE_FILE},
        "logicalLocations": [{"name": node} for node in finding.nodes[:_MOST_NODES]],
    }
    return {
        "ruleId": finding.rule,
        "level": finding.severity,
        "message": {"text": _literal(text)},
        "locations": [location],
        "partialFingerprints": {"primaryLocationLineHash": f"{fingerprint}:1"},
    }


def _uri(path: Path) -> str:
    """An alert needs a file of the repository: a relative path, and not a SavedModel's folder."""
    if (path / "saved_model.pb").is_file():
        path /= "saved_model.pb"
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")


def _descriptor(rule: registry.Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": " ".join(rule.doc.split())[:_LONGEST_DESCRIPTION]},
        "help": {"text": rule.doc, "markdown": rule.doc},
    }


def _literal(text: str) -> str:
    """In a SARIF message, square brackets make links."""
    return text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
