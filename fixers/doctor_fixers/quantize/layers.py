"""Which layers suffer most from rounding, judged on the float model's own tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doctor.errors import Unrepairable, unknown_name
from doctor.jobs.quantization import measure_loss
from doctor.ports import Arrays
from doctor.proof.subject import Subject, Tensor

_SAMPLES_JUDGED = 2


@dataclass(frozen=True)
class Layer:
    """`error` is what rounding does to its own output, and `effect`, once measured, to the model's.

    Its output stays unrounded only if all of `float_group` does.
    """

    node: str
    op: str
    low: float
    high: float
    error: float
    float_group: tuple[str, ...]
    effect: float | None = None


def rank_layers(floating: Subject, feeds: Sequence[Arrays], mode: str) -> list[Layer]:
    """The worst first. Refuses ranges that are not finite, or empty."""
    ranges: dict[str, tuple[float, float]] = {}
    judged: list[Sequence[Tensor]] = []
    for feed in feeds:
        tensors = floating.tensors(feed)
        judged += [tensors] if len(judged) < _SAMPLES_JUDGED else []
        for tensor in tensors:
            if tensor.value.dtype.kind == "f" and tensor.value.size:
                low, high = ranges.get(tensor.name, (0, 0))
                ranges[tensor.name] = (
                    float(np.minimum(low, tensor.value.min())),
                    float(np.maximum(high, tensor.value.max())),
                )
    readers: dict[str, list[str]] = {}
    for tensor in judged[0]:
        for name in tensor.inputs:
            readers.setdefault(name, []).append(tensor.node)
    layers = []
    for alike in zip(*judged, strict=True):
        first = alike[0]
        if first.value.dtype.kind != "f":
            continue
        if first.name not in ranges or not np.isfinite(ranges[first.name]).all():
            if mode in ("int8", "int16x8"):
                problem = "is not finite" if first.name in ranges else "is empty"
                raise Unrepairable(
                    f"its range on the calibration data {problem}",
                    first.node,
                    "check the data, or cut the model before it with --output",
                )
            continue
        values = [tensor.value for tensor in alike]
        error = max(
            measure_loss([_rounded(value, *ranges[first.name], mode) for value in values], values).groups.values()
        )
        layers.append(
            Layer(first.node, first.op, *ranges[first.name], error, (first.node, *readers.get(first.name, ())))
        )
    return sorted(layers, key=lambda layer: -layer.error)


def _rounded(value: np.ndarray, low: float, high: float, mode: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        if mode == "float16":
            return value.astype(np.float16).astype(np.float32)
        step = np.float32((high - low) / (65535 if mode == "int16x8" else 255) or 1)
        return np.asarray(np.round(value / step) * step)


def named_layers(layers: Sequence[Layer], names: Sequence[str]) -> list[str]:
    """The nodes that --keep-float means: by name or by operator."""
    nodes = []
    for name in names:
        if not (found := [layer.node for layer in layers if name in (layer.node, layer.op)]):
            raise unknown_name(
                "node or operator", name, {known: None for layer in layers for known in (layer.op, layer.node)}
            )
        nodes += found
    return nodes
