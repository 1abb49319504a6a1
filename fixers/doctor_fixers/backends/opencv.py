"""ONNX, for OpenCV.

OpenCV 4 computes in float32, and turns a vector into a column at run time but not when it loads the model.
"""

import numpy as np

from doctor.jobs.quantization import Recipe
from doctor.ports import Binding
from doctor.proof.goal import Goal
from doctor.runtimes.session import Session
from doctor.targets import Target
from doctor_fixers.engine.onnx_backend import OnnxBackend
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.packing import Packed, unpacked_as_matrix
from doctor_fixers.onnx.rounding import in_float_arithmetic
from doctor_fixers.onnx.shaping import as_computed, as_float, reshape

# OpenCV 4 imports Expand as a Concat of this many copies.
_MOST_COPIES = 1024


class OpenCvBackend(OnnxBackend):
    picture_layout = "NCHW"
    has_detection_layer = True
    # Some of its layers go wrong only on the second call.
    calls_per_probe = 2

    def __init__(self, target: Target, session: Session, source_opset: int = 0, goal: Goal | None = None) -> None:
        super().__init__(target, session, source_opset, goal)
        if target.is_float_only:
            self.has_only_float32, self.takes_open_sizes, self.least_rank = True, False, 2
        # Older importers choose each arithmetic layer by the shapes that they see first.
        self.takes_other_batches = target.version >= (4, 7)

    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        if recipe.mode == "int16x8":
            return "OpenCV has no 16-bit activations"
        if recipe.mode == "dynamic" and target.is_float_only:
            return "OpenCV 4 has no dynamic quantisation"
        if recipe.io_type != "float":
            return "OpenCV takes and gives float32 at the edges of a quantised model"
        return super().cannot_quantize(target, recipe)

    def choose_opset(self, wanted: int) -> int:
        """OpenCV ignores the stamp, but older releases know only the forms with attributes."""
        if self.target.version < (4, 3):
            return 9
        return 11 if self.target.version < (4, 8) else wanted

    def objection(self, node: Node) -> str | None:
        # OpenCV 5 loads these, and refuses them only at the first call.
        if node.op.startswith("ai.onnx.ml:"):
            return "OpenCV has none of the classical operators"
        return (self.has_only_float32 and _beyond_opencv_4(node)) or super().objection(node)

    def adapt(self, graph: Graph) -> tuple[Graph, list[Binding]]:
        return super().adapt(rebuild(graph, in_float_arithmetic) if self.has_only_float32 else graph)

    def unpacked(self, form: Packed) -> Value:
        return unpacked_as_matrix(form) if self.target.version < (4, 10) else super().unpacked(form)

    def fed_as(self, value: Value) -> Value:
        dtype, shape = value.dtype, value.shape
        if self.has_only_float32 or dtype in (np.float16, np.float64):
            dtype = np.dtype(np.float32)
        if self.has_only_float32 and value.is_static:
            # Before 4.5.4, Python has no way to pass three axes that are not taken for a picture.
            least = 4 if value.rank == 3 and self.target.version < (4, 5, 4) else 2
            shape = (*[1] * (least - value.rank), *value.dims)
        return value if (dtype, shape) == (value.dtype, value.shape) else Value(dtype, shape, value.name)

    def fetched_as(self, value: Value, graph: Graph) -> Value:
        is_numeric = value.dtype is not None and value.dtype.kind != "O"
        if not (self.has_only_float32 and is_numeric and value.is_static and value.size):
            return value
        return as_computed(as_float(reshape(value, [*[1] * (2 - value.rank), *value.dims])), graph)


def _beyond_opencv_4(node: Node) -> str | None:
    values = [*node.variables, *node.outputs]
    is_open = not all(value.is_static for value in values)
    if is_open and (node.bodies or any(value.dtype != np.float32 for value in values)):
        return "OpenCV 4 cannot compute sizes at run time"
    if node.op != "Reshape" and any(value.shape is not None and value.rank < 2 for value in values):
        return "OpenCV 4 has no tensors with fewer than two axes"
    if node.op == "Expand" and node.variables and not is_open and node.output.size > _MOST_COPIES * node[0].size:
        return "OpenCV 4 takes minutes to load so many copies"
    return None
