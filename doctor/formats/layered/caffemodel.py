"""The weights in a caffemodel, by their layer's name. They stay in the mapped file."""

import math
from collections import defaultdict
from pathlib import Path

from doctor.errors import UnreadableModel
from doctor.formats import wire
from doctor.formats.layered.network import Blob
from doctor.formats.layered.pairs import LAYERS, OLD_LAYERS, OLD_NAME
from doctor.formats.sniff import mapped

# Field numbers of Caffe's messages: a layer's name, its blobs in each generation of the format, and a blob's parts.
_NAME = 1
_BLOBS, _OLD_BLOBS = 7, 6
_OLD_SIZES, _FLOATS, _SHAPE, _DOUBLES, _RAW_TYPE, _RAW = (1, 2, 3, 4), 5, 7, 8, 10, 12
_DIM = 1
# NVIDIA's fork stores raw bytes, of one of these types.
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}

Parts = dict[int, list[memoryview]]


def read_weights(path: Path) -> dict[str, list[list[Blob]]]:
    """For each name, the blobs of each layer that has it."""
    weights = defaultdict(list)
    try:
        net = _parts(memoryview(mapped(path)))
        for layers, name_field, blobs_field in ((LAYERS, _NAME, _BLOBS), (OLD_LAYERS, OLD_NAME, _OLD_BLOBS)):
            for layer in map(_parts, net[layers]):
                name = b"".join(layer[name_field]).decode(errors="replace")
                if blobs := layer[blobs_field]:
                    weights[name].append([_blob(blob, name) for blob in blobs])
    except wire.Truncated as error:
        raise UnreadableModel(f"{path} is truncated: {error}; download or copy it again") from None
    except ValueError as error:
        raise UnreadableModel(f"{path} is damaged: {error}") from None
    return dict(weights)


def _parts(message: memoryview) -> Parts:
    parts = defaultdict(list)
    for field in wire.fields(message, 0, len(message)):
        parts[field.number].append(message[field.body : field.end])
    return parts


def _numbers(values: list[memoryview]) -> list[int]:
    """Packed or not, whole numbers are varints one after another."""
    return wire.varints(b"".join(values))


def _blob(message: memoryview, layer: str) -> Blob:
    parts = _parts(message)
    if any(parts[number] for number in _OLD_SIZES):
        shape = tuple(sum(_numbers(parts[number])) for number in _OLD_SIZES)
    else:
        shape = tuple(size for sizes in parts[_SHAPE] for size in _numbers(_parts(sizes)[_DIM]))
    if parts[_FLOATS]:
        chunks, dtype = parts[_FLOATS], "<f4"
    elif parts[_DOUBLES]:
        chunks, dtype = parts[_DOUBLES], "<f8"
    else:
        chunks, dtype = parts[_RAW], _RAW_TYPES.get(sum(_numbers(parts[_RAW_TYPE])), "")
    content = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if not dtype or len(content) != math.prod(shape) * int(dtype[-1]):
        raise ValueError(f"the weights of `{layer}` are not the {math.prod(shape):,} floats that their shape needs")
    return Blob(shape, content, dtype)
