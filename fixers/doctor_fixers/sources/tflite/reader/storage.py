"""The arrays behind a TFLite file's constants: packed, sparse or text."""

import math
from typing import Any

import ml_dtypes
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import DTYPES, listed
from doctor_fixers.onnx.graph import Decline

# Bits for each value, and the type that they are unpacked to.
_PACKED = {"int4": (4, np.int8), "int2": (2, np.int8), "uint4": (4, np.uint8)}
_NOT_IN_NUMPY = {"str": object, "bfloat16": ml_dtypes.bfloat16}


def dtype_of(tensor: Any) -> np.dtype:
    name = DTYPES.get(tensor.type, "unknown")
    if name in _PACKED:
        return np.dtype(_PACKED[name][1])
    try:
        return np.dtype(_NOT_IN_NUMPY.get(name, name))
    except TypeError:
        raise Decline(f"it has a tensor of the type {name}") from None


def stored_array(model: Any, tensor: Any) -> np.ndarray | None:
    """None for a tensor that is computed or fed."""
    data, shape = model.buffers[tensor.buffer].data, listed(tensor.shape)
    if data is None or not len(data):
        return None
    name = DTYPES.get(tensor.type)
    if name == "str":
        return _strings(bytes(data)).reshape(shape)
    if name in _PACKED:
        values = _unpacked(np.asarray(data, np.uint8), *_PACKED[name])
    else:
        values = np.frombuffer(data, dtype_of(tensor), len(data) // dtype_of(tensor).itemsize)
    if tensor.sparsity is not None:
        return _dense(values, tensor.sparsity, shape)
    return values[: math.prod(shape)].reshape(shape)


def _strings(data: bytes) -> np.ndarray:
    """A count, then where each string starts and the last one ends, then the text."""
    count = int(np.frombuffer(data, "<i4", 1)[0])
    offsets = np.frombuffer(data, "<i4", count + 1, 4)
    return np.array([data[offsets[n] : offsets[n + 1]].decode(errors="replace") for n in range(count)], object)


def _unpacked(data: np.ndarray, bits: int, dtype: Any) -> np.ndarray:
    """The first value is in the lowest bits. Shifting a field to the top and back extends its sign."""
    to_top = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return ((data[:, None] << to_top).view(dtype) >> (8 - bits)).ravel()


def _dense(values: np.ndarray, sparsity: Any, shape: list[int]) -> np.ndarray:
    """Each level of the traversal is dense or compressed. The levels past the rank go through a block."""
    coordinates: list[np.ndarray] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == schema.DimensionType.DENSE:
            children = np.full(count, level.denseSize)
            own = np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64))
            own = np.asarray(listed(level.arrayIndices.values), np.int64)
        coordinates = [np.repeat(earlier, children) for earlier in coordinates] + [own]
        count = len(own)
    order = listed(sparsity.traversalOrder)
    positions = [coordinates[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(listed(sparsity.blockMap)):
        place = order.index(len(shape) + block)
        positions[axis] = positions[axis] * sparsity.dimMetadata[place].denseSize + coordinates[place]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(positions)] = values[:count]
    return dense
