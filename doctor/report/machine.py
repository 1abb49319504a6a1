"""JSON. doctor/schemas/check.json describes that of `check`."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from doctor.results import CheckResult

FORMAT_VERSION = 1
# A port has these only while a model is being run, to guess its inputs by.
_UNPUBLISHED = ("usual", "channels", "example", "is_sequence", "size_names")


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
