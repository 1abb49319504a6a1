"""TFLite, for LiteRT's GPU accelerator."""

import math
from dataclasses import replace

from doctor.proof.candidate import Step
from doctor_fixers.backends.gpu.kernels import MOST_AXES, for_gpu
from doctor_fixers.backends.tflite.fixed import FixedBackend
from doctor_fixers.onnx.graph import Graph, Value
from doctor_fixers.onnx.shaping import as_computed, reshape


class GpuBackend(FixedBackend):
    control_flow = "unroll"
    most_rank = MOST_AXES

    @property
    def writing_step(self) -> Step:
        return replace(super().writing_step, summary="wrote TFLite in the forms that the GPU accelerator takes")

    def fitted(self, graph: Graph) -> Graph:
        return for_gpu(graph)

    def fed_as(self, value: Value) -> Value:
        value = super().fed_as(value)
        return Value(value.dtype, _merged(value), value.name) if _has_too_many_axes(value) else value

    def fetched_as(self, value: Value, graph: Graph) -> Value:
        return as_computed(reshape(value, _merged(value)) if _has_too_many_axes(value) else value, graph)


def _has_too_many_axes(value: Value) -> bool:
    return value.is_static and value.rank > MOST_AXES


def _merged(value: Value) -> tuple[int, ...]:
    return 1, math.prod(value.dims[:-2]), *value.dims[-2:]
