"""What a source hands the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from doctor.ports import Arrays, State
from doctor.proof.candidate import Step
from doctor_fixers.onnx.graph import Graph


@dataclass(frozen=True)
class Draft:
    """A source as a graph that ONNX Runtime can run. Its inputs and outputs have the source's names."""

    graph: Graph
    steps: tuple[Step, ...] = ()
    states: tuple[State, ...] = ()
    pinned: bool = False
    channels_last: bool = False
    # Inputs of which one value is built in.
    settings: Arrays = field(default_factory=dict)
    # The batch size that the graph has been fixed at, only to be opened again: see traced_batch.py.
    traced_batch: int | None = None
    run_options: Mapping[str, Any] = field(default_factory=dict)

    def then(self, graph: Graph, *steps: Step, **changes: Any) -> Draft:
        return replace(self, graph=graph, steps=(*self.steps, *steps), **changes)
