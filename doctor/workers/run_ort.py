"""ONNX Runtime, on the CPU."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

import onnxruntime

from .calls import as_array, run_all

_KERNEL = "_kernel_time"


def version() -> str:
    return str(onnxruntime.__version__)


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
    optimise: bool = True,
    library: str | None = None,
    keep: bool = False,
) -> dict[str, Any]:
    """`keep` is for the reference, which is called many times. Everything else is loaded afresh."""
    session = (_kept_session if keep else _session)(model, optimise, library)

    def predict(feed: dict[str, Any]) -> list[Any]:
        return [as_array(value) for value in session.run(outputs, feed)]

    return run_all(predict, feeds, outputs, states, rounds)


def profile(
    model: str, feed: dict[str, Any], outputs: list[str], calls: int, library: str | None = None
) -> dict[str, Any]:
    session = _session(model, True, library, profiling=True)
    for _ in range(calls):
        session.run(outputs, feed)
    least: dict[tuple[str, str], float] = {}
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL):
            key = event["name"][: -len(_KERNEL)], event["args"]["op_name"]
            least[key] = min(least.get(key, event["dur"]), event["dur"])
    nodes = [(*key, microseconds / 1e6) for key, microseconds in least.items()]
    return {"nodes": nodes, "method": "ONNX Runtime's profiler; a node that it fused is named after a part of it"}


def _session(model: str, optimise: bool, library: str | None, profiling: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.enable_profiling = profiling
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if library:
        options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


_kept_session = functools.lru_cache(maxsize=None)(_session)


def kernels() -> list[dict[str, Any]]:
    from onnxruntime.capi import _pybind_state as native

    return [
        {
            "op": kernel.op_name,
            "domain": kernel.domain,
            "opsets": kernel.version_range,
            "types": kernel.type_constraints,
        }
        for kernel in native.get_all_opkernel_def()
        if kernel.provider == "CPUExecutionProvider"
    ]
