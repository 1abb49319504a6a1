"""ONNX Runtime's WebGPU provider."""

from __future__ import annotations

import functools
import os
from typing import Any

import onnxruntime
import onnxruntime_ep_webgpu as webgpu

from .calls import LeftOnCpu, as_array, run_all

# The provider leaves these to the CPU when they work on sizes and other 64-bit integers.
_SIZE_OPERATORS = {
    "Add", "Cast", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Gather", "Mod", "Mul", "Range", "ReduceProd",
    "Reshape", "Shape", "Size", "Slice", "Split", "Squeeze", "Sub", "Unsqueeze", "Where",
}  # fmt: skip


def version() -> str:
    return str(onnxruntime.__version__)


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
    allow_cpu: bool = False,
) -> dict[str, Any]:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices([_device()], {})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == "CPUExecutionProvider")
    left = [node for part in parts for node in part.get_nodes() if node.op_type not in _SIZE_OPERATORS]
    if left and not allow_cpu:
        kinds = ", ".join(sorted({node.op_type for node in left}))
        raise LeftOnCpu(f"WebGPU leaves {kinds} to the CPU", [node.name or node.op_type for node in left])

    def predict(feed: dict[str, Any]) -> list[Any]:
        return [as_array(value) for value in session.run(outputs, feed)]

    return run_all(predict, feeds, outputs, states, rounds)


@functools.lru_cache(None)
def _device() -> Any:
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    if not _devices():
        onnxruntime.register_execution_provider_library("webgpu", webgpu.get_library_path())
    if not _devices():
        raise RuntimeError("the WebGPU provider finds no device")
    return _devices()[0]


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == webgpu.get_ep_name()]
