"""ONNX Runtime, on the CPU."""

from pathlib import Path

from doctor.runtimes.base import NUMPY_1, NUMPY_2, WORKERS, Runtime
from doctor.targets import Target, Version


class OnnxRuntime(Runtime):
    name = "ort"
    title = "ONNX Runtime"
    backend = "doctor_fixers.backends.ort:OrtBackend"
    written_format = "onnx"
    worker = WORKERS / "run_ort.py"
    snippets = {"run.py": Path(__file__).parent / "run.py.jinja"}
    distributions = ("onnxruntime", "onnxruntime-gpu")
    releases = ("1.16", "1.32")
    signature = "(?i)onnxruntime"
    is_default = True
    times_nodes = True
    loads_operator_libraries = True

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("onnx",)

    def requirements(self, target: Target) -> list[str]:
        return [f"onnxruntime=={target.release}.*", NUMPY_1 if target.version < (1, 19) else NUMPY_2]
