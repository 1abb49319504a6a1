"""Registers the built-in runtimes, as any pack would."""

from doctor.registry import add_runtime
from doctor.runtimes.litert import LiteRt
from doctor.runtimes.litert_gpu import LiteRtGpu
from doctor.runtimes.micro import TFLiteMicro
from doctor.runtimes.opencv import OpenCv
from doctor.runtimes.ort import OnnxRuntime
from doctor.runtimes.ort_webgpu import OrtWebGpu
from doctor.runtimes.tensorflow import TensorFlow

for runtime in (OpenCv(), OnnxRuntime(), LiteRt(), LiteRtGpu(), TFLiteMicro(), OrtWebGpu(), TensorFlow()):
    add_runtime(runtime)
