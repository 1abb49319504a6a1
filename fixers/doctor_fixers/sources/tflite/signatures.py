"""Takes one signature out of a model that has several."""

from collections.abc import Iterator
from typing import Any

from doctor.formats.tflite import listed


def keep_signature(model: Any, key: bytes) -> None:
    """Its subgraph becomes the first. What only the other signatures use is dropped."""
    [signature] = model.signatureDefs = [entry for entry in model.signatureDefs if entry.signatureKey == key]
    kept = [signature.subgraphIndex]
    for number in kept:
        for options, field in _calls(model.subgraphs[number]):
            if getattr(options, field) not in kept:
                kept.append(getattr(options, field))
            setattr(options, field, kept.index(getattr(options, field)))
    model.subgraphs, signature.subgraphIndex = [model.subgraphs[number] for number in kept], 0
    drop_unused(model)


def _calls(subgraph: Any) -> Iterator[tuple[Any, str]]:
    for raw in listed(subgraph.operators):
        if options := raw.builtinOptions or raw.builtinOptions2:
            yield from ((options, field) for field in vars(options) if field.endswith("SubgraphIndex"))


def drop_unused(model: Any) -> None:
    """An interpreter looks up every operator code, used or not. Weights that nothing reads are emptied."""
    operators = [raw for subgraph in model.subgraphs for raw in listed(subgraph.operators)]
    codes = list(dict.fromkeys(raw.opcodeIndex for raw in operators))
    model.operatorCodes = [model.operatorCodes[code] for code in codes]
    for raw in operators:
        raw.opcodeIndex = codes.index(raw.opcodeIndex)
    needed = {entry.buffer for entry in listed(model.metadata)}
    for subgraph in model.subgraphs:
        read = {index for raw in listed(subgraph.operators) for index in listed(raw.inputs)}
        read.update(listed(subgraph.outputs))
        for tensor in subgraph.tensors:
            # Weights that are quantised in blocks have their scales in further tensors.
            details = getattr(tensor.quantization, "details", None)
            read.update(getattr(details, field, -1) for field in ("scales", "zeroPoints"))
        for index, tensor in enumerate(subgraph.tensors):
            if index not in read and tensor.sparsity is None:
                tensor.buffer = 0
            needed.add(tensor.buffer)
    for number, buffer in enumerate(model.buffers):
        buffer.data = buffer.data if number in needed else None
