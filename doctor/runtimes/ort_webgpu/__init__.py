"""ONNX Runtime's WebGPU provider, which onnxruntime-web uses in a browser."""

from pathlib import Path

from doctor.runtimes.base import NUMPY_2, WORKERS, distribution_version
from doctor.runtimes.vulkan import GpuRuntime
from doctor.targets import Target, Version

_HERE = Path(__file__).parent
_PROVIDER = "onnxruntime-ep-webgpu"


class OrtWebGpu(GpuRuntime):
    name = "ort-webgpu"
    title = "ONNX Runtime WebGPU"
    backend = "doctor_fixers.backends.ort:WebGpuBackend"
    written_format = "onnx"
    worker = WORKERS / "run_ort_webgpu.py"
    snippets = {"run.py": _HERE / "run.py.jinja", "run.mjs": _HERE / "run.mjs.jinja"}
    distributions = ("onnxruntime",)
    releases = ("1.32",)
    signature = r"WebGpuExecutionProvider|JsExecutionProvider|\[WebGPU\]"

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("onnx",)

    def installed_version(self) -> str | None:
        return distribution_version(_PROVIDER) and super().installed_version()

    def requirements(self, target: Target) -> list[str]:
        return [f"onnxruntime=={target.release}.*", f"{_PROVIDER}==0.5.*", NUMPY_2]
