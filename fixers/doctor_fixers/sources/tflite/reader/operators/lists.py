"""TensorFlow's lists, which TFLiteConverter leaves in a loop that it cannot fuse. A list is its items, stacked."""

from dataclasses import dataclass

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import reshape
from doctor_fixers.onnx.simplify.lists import SETS_ITEM
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.operators.indexing import filled
from doctor_fixers.sources.tflite.reader.sizes import Size, entries, sizes_of, vector


@dataclass(frozen=True)
class EmptyList:
    """One that has had no item yet, so that only its length is known."""

    length: Size

    def like(self, stacked: Value) -> Value:
        """Zeros. An open size is 1 until the first item widens it."""
        sizes = [size or 1 for size in (stacked.shape or ())[1:]]
        return filled([self.length, *sizes], constant(0, stacked.dtype))


def _names(name: str) -> tuple[str, str]:
    """As a Flex operator, and as the custom one of `legalize_custom_tensor_list_ops`."""
    return f"FlexTensorList{name}", f"TensorList{name}"


@reads(*_names("Reserve"))
def reserve(operation: Operation) -> EmptyList:
    return EmptyList(entries(operation.index(1))[0])


@reads(*_names("FromTensor"), *_names("Stack"))
def stacked(operation: Operation) -> Value:
    return operation[0]


@reads(*_names("GetItem"), "FlexTensorListGather")
def get_item(operation: Operation) -> Value:
    return op.Gather(operation[0], operation.index(1), axis=0)


@reads(*_names("SetItem"))
def set_item(operation: Operation) -> Value:
    items, row = operation.content(0), op.Unsqueeze(operation[2], [0])
    if isinstance(items, EmptyList):
        items = items.like(row)
    if not row.is_static:
        items = op.Expand(items, op.Shape(row))
    return make("ScatterND", [items, reshape(operation.index(1), [1, 1]), row], tags=frozenset({SETS_ITEM}))[0]


@reads(*_names("Length"))
def length(operation: Operation) -> Value:
    items = operation.content(0)
    size = items.length if isinstance(items, EmptyList) else sizes_of(items)[0]
    return reshape(vector([size]), [])
