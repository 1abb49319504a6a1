"""TFLite, for LiteRT's GPU accelerator."""

from dataclasses import replace

import numpy as np

from doctor.proof.candidate import Step
from doctor_fixers.backends.gpu.kernels import for_gpu
from doctor_fixers.backends.tflite.backend import TFLiteBackend
from doctor_fixers.onnx.graph import Graph, Value


class GpuBackend(TFLiteBackend):
    control_flow = "unroll"
    takes_open_sizes = False
    needs_fixed_sizes = True

    @property
    def writing_step(self) -> Step:
        return replace(super().writing_step, summary="wrote TFLite in the forms that the GPU accelerator takes")

    def fitted(self, graph: Graph) -> Graph:
        return for_gpu(graph)

    def fed_as(self, value: Value) -> Value:
        return Value(np.int32, value.shape, value.name) if value.dtype == np.int64 else super().fed_as(value)
