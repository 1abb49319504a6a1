"""ONNX, for ONNX Runtime."""

from doctor.jobs.quantization import Recipe
from doctor.targets import Target
from doctor_fixers.engine.onnx_backend import DynamicOnnxBackend


class OrtBackend(DynamicOnnxBackend):
    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        if recipe.mode == "int16x8" and target.version < (1, 17):
            return "16-bit activations came in ONNX Runtime 1.17"
        return super().cannot_quantize(target, recipe)
