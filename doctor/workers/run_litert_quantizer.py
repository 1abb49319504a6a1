"""ai-edge-quantizer. It pins its own LiteRT, so it has an environment of its own."""

from __future__ import annotations

import copy
import re
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_quantizer import qtyping, quantizer

_ranges: dict[str, Any] = {}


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
    job, every = quantizer.Quantizer(model), qtyping.TFLOperationName.ALL_SUPPORTED
    granularity = qtyping.QuantGranularity.CHANNELWISE if per_channel else qtyping.QuantGranularity.TENSORWISE
    if mode == "float16":
        job.add_weight_only_config(".*", every, 16, algorithm_key="float_casting")
    elif mode == "dynamic":
        (job.add_weight_only_config if form.get("weight_only") else job.add_dynamic_config)(".*", every, 8, granularity)
    else:
        job.add_static_config(".*", every, 8 if mode == "int8" else 16, 8, granularity)
        if model not in _ranges:
            _ranges[model] = _calibrate(job, form["signature"], feed, ranges)
        for edge in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
            job.update_quantization_recipe(".*", edge, algorithm_key="no_quantize")
    if keep:
        job.update_quantization_recipe(_any_of(keep), every, algorithm_key="no_quantize")
    if stored_small:
        job.add_weight_only_config(_any_of(stored_small), every, 8, granularity)
    result = job.quantize(copy.deepcopy(_ranges.get(model)), enable_progress_bar=False, enable_progress_report=False)
    Path(path).write_bytes(result.quantized_model)


def _any_of(names: list[str]) -> str:
    return "^(" + "|".join(map(re.escape, names)) + ");"


def _calibrate(job: Any, signature: str, feed: dict[str, Any], ranges: dict[str, Any]) -> Any:
    """The quantiser's own table, with our ranges in it."""
    table = job.calibrate({signature: [feed]})
    for name, seen in table.items():
        if seen and name in ranges:
            seen.update({key: np.full_like(seen[key], bound) for key, bound in zip(("min", "max"), ranges[name])})
    return table
