"""ONNX Runtime, on the CPU."""

from __future__ import annotations

import functools
from typing import Any

import onnxruntime

from .calls import as_array, run_all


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


def _session(model: str, optimise: bool, library: str | None) -> Any:
    options = onnxruntime.SessionOptions()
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
