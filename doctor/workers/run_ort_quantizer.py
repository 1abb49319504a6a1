"""ONNX Runtime's own quantisers."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import calibrate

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
    stored_small: list[str],
    ranges: dict[str, Any],
    feed: dict[str, Any],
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
            model,
            path,
            per_channel=per_channel,
            weight_type=kinds[form["weights"]],
            nodes_to_exclude=keep,
            reduce_range=form.get("seven_bits", False),
        )
    else:
        cache = Path(model).with_suffix(".ranges")
        if not cache.exists():
            _calibrate(model, feed, ranges, cache)
        quantization.quantize_static(
            model,
            path,
            None,
            quant_format=quantization.QuantFormat[form["format"]],
            per_channel=per_channel,
            activation_type=kinds[form["activations"]],
            weight_type=kinds[form["weights"]],
            nodes_to_exclude=keep,
            reduce_range=form.get("seven_bits", False),
            calibration_cache_path=cache,
        )
    if stored_small:
        _store_small(path, set(stored_small))


def _calibrate(model: str, feed: dict[str, Any], ranges: dict[str, Any], cache: Path) -> None:
    """The quantiser's own table, with our ranges in it."""
    calibrator = calibrate.create_calibrator(model, augmented_model_path=str(cache.with_suffix(".augmented")))
    calibrator.collect_data(_Samples([feed]))
    table = calibrator.compute_data()
    for name in set(table.keys()) & set(ranges):
        table[name].lowest, table[name].highest = (np.full_like(table[name].lowest, bound) for bound in ranges[name])
    calibrate.save_tensors_data(table, cache)


def _store_small(path: str, nodes: set[str]) -> None:
    """Runtimes fold a Cast and a Mul of constants as they load a model."""
    model = onnx.load(path)
    graph, unpacking = model.graph, []
    stored = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    for node in graph.node:
        if node.name in nodes and node.input[1] in stored:
            name = node.input[1]
            tensor = stored.pop(name)
            weights = onnx.numpy_helper.to_array(tensor)
            is_turned = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
            axis = 0 if node.op_type == "Conv" or is_turned else 1 if node.op_type == "ConvTranspose" else -1
            others = tuple(np.delete(range(weights.ndim), axis))
            step = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / 127, np.float32(1e-30))
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.rint(weights / step).astype(np.int8), f"{name}/codes"))
            graph.initializer.append(onnx.numpy_helper.from_array(step, f"{name}/step"))
            unpacking.append(onnx.helper.make_node("Cast", [tensor.name], [f"{name}/real"], to=onnx.TensorProto.FLOAT))
            unpacking.append(onnx.helper.make_node("Mul", [f"{name}/real", f"{name}/step"], [name]))
    for node in reversed(unpacking):
        graph.node.insert(0, node)
    onnx.save(model, path)
