"""TensorFlow: the reference for its own formats, and what `convert --to pb` is verified in. Users do not name it."""

import platform
import sys
from pathlib import Path

from doctor.runtimes.base import NUMPY_2, WORKERS, Runtime
from doctor.targets import Target, Version


class TensorFlow(Runtime):
    name = "tensorflow"
    title = "TensorFlow"
    written_format = "graphdef"
    worker = WORKERS / "run_tensorflow.py"
    snippets = {"run.py": Path(__file__).parent / "run.py.jinja"}
    distributions = ("tensorflow-cpu", "tensorflow")
    releases = ("2.22",)
    is_public = False

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("graphdef",)

    def requirements(self, target: Target) -> list[str]:
        has_cpu_wheel = sys.platform != "darwin" and platform.machine() in ("x86_64", "AMD64")
        package = "tensorflow-cpu" if has_cpu_wheel else "tensorflow"
        return [f"{package}=={target.release}.*", "tf2onnx==1.17.*", NUMPY_2]
