"""Registers the built-in runtimes, as any pack would."""

from doctor.registry import add_runtime
from doctor.runtimes.litert import LiteRt
from doctor.runtimes.opencv import OpenCv
from doctor.runtimes.ort import OnnxRuntime
from doctor.runtimes.tensorflow import TensorFlow

for runtime in (OpenCv(), OnnxRuntime(), LiteRt(), TensorFlow()):
    add_runtime(runtime)
