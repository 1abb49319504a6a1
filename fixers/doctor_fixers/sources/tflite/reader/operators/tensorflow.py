"""TensorFlow's own operators: Flex ones, and the audio ones that every LiteRT has."""

from typing import Any

from flatbuffers import flexbuffers

from doctor.formats.tflite import FLEX, port_of
from doctor_fixers.onnx.build import make
from doctor_fixers.onnx.graph import Value
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.storage import dtype_of


@reads("AudioSpectrogram", "Mfcc")
def audio(operation: Operation) -> list[Value]:
    """The lowerings of TensorFlow's operators know these."""
    settings = flexbuffers.Loads(bytes(operation.raw.customOptions))
    likes = [Value(dtype_of(tensor), port_of("", tensor).shape) for tensor in operation.results]
    return make(f"tensorflow:{operation.name}", operation.operands, settings, likes)


@reads(FLEX)
def flex(operation: Operation) -> Any:
    """Its options are its name, and its node from TensorFlow's graph."""
    node = bytes(flexbuffers.GetRoot(bytes(operation.raw.customOptions)).AsVector[1].AsStringBytes)
    return operation.scope.translate_node(node, operation.operands, len(operation.results))
