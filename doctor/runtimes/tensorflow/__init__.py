"""TensorFlow: the reference for its own formats, and what `convert --to pb` is verified in. Users do not name it."""

import platform
import sys
from pathlib import Path

from doctor.runtimes.base import NUMPY_2, WORKERS, Runtime, distribution_version
from doctor.targets import Target, Version, parse_version

_COMPANIONS = ("tf2onnx", "tf-keras", "tensorflow-model-optimization", "setuptools")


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
        return [
            f"{package}=={target.release}.*",
            "keras==3.16.*",
            "tf2onnx==1.18.*",
            "onnx==1.24.*",
            # tensorflow-model-optimization imports distutils.
            "setuptools",
            NUMPY_2,
        ]

    def bare_requirements(self, target: Target) -> list[str]:
        """The first asks for a second TensorFlow, and the other for SciPy, which its Keras layers do not need."""
        return [f"tf-keras=={target.release}.*", "tensorflow-model-optimization==0.8.*"]

    def installed_version(self) -> str | None:
        """A user's own TensorFlow will do only if it is recent, and has what the worker imports beside it."""
        version = super().installed_version()
        is_recent = version and parse_version(version) >= parse_version(self.releases[0])
        return version if is_recent and all(map(distribution_version, _COMPANIONS)) else None
