from collections.abc import Iterator

from doctor.formats.reader import format_title
from doctor.formats.source import Source
from doctor.registry import Problem, rule
from doctor.targets import Target


@rule(
    "FILE002",
    fixers=["convert-to-onnx", "write-tflite"],
    messages=[
        "Failed to parse GraphDef file",
        "Wrong wire type",
        "invalid UTF-8 data",
        "TensorFlow importer (has been|was) removed",
        "(attribute|named|symbol|method).{0,30}readNetFromTensorflow|readNetFromTensorflow.{0,20}is not a",
    ],
)
def no_reader(source: Source, target: Target) -> Iterator[Problem]:
    """The runtime has no reader for this format.

    ONNX Runtime reads ONNX, and LiteRT reads TFLite. OpenCV reads ONNX, TFLite from 4.8 on, and up to 4.x frozen
    TensorFlow graphs, Caffe and Darknet. A SavedModel's `saved_model.pb` and a checkpoint's `.meta` are not frozen
    graphs, although they look alike: they are other messages, and their weights are in other files.

    `fix` converts the model, and freezes it first where needed.
    """
    if source.format not in target.formats:
        yield Problem(f"{target.title} has no reader for this {format_title(source.format)}")
