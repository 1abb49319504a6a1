"""One operator of a TFLite file, as the function that reads it sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import listed
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Decline, Value
from doctor_fixers.onnx.shaping import cast
from doctor_fixers.sources.tflite.reader.scales import Scale, scale_of

if TYPE_CHECKING:
    from doctor_fixers.sources.tflite.reader.walk import Scope

Reading = Callable[["Operation"], Any]
readings: dict[str, Reading] = {}
# Operators that do to a complex tensor what they do to each of its parts.
linear: set[str] = set()

_KIND = schema.ActivationFunctionType
_BOUNDS = {_KIND.NONE: (-np.inf, np.inf), _KIND.RELU: (0, np.inf), _KIND.RELU_N1_TO_1: (-1, 1), _KIND.RELU6: (0, 6)}


def reads(*names: str, is_linear: bool = False) -> Callable[[Reading], Reading]:
    """Register a function that gives these operators' results, or raises Decline.

    It sees real numbers only. The walk rounds its results to their tensors' scales, or casts them to their types.
    """

    def register(function: Reading) -> Reading:
        readings.update(dict.fromkeys(names, function))
        linear.update(names if is_linear else ())
        return function

    return register


@dataclass(frozen=True)
class Complex:
    """No target computes on complex tensors, so each is a pair of real ones."""

    real: Value
    imaginary: Value


@dataclass
class Operation:
    """`operation[n]` is operand n. `replaced` has operands, by position, that stand in for the file's."""

    name: str
    raw: Any
    scope: Scope
    replaced: dict[int, Value] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> list[int]:
        return listed(self.raw.inputs)

    @property
    def options(self) -> Any:
        return self.raw.builtinOptions or self.raw.builtinOptions2

    def option(self, name: str, default: Any = 0) -> Any:
        """A file may leave out the whole table of options, and then each is zero."""
        return getattr(self.options, name, default)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] >= 0

    def content(self, position: int) -> Any:
        """An operand that may be other than a tensor: complex, a list or a handle."""
        if not self.has(position):
            raise Decline(f"input {position} is missing")
        return self.replaced.get(position) or self.scope.real(self.inputs[position])

    def __getitem__(self, position: int) -> Value:
        if not isinstance(value := self.content(position), Value):
            raise Decline(f"input {position} is not a tensor of real numbers")
        return value

    def get(self, position: int) -> Value | None:
        return self[position] if self.has(position) else None

    @property
    def operands(self) -> list[Value]:
        return [self[position] for position in range(len(self.inputs))]

    def index(self, position: int) -> Value:
        """An operand in the type that ONNX wants for sizes and positions."""
        return cast(self[position], np.int64)

    def axis(self, position: int) -> int:
        return self[position].ints[0]

    def tensor(self, position: int) -> Any:
        return self.scope.tensors[self.inputs[position]]

    def scale(self, position: int) -> Scale | None:
        return scale_of(self.tensor(position))

    def stored(self, position: int) -> Value:
        """An operand as the file has it: a quantised one is its codes."""
        return self.scope.stored(self.inputs[position])

    @property
    def results(self) -> Sequence[Any]:
        return [self.scope.tensors[index] for index in listed(self.raw.outputs)]

    def activated(self, value: Value) -> Value:
        kind = self.option("fusedActivationFunction")
        if kind == _KIND.NONE:
            return value
        if kind == _KIND.TANH:
            return op.Tanh(value)
        if kind not in _BOUNDS:
            raise Decline(f"its activation has the unknown number {kind}")
        return op.Relu(value) if kind == _KIND.RELU else op.Clip(value, *_BOUNDS[kind])

    def finished(self, value: Value) -> Value:
        """The result, with its activation. Runtimes fuse an integer layer only if the rounding comes right after it."""
        scale, bounds = scale_of(self.results[0]), _BOUNDS.get(self.option("fusedActivationFunction"))
        if not scale or not bounds or scale.step.ndim:
            return self.activated(value)
        return value if scale.covers(*bounds) else self.activated(scale.rounded(value))
