"""JSON and SARIF 2.1.0. doctor/schemas/check.json describes the former."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

from doctor import registry
from doctor.results import CheckResult, Finding

FORMAT_VERSION = 1
# A port has these only while a model is being run, to guess its inputs by.
_UNPUBLISHED = ("usual", "channels", "example", "is_sequence")


def to_json(content: Any) -> str:
    """JSON has no infinity, so an error without a size is null."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(content), indent=2, default=str)


def result_json(result: Any) -> str:
    content = asdict(result, dict_factory=lambda fields: {name: v for name, v in fields if name not in _UNPUBLISHED})
    return to_json({"format_version": FORMAT_VERSION, **content})


def check_json(results: Sequence[CheckResult]) -> str:
    models = [asdict(result) | {"ok": result.ok} for result in results]
    return to_json({"format_version": FORMAT_VERSION, "ok": all(result.ok for result in results), "models": models})


def check_sarif(results: Sequence[CheckResult]) -> str:
    entries = []
    for result in results:
        found = [(Finding("FILE001", "error", result.error), "")] if result.error else []
        for target in result.targets:
            found += [(finding, f"{target.runtime}: ") for finding in target.findings]
            if not target.ok and not any(finding.severity == "error" for finding in target.findings):
                found.append((Finding("RUN001", "error", target.observed), f"{target.runtime}: "))
        path = Path(result.model)
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
        for finding, prefix in found:
            location = {
                "physicalLocation": {"artifactLocation": {"uri": uri}},
                "logicalLocations": [{"name": node} for node in finding.nodes[:20]],
            }
            entries.append(
                {
                    "ruleId": finding.rule,
                    "level": finding.severity,
                    "message": {"text": _literal(prefix + finding.message)},
                    "locations": [location],
                }
            )
    used = {entry["ruleId"] for entry in entries}
    rules = [
        {"id": id, "shortDescription": {"text": rule.title}, "help": {"text": rule.doc}}
        for id, rule in registry.rules().items()
        if id in used
    ]
    driver = {"name": "model-doctor", "version": metadata.version("model-doctor"), "rules": rules}
    return to_json(
        {
            "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
            "version": "2.1.0",
            "runs": [{"tool": {"driver": driver}, "results": entries}],
        }
    )


def _literal(text: str) -> str:
    """In a SARIF message, square brackets make links."""
    return text.replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
