"""How a graph reaches one target: the edges that it can feed, the nodes that can be written, and the file."""

import pkgutil
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Literal

from doctor.jobs.quantization import Recipe
from doctor.ports import Binding
from doctor.proof.candidate import Candidate, Step
from doctor.proof.goal import Goal
from doctor.runtimes.session import Session
from doctor.targets import Target
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import inline
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.shaping import exact_cast, reshape
from doctor_fixers.onnx.types import in_float32

ControlFlow = Literal["keep", "unroll-first", "unroll"]


class Backend(ABC):
    """The search and the sources ask these abilities, and never which runtime it is."""

    # The layout that the runtime's users have pictures in, if they have one.
    picture_layout: Literal["NCHW", "NHWC"] | None = None
    # What to try first for an If, Loop or Scan that fails: repair its bodies, or unroll it; or only unroll it.
    control_flow: ControlFlow = "unroll"
    # Whether it is worth repairing nodes while the inputs' sizes are open.
    takes_open_sizes = True
    # Whether a model that was lowered at one batch size may take another.
    takes_other_batches = True
    # Whether a layer can compute in float from weights that are stored in 8 bits, at no cost in memory.
    unpacks_weights = True
    # Whether every kernel works out its shapes on each call, so that sizes may depend on the data at no cost.
    is_fully_dynamic = False
    has_only_float32 = False
    least_rank = 0
    most_rank = 64
    # How often a node is run to trust it.
    calls_per_probe = 1

    def __init__(self, target: Target, session: Session, source_opset: int = 0, goal: Goal | None = None) -> None:
        self.target = target
        self.session = session
        self.goal = goal or Goal()
        self.worker = session.runtime(target)

    @classmethod
    def cannot_quantize(cls, target: Target, recipe: Recipe) -> str | None:
        """Why the runtime cannot have this mode, whatever the model."""
        return None

    @property
    @abstractmethod
    def writing_step(self) -> Step:
        """What the user is told about the file."""

    @abstractmethod
    def objection(self, node: Node) -> str | None:
        """Why this node cannot be written for the target, without asking the runtime."""

    @abstractmethod
    def write(self, graph: Graph, folder: Path) -> str:
        """Write the model, and give its file name."""

    def write_packed(self, graph: Graph, folder: Path) -> bool:
        """Write it with its weights in the fewest bits that hold them, if that saves much (see onnx/packing.py)."""
        return False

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

    def packed(self, graph: Graph, candidate: Candidate) -> Candidate | None:
        """The candidate that was written for this graph, in a smaller file."""
        folder, used = self.session.folder(), [value for value in graph.inputs if value in graph.users]
        is_wanted = self.unpacks_weights and not self.goal.is_for_quantizer
        is_written = is_wanted and self.write_packed(replace(graph, inputs=used), folder)
        step = Step("pack-weights", "stored the weights in 8 or 16 bits, which hold them exactly")
        return replace(candidate, folder=folder, steps=(*candidate.steps, step)) if is_written else None


def backend_class(target: Target) -> type[Backend]:
    kind: type[Backend] = pkgutil.resolve_name(target.home.backend)
    return kind
