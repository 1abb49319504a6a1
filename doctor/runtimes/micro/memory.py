"""What a model takes of a microcontroller's memory, and the model as a C array."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from doctor.formats.tflite import DTYPES, TFLiteSource, listed, quantization, text

_MOST_NAMED = 5
_BYTES_PER_LINE = 20


def peak_tensors(source: TFLiteSource) -> list[dict[str, Any]]:
    """The largest of the tensors that are alive when most bytes are. The arena can be no smaller than their sum."""
    graph = source.model.subgraphs[0]
    operators = listed(graph.operators)
    first = dict.fromkeys(listed(graph.inputs), 0)
    last = dict(first)
    for turn, operator in enumerate(operators):
        for index in listed(operator.outputs):
            first.setdefault(index, turn)
        last |= dict.fromkeys(listed(operator.inputs) + listed(operator.outputs), turn)
    last |= dict.fromkeys(listed(graph.outputs), len(operators))
    sizes = {index: _bytes(graph.tensors[index]) for index in first}
    changes = [0] * (len(operators) + 2)
    for index, size in sizes.items():
        changes[first[index]] += size
        changes[last[index] + 1] -= size
    peak = int(np.argmax(list(itertools.accumulate(changes))))
    alive = sorted((index for index in sizes if first[index] <= peak <= last[index]), key=lambda index: -sizes[index])
    return [{"name": text(graph.tensors[index].name), "bytes": sizes[index]} for index in alive[:_MOST_NAMED]]


def edge_tensors(source: TFLiteSource) -> dict[str, list[dict[str, Any]]]:
    """The inputs and the outputs, in the order in which the interpreter numbers them."""
    graph = source.model.subgraphs[0]
    return {
        side: [
            {"dtype": DTYPES[t.type], "shape": listed(t.shape), "bytes": _bytes(t), "quantization": quantization(t)}
            for t in (graph.tensors[index] for index in listed(getattr(graph, side)))
        ]
        for side in ("inputs", "outputs")
    }


def _bytes(tensor: Any) -> int:
    dtype = DTYPES[tensor.type]
    return math.prod(listed(tensor.shape)) * (np.dtype(dtype).itemsize if dtype in np.sctypeDict else 1)


def c_array(model: Path) -> str:
    content = model.read_bytes()
    lines = (content[start : start + _BYTES_PER_LINE].hex(",") for start in range(0, len(content), _BYTES_PER_LINE))
    return (
        "// The model's file, byte for byte. Written by model-doctor.\n"
        "// It is const so that it stays in flash, and aligned because the kernels read the weights in place.\n"
        "alignas(16) extern const unsigned char model_data[] = {\n"
        + "".join(f"0x{line.replace(',', ',0x')},\n" for line in lines)
        + f"}};\nextern const unsigned int model_data_size = {len(content)};\n"
    )
