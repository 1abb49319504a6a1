"""LiteRT, and TensorFlow Lite before it. `tflite@X` counts in TensorFlow's versions, and `litert@X` in LiteRT's own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from doctor.runtimes.base import NUMPY_1, NUMPY_2, WORKERS, Runtime
from doctor.targets import Target, Version

# The last release whose Python interpreter runs Select TensorFlow (Flex) operators.
FLEX_TARGET = "tflite@2.18"


class LiteRt(Runtime):
    name = "litert"
    title = "LiteRT"
    backend = "doctor_fixers.backends.tflite.backend:TFLiteBackend"
    written_format = "tflite"
    worker = WORKERS / "run_litert.py"
    snippets = {"run.py": Path(__file__).parent / "run.py.jinja"}
    distributions = ("ai-edge-litert",)
    releases = ("2.4",)
    signature = r"Node number \d|TensorFlowLite|tensorflow/lite/kernels"
    is_default = True
    times_nodes = True

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("tflite",)

    def series(self) -> Mapping[str, Sequence[str]]:
        return {self.name: self.releases, "tflite": ("2.14",)}

    def title_of(self, series: str) -> str:
        return "TensorFlow Lite" if series == "tflite" else self.title

    def requirements(self, target: Target) -> list[str]:
        if target.series != "tflite":
            return super().requirements(target)
        # 2.14 is the last release with a wheel of the interpreter alone.
        package = "tflite-runtime" if target.version < (2, 15) else "tensorflow-cpu"
        return [f"{package}=={target.release}.*", NUMPY_1 if target.version < (2, 18) else NUMPY_2]
