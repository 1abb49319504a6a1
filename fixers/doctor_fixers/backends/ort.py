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


class WebGpuBackend(OrtBackend):
    # The provider runs a loop or a branch on the CPU, and only its bodies on the GPU.
    control_flow = "unroll"
    is_fully_dynamic = False

    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        if recipe.mode in ("int8", "int16x8"):
            return "it leaves integer layers to the CPU; --mode float16 stays on the GPU"
        return super().cannot_quantize(target, recipe)
