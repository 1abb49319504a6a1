"""How a graph reaches one target: the edges that it can feed, the nodes that can be written, and the file."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.ports import Binding
from doctor.proof.candidate import Candidate
from doctor.proof.goal import Goal
from doctor.runtimes.session import Session
from doctor.targets import Target
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import inline, op
from doctor_fixers.onnx.graph import DETECTION_LAYER, NEWEST, Graph, Node, Value
from doctor_fixers.onnx.shaping import as_float, exact_cast, part, reshape
from doctor_fixers.onnx.types import in_float32

# Lowerings are written in the operators that exist from this opset on.
_LEAST_OPSET = 13
_MOST_COPIES = 1024


class Backend(ABC):
    has_only_float32 = False

    def __init__(self, target: Target, session: Session) -> None:
        self.target = target
        self.session = session
        self.worker = session.runtime(target)

    @abstractmethod
    def objection(self, node: Node) -> str | None:
        """Why this node cannot be written for the target, without asking the runtime."""

    @abstractmethod
    def write(self, graph: Graph, folder: Path) -> str:
        """Write the model, and give its file name."""

    def fed_as(self, value: Value) -> Value:
        """The nearest input that the runtime can be fed."""
        return value

    def fetched_as(self, value: Value, graph: Graph) -> Value:
        return value

    def adapt(self, graph: Graph) -> tuple[Graph, list[Binding]]:
        """The graph with edges that suit the runtime, and how to feed it."""
        inputs = list(map(self.fed_as, graph.inputs))
        arguments, bindings = [], []
        for source, fed in zip(graph.inputs, inputs, strict=True):
            reshaped = fed.shape != source.shape
            typed = (
                fed
                if fed.dtype == source.dtype or (self.has_only_float32 and source.is_float)
                else exact_cast(fed, source.dtype)
            )
            arguments.append(reshape(typed, source.dims) if reshaped else typed)
            dtype = None if fed.dtype is None or fed.dtype.kind == "O" else fed.dtype.name
            bindings.append(Binding(source.name, fed.name, reshape=tuple(fed.dims) if reshaped else None, dtype=dtype))
        adapted = replace(
            graph, inputs=inputs, outputs=inline(graph, arguments, in_float32 if self.has_only_float32 else None)
        )
        return self.with_fetched_outputs(adapted), bindings

    def with_fetched_outputs(self, graph: Graph) -> Graph:
        return replace(graph, outputs=[self.fetched_as(value, graph) for value in graph.outputs])

    def candidate(self, graph: Graph, inputs: list[Binding]) -> Candidate:
        """Write an adapted graph. Inputs that it does not read are left out."""
        used = [value for value in graph.inputs if value in graph.users]
        names = {value.name for value in used}
        folder = self.session.folder()
        return Candidate(
            folder,
            self.write(replace(graph, inputs=used), folder),
            tuple(port if port.name in names else Binding(port.source, None) for port in inputs),
            tuple(Binding(name, name) for name in save.output_names(graph)),
        )


class OnnxBackend(Backend):
    def __init__(self, target: Target, session: Session, source_opset: int, goal: Goal | None = None) -> None:
        super().__init__(target, session)
        self._goal = goal or Goal()
        if self._goal.opset and not self._goal.is_least_opset:
            self.opset = self._goal.opset
        else:
            self.opset = self._choose_opset(min(max(source_opset, self._goal.opset or 0, _LEAST_OPSET), NEWEST))

    def objection(self, node: Node) -> str | None:
        if node.op == DETECTION_LAYER and self.target.runtime != "opencv":
            return "only OpenCV has this layer"
        return save.objection(node, self.opset)

    def write(self, graph: Graph, folder: Path) -> str:
        save.save(graph, folder / "model.onnx", self.opset, self._goal)
        return "model.onnx"

    def _choose_opset(self, wanted: int) -> int:
        if self.target.runtime == "opencv":
            # OpenCV ignores the stamp, but older releases know only the forms with attributes.
            return 9 if self.target.version < (4, 3) else 11 if self.target.version < (4, 8) else wanted
        source = Value(np.float32, (1,), "x")
        for self.opset in range(wanted, 7, -1):
            try:
                self.candidate(Graph([source], [op.Exp(source)]), []).run(self.worker, [])
                return self.opset
            except RuntimeFailure:
                continue
        return wanted


class OpenCvBackend(OnnxBackend):
    """OpenCV 4 computes in float32, and turns a vector into a column at run time but not when it loads the model."""

    @property
    def has_only_float32(self) -> bool:  # type: ignore[override]
        return self.target.is_float_only

    def objection(self, node: Node) -> str | None:
        if self.target.is_float_only:
            values = [*node.variables, *node.outputs]
            if not all(value.is_static for value in values) and (
                node.bodies or any(value.dtype != np.float32 for value in values)
            ):
                return "OpenCV 4 cannot compute sizes at run time"
            if node.op != "Reshape" and any(value.shape is not None and value.rank < 2 for value in values):
                return "OpenCV 4 has no tensors with fewer than two axes"
            if (
                node.op == "Expand"
                and node.output.is_static
                and node.output.size > _MOST_COPIES * node[0].size
                and node.variables
            ):
                return "OpenCV 4 takes minutes to load so many copies"
        return super().objection(node)

    def fed_as(self, value: Value) -> Value:
        dtype, shape = value.dtype, value.shape
        if self.target.is_float_only or dtype in (np.float16, np.float64):
            dtype = np.dtype(np.float32)
        if self.target.is_float_only and value.is_static:
            # Before 4.5.4, Python has no way to pass three axes that are not taken for a picture.
            least = 4 if value.rank == 3 and self.target.version < (4, 5, 4) else 2
            shape = (*[1] * (least - value.rank), *value.dims)
        return value if (dtype, shape) == (value.dtype, value.shape) else Value(dtype, shape, value.name)

    def fetched_as(self, value: Value, graph: Graph) -> Value:
        if (
            not self.target.is_float_only
            or not value.is_static
            or value.dtype is None
            or value.dtype.kind == "O"
            or not value.size
        ):
            return value
        value = as_float(reshape(value, [*[1] * (2 - value.rank), *value.dims]))
        anchor = next((source for source in graph.inputs if source.is_static), None)
        if value.const is not None and anchor:
            # OpenCV 4 can only return what a layer computes from an input.
            return op.Sign(part(reshape(anchor, [1, anchor.size]), 1, 0, 1)) * 0 + value
        return value
