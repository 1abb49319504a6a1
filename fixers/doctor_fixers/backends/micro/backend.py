"""TFLite, for TFLite Micro."""

from dataclasses import replace

from doctor.jobs.quantization import Recipe
from doctor.proof.candidate import Step
from doctor.targets import Target
from doctor_fixers.backends.micro.kernels import for_micro
from doctor_fixers.backends.tflite.fixed import FixedBackend
from doctor_fixers.onnx.graph import Graph

_FLOAT_KERNELS = "its float kernels take only float32 weights; --mode int8 makes both the file and the arena smaller"


class MicroBackend(FixedBackend):
    # They would be unpacked into the arena on every call, and RAM is scarcer than flash.
    unpacks_weights = False

    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        if recipe.sparse:
            return "it has no kernel that unpacks sparse weights"
        return _FLOAT_KERNELS if recipe.mode in ("float16", "dynamic") else None

    @property
    def writing_step(self) -> Step:
        return replace(super().writing_step, summary="wrote TFLite with only the kernels and types of TFLite Micro")

    def fitted(self, graph: Graph) -> Graph:
        return for_micro(graph)
