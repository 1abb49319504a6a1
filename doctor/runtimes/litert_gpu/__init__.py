"""LiteRT's GPU accelerator, on its WebGPU back end."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from doctor.runtimes.base import WORKERS
from doctor.runtimes.vulkan import GpuRuntime
from doctor.targets import Version

_HERE = Path(__file__).parent


class LiteRtGpu(GpuRuntime):
    name = "litert-gpu"
    title = "LiteRT GPU"
    backend = "doctor_fixers.backends.gpu.backend:GpuBackend"
    written_format = "tflite"
    worker = WORKERS / "run_litert_gpu.py"
    snippets = {"run.py": _HERE / "run.py.jinja", "Run.kt": _HERE / "Run.kt.jinja"}
    distributions = ("ai-edge-litert",)
    releases = ("2.5",)
    changes_output_types = True
    needs_fixed_sizes = True
    prefers_float16 = True
    signature = r"GPU delegate|TfLiteGpuDelegate|operations will run on the GPU|ops are not accelerated"

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("tflite",)

    def measure(self, call: Callable[..., Any], model: Path) -> dict[str, Any]:
        return {"precision": "float32", "buffers": call("buffers", model=str(model))}

    def notes(self, manifest: Mapping[str, Any]) -> dict[str, str]:
        phones = "phones use OpenCL or Metal, and this ran WebGPU: the model's operators are proved, their kernels not"
        return super().notes(manifest) | {"not run": phones}
