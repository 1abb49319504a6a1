"""One model for many trials: each entry of an extra input switches the rounding of some nodes on."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from doctor.jobs.quantization import measure_loss
from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Evaluator, Known
from doctor_fixers.onnx.build import Results, rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.shaping import item

# For trying every switch. Past this, neighbouring ones are tried together.
_SECONDS = 20.0
_MOST_SAMPLES = 4


class Switchboard:
    """`places` has each node's switch, and `switched(node, switch)` its result, rounded if the switch is 1."""

    def __init__(
        self,
        graph: Graph,
        places: Mapping[Node, int],
        switched: Callable[[Node, Value], Results],
        feeds: Sequence[Known],
        session: Session,
    ) -> None:
        self._count = 1 + max(places.values())
        self._switches = Value(np.float32, (self._count,), "model_doctor_switches")
        # A node that is given new inputs keeps its attributes.
        by_attributes = {id(node.attrs): place for node, place in places.items()}
        graph = rebuild(graph, lambda n: switched(n, item(self._switches, 0, by_attributes[id(n.attrs)])), only=places)
        self._run = Evaluator(session, replace(graph, inputs=[*graph.inputs, self._switches]))
        self._feeds, off = feeds[:1], np.zeros(self._count)
        self._outputs(off)
        start = session.clock()
        self._outputs(off)
        self._seconds = self._count * (session.clock() - start) + 1e-6
        self._feeds = feeds[: int(np.clip(_SECONDS / self._seconds, 1, _MOST_SAMPLES))]
        self._exact = self._outputs(off)

    def loss(self, is_on: np.ndarray) -> float:
        pairs = zip(self._outputs(is_on), self._exact, strict=True)
        return min(max(measure_loss(got, want).worst for got, want in pairs), 1.0)

    def effects(self) -> list[float]:
        """The loss with each switch on alone."""
        groups = np.arange(self._count) // math.ceil(self._seconds / _SECONDS)
        losses = [self.loss(groups == group) for group in range(groups[-1] + 1)]
        return [losses[group] for group in groups]

    def _outputs(self, is_on: np.ndarray) -> list[tuple[np.ndarray, ...]]:
        """For each output, its value on each sample."""
        results = (self._run({**feed, self._switches: is_on.astype(np.float32)}) for feed in self._feeds)
        return list(zip(*results, strict=True))
