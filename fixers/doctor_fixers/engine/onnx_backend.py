"""The backend of any runtime that reads ONNX. The search itself uses it, for the values that nodes should give."""

from pathlib import Path

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.jobs.quantization import Recipe
from doctor.proof.candidate import Step
from doctor.proof.goal import Goal
from doctor.runtimes.session import Session
from doctor.targets import Target
from doctor_fixers.engine.backend import Backend, ControlFlow
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import DETECTION_LAYER, NEWEST, Graph, Node, Value
from doctor_fixers.onnx.packing import Packed, unpacked_in_onnx, with_packed_weights

# Lowerings are written in the operators that exist from this opset on.
_LEAST_OPSET = 13
_OLDEST_OPSET = 8


class OnnxBackend(Backend):
    has_detection_layer = False

    def __init__(self, target: Target, session: Session, source_opset: int = 0, goal: Goal | None = None) -> None:
        super().__init__(target, session, source_opset, goal)
        if self.goal.opset and not self.goal.is_least_opset:
            self.opset = self.goal.opset
        else:
            self.opset = self.choose_opset(min(max(source_opset, self.goal.opset or 0, _LEAST_OPSET), NEWEST))

    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        if recipe.sparse:
            return "only TFLite stores sparse weights"
        return "only TFLiteConverter reads a quantisation-aware graph's ranges" if recipe.input_stats else None

    @property
    def writing_step(self) -> Step:
        return Step("write-onnx", f"wrote ONNX at opset {self.opset}, with constants folded")

    def objection(self, node: Node) -> str | None:
        if node.op == DETECTION_LAYER and not self.has_detection_layer:
            return "only OpenCV has this layer"
        return save.objection(node, self.opset)

    def write(self, graph: Graph, folder: Path) -> str:
        save.save(graph, folder / "model.onnx", self.opset, self.goal)
        return "model.onnx"

    def write_packed(self, graph: Graph, folder: Path) -> bool:
        packed = with_packed_weights(graph, self.unpacked)
        return bool(packed and self.write(packed, folder))

    def unpacked(self, form: Packed) -> Value:
        return unpacked_in_onnx(form)

    def choose_opset(self, wanted: int) -> int:
        """The newest one up to `wanted` at which the runtime loads a trivial model."""
        source = Value(np.float32, (1,), "x")
        for self.opset in range(wanted, _OLDEST_OPSET - 1, -1):
            try:
                self.candidate(Graph([source], [op.Exp(source)]), []).run(self.worker, [])
                return self.opset
            except RuntimeFailure:
                continue
        return wanted


class DynamicOnnxBackend(OnnxBackend):
    """For a runtime that takes all of ONNX's control flow and sizes, as ONNX Runtime does."""

    control_flow: ControlFlow = "keep"
    is_fully_dynamic = True
