"""ONNX Runtime's own quantisers."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime import quantization

logging.disable(logging.WARNING)


def prepare(model: str, path: str) -> None:
    """Fold batch normalisation into the convolutions, which otherwise stay in float."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = path
    onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    prepared = onnx.load(path)
    used = {""} | {node.domain for node in prepared.graph.node}
    imports = [entry for entry in prepared.opset_import if entry.domain in used]
    prepared.ClearField("opset_import")
    prepared.opset_import.extend(imports)
    onnx.save(prepared, path)


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[dict[str, Any]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize(
    model: str,
    path: str,
    mode: str,
    form: dict[str, Any],
    per_channel: bool,
    keep: list[str],
    feeds: list[dict[str, Any]],
) -> None:
    kinds = {
        "int8": quantization.QuantType.QInt8,
        "uint8": quantization.QuantType.QUInt8,
        "int16": quantization.QuantType.QInt16,
    }
    if mode == "float16":
        from onnxruntime.transformers import float16
        from onnxruntime.transformers.onnx_model import OnnxModel

        halved = OnnxModel(float16.convert_float_to_float16(onnx.load(model), keep_io_types=True, node_block_list=keep))
        halved.topological_sort()
        onnx.save(halved.model, path)
    elif mode == "dynamic":
        quantization.quantize_dynamic(
            model, path, per_channel=per_channel, weight_type=kinds[form["weights"]], nodes_to_exclude=keep
        )
    else:
        quantization.quantize_static(
            model,
            path,
            _Samples(feeds),
            quant_format=quantization.QuantFormat[form["format"]],
            per_channel=per_channel,
            activation_type=kinds[form["activations"]],
            weight_type=kinds[form["weights"]],
            nodes_to_exclude=keep,
            calibration_cache_path=Path(model).with_suffix(".ranges"),
        )
