"""The float model's layers: their ranges, and what rounding does to each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doctor.errors import unknown_name
from doctor.jobs.quantization import measure_loss
from doctor.ports import Arrays
from doctor.proof.magnitudes import giants
from doctor.proof.subject import Subject, Tensor
from doctor_fixers.quantize.ranges import Spread

LEVELS = {"int8": 255, "int16x8": 65535}
# By ONNX's names and by TFLite's.
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_PRODUCTS |= {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
_GATES = ("Sigmoid", "LOGISTIC")
# Below this, a sigmoid and x * sigmoid(x) are all but zero.
_SHUT = -10.0
_MOST_JUDGED = 2**18


@dataclass(frozen=True)
class Layer:
    """`error` is what rounding does to its own output, and `effect`, once measured, to the model's.

    `sources` and `readers` are the layers before and after it. One that `is_wild` holds masks or infinities.
    """

    node: str
    op: str
    tensor: str
    low: float
    high: float
    error: float
    sources: tuple[str, ...]
    readers: tuple[str, ...]
    has_weights: bool
    is_wild: bool
    effect: float | None = None


def measure_layers(floating: Subject, feeds: Sequence[Arrays], mode: str) -> list[Layer]:
    """Those with a float result, in the order in which they run."""
    spreads: dict[str, Spread] = {}
    for feed in feeds:
        tensors = [tensor for tensor in floating.tensors(feed) if tensor.value.dtype.kind == "f"]
        for tensor in tensors:
            spreads.setdefault(tensor.name, Spread()).add(tensor.value)
    makers = {tensor.name: tensor.node for tensor in tensors}
    readers: dict[str, list[Tensor]] = {}
    for tensor in tensors:
        for name in tensor.inputs:
            readers.setdefault(name, []).append(tensor)
    layers = []
    for tensor in tensors:
        spread, following = spreads[tensor.name], readers.get(tensor.name, [])
        is_wild = not np.isfinite([spread.low, spread.high]).all() or bool(giants(tensor.value).any())
        if is_wild or mode not in LEVELS or not following:
            low, high = np.nan_to_num([spread.low, spread.high], posinf=0, neginf=0).tolist()
        else:
            low, high = spread.best_range(LEVELS[mode], _SHUT if _only_gates(following) else -np.inf)
        varying = [name for name in tensor.inputs if name in makers or name in feeds[0]]
        layers.append(
            Layer(
                tensor.node,
                tensor.op,
                tensor.name,
                low,
                high,
                error=_rounding_error(tensor.value, high - low, mode),
                sources=tuple(makers[name] for name in varying if name in makers),
                readers=tuple(reader.node for reader in following),
                has_weights=tensor.op in _PRODUCTS and len(varying) == 1,
                is_wild=is_wild,
            )
        )
    return layers


def _only_gates(readers: Sequence[Tensor]) -> bool:
    gates = {reader.name for reader in readers if reader.op in _GATES}
    return all(r.op in _GATES or (r.op.title() == "Mul" and gates.intersection(r.inputs)) for r in readers)


def _rounding_error(value: np.ndarray, span: float, mode: str) -> float:
    value = value.ravel()[:: 1 + value.size // _MOST_JUDGED]
    with np.errstate(all="ignore"):
        step = np.float32(span / LEVELS.get(mode, LEVELS["int8"]) or 1)
        rounded = value.astype(np.float16).astype(np.float32) if mode == "float16" else np.round(value / step) * step
        return min(measure_loss([rounded], [value]).worst, 1.0)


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
