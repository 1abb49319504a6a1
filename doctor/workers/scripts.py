"""Runs a delivered run.py. Every worker answers these calls."""

from __future__ import annotations

import importlib.util
import time
from typing import Any

from .calls import as_array

_loaded: dict[str, Any] = {}


def run_script(path: str, feeds: list[dict[str, Any]], afresh: bool) -> dict[str, Any]:
    if afresh or path not in _loaded:
        close_script()
        spec: Any = importlib.util.spec_from_file_location("run", path)
        script = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(script)
        _loaded[path] = script
    results, seconds = [], []
    for feed in feeds:
        start = time.perf_counter()
        results.append(_loaded[path].predict(feed))
        seconds.append(time.perf_counter() - start)
    # Converted only now, so that a result which a later call overwrites shows as wrong.
    outputs = [{name: as_array(value) for name, value in result.items()} for result in results]
    return {"outputs": outputs, "seconds": seconds}


def close_script() -> None:
    for script in _loaded.values():
        # Its functions and its namespace hold each other, which would keep the model in memory.
        vars(script).clear()
    _loaded.clear()
