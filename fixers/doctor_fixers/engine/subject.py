"""The least that a source must do to reach every target: run itself, and give our graph."""

import time
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence

from doctor.errors import Unrepairable
from doctor.hints import Shape
from doctor.ports import Arrays
from doctor.proof.candidate import Candidate
from doctor.proof.decisions import Watch
from doctor.proof.subject import Subject, Tensor
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.targets import Target
from doctor_fixers.engine import route
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.engine.decisions import DECIDING, varying_values, watch
from doctor_fixers.engine.fitting_sizes import shapes_that_fit
from doctor_fixers.engine.layers import check_layers
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.engine.search import Search
from doctor_fixers.onnx.graph import Graph


class DraftSubject(Subject):
    """Subclasses set `framework`, `inputs` and `outputs`, and give `evaluate` and `draft`."""

    @property
    @abstractmethod
    def draft(self) -> route.Draft: ...

    def untouched(self, trial: Trial) -> Candidate | None:
        return None

    def candidates(self, trial: Trial) -> Attempts:
        return route.candidates(trial, lambda pinned: self.draft)

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        graph = self.draft.graph
        varying = varying_values(graph)
        inner = [value for node in graph.nodes for value in node.outputs if value in varying]
        known = evaluate(self.session, graph, {value: feed[value.name] for value in graph.inputs}, inner)
        return [
            Tensor(v.name, v.node.origin, v.node.name, known[v], [read.name for read in v.node.variables])
            for v in inner
            if v.node and v in known
        ]

    def time(self, feed: Arrays, calls: int) -> list[float]:
        seconds = []
        for _ in range(calls):
            start = time.perf_counter()
            self.evaluate([feed])
            seconds.append(time.perf_counter() - start)
        return seconds

    def locate(self, trial: Trial) -> Culprit | None:
        try:
            return route.locate(trial, self.draft)
        except Unrepairable as error:
            return Culprit.of(error)

    def shapes_that_fit(self, refused: Mapping[str, Shape], given: Collection[str]) -> dict[str, Shape] | None:
        try:
            return shapes_that_fit(self.draft.graph, refused, given)
        except Unrepairable:
            return None

    def watch(self) -> Watch | None:
        try:
            return watch(self.draft.graph, self.session) if self.has_operator(DECIDING) else None
        except Unrepairable:
            return None

    def first_wrong_layer(self, target: Target, feed: Arrays, codes: Arrays) -> str | None:
        graph = self.draft.graph
        backend = backend_class(target)(target, self.session, graph.opsets.get("", 0))
        return check_layers(backend, graph, feed, codes, {}, Search(backend, probing=False).settle)

    def constant_outputs(self) -> set[str]:
        return constant_outputs(self.draft.graph)


def constant_outputs(graph: Graph) -> set[str]:
    varying = varying_values(graph)
    return {name for name, value in zip(graph.names, graph.outputs, strict=True) if value not in varying}
