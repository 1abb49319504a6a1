"""A layer's weights and bias, in the form that its arithmetic calls for.

A layer is float, integer (8-bit codes in and out) or hybrid (8-bit weights between float tensors).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor.formats.tflite import DTYPES, text
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import as_float, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation
from doctor_fixers.sources.tflite.reader.scales import Scale, unsigned


def is_hybrid(operation: Operation, data: int, weights: int) -> bool:
    has_codes = DTYPES[operation.tensor(weights).type] in ("int8", "uint8", "int4", "int2")
    return has_codes and DTYPES[operation.tensor(data).type] == "float32"


def _is_integer(operation: Operation, data: int, weights: int) -> bool:
    scales = operation.scale(data), operation.scale(weights)
    return all(scale and scale.zero.itemsize == 1 for scale in scales) and operation[weights].const is not None


def weights_of(operation: Operation, data: int, weights: int, perm: Sequence[int]) -> Value:
    """With their axes in the order `perm`. An integer layer's stay codes, which runtimes fuse into their kernels."""
    is_integer = _is_integer(operation, data, weights)
    key = operation[weights], tuple(perm), is_integer
    return operation.scope.once(key, lambda: _arranged(operation, weights, perm, is_integer))


def _arranged(operation: Operation, weights: int, perm: Sequence[int], as_codes: bool) -> Value:
    scale, name = operation.scale(weights), text(operation.tensor(weights).name)
    if scale and as_codes:
        codes = constant(unsigned(operation.stored(weights).array).transpose(perm), name=name)
        return replace(scale.inside, axis=list(perm).index(scale.axis)).real(codes)
    moved = op.Transpose(operation[weights], perm=list(perm))
    moved.name = moved.name or name
    return moved


def bias_of(operation: Operation, data: int, weights: int, bias: int) -> Value | None:
    """The kernels add a whole-number bias to the sum of the codes' products, whatever scale the file gives it."""
    if not operation.has(bias):
        return None
    given = reshape(operation[bias], [-1])
    data_scale, weights_scale = operation.scale(data), operation.scale(weights)
    if given.is_float or not data_scale or not weights_scale:
        return as_float(given)
    step = np.asarray(data_scale.step * weights_scale.step)
    if given.dtype == np.int32 and _is_integer(operation, data, weights):
        return Scale(step, np.zeros(step.shape, np.int32)).real(given)
    return as_float(given) * step
