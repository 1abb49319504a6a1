"""What a model remembers between calls: recurrent layers' variable tensors, and resource variables."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from doctor.ports import State
from doctor_fixers.onnx.graph import Decline, Value, constant
from doctor_fixers.onnx.save import Names


@dataclass(frozen=True)
class Handle:
    """What VAR_HANDLE and HASHTABLE give."""

    name: str
    container: str = ""


class Variables:
    """A state starts as zeros, so it holds how far its variable is from the initial value."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.current: dict[Hashable, Value] = {}
        self.tables: dict[Handle, tuple[np.ndarray, np.ndarray]] = {}
        self._fed: dict[Hashable, tuple[Value, Value]] = {}
        self._names = Names(taken)

    def open(self, key: Hashable, name: str, initial: np.ndarray) -> Value:
        """The variable's value now. The first call makes it an input."""
        if key not in self.current:
            fed = Value(initial.dtype, initial.shape, self._names.fresh(name))
            self._fed[key] = fed, constant(initial)
            self.current[key] = fed + initial if initial.any() else fed
        return self.current[key]

    def states(self) -> list[tuple[State, Value, Value]]:
        """Each state, with its input and its output."""
        states = []
        for key, (fed, initial) in self._fed.items():
            after = self.current[key]
            if after.is_static and after.shape != fed.shape:
                raise Decline(f"the variable `{fed.name}` changes its shape")
            state = State(fed.name, tuple(fed.dims), fed.dtype.name, self._names.fresh(f"{fed.name}_next"))
            states.append((state, fed, after - initial if initial.array.any() else after))
        return states
