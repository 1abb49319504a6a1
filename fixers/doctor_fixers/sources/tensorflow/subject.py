"""A frozen graph, text graph, checkpoint or SavedModel: TensorFlow with its optimisers off is the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.graphdef.graph import GraphIndex, const_array, data_inputs, node_of, tensor
from doctor.formats.tensorflow import TensorFlowSource
from doctor.hints import Hints
from doctor.ports import Arrays, Port
from doctor.proof.candidate import Candidate, copy_files
from doctor.proof.decisions import Watch
from doctor.proof.subject import Subject, Tensor
from doctor.proof.trial import Attempts, Trial
from doctor.runtimes.session import Session
from doctor_fixers.sources.tensorflow.decisions import watch
from doctor_fixers.sources.tensorflow.detection.crops import KEEP_CROPS_INSIDE, UNSTEADY
from doctor_fixers.sources.tensorflow.frozen.edit import pruned
from doctor_fixers.sources.tensorflow.frozen.input_sizes import with_solved_sizes
from doctor_fixers.sources.tensorflow.frozen.interface import Network, cut
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen, prepare, unregistered
from doctor_fixers.sources.tensorflow.frozen.tables import fill_tables, read_tables
from doctor_fixers.sources.tensorflow.frozen.variables import read_variables
from doctor_fixers.sources.tensorflow.opencv_route import CONTROL_FLOW, bound_for_opencv
from doctor_fixers.sources.tensorflow.routes import Routes, time_frozen
from doctor_fixers.sources.tensorflow.texts import Texts, after_lookups


class TensorFlowSubject(Subject):
    framework = "TensorFlow"
    source: TensorFlowSource

    def __init__(self, source: TensorFlowSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self._worker = session.worker("tensorflow")
        self._view = source.view(hints)
        self.guesses = [guess for guess in (source.signature_guess, self._view.output_guess) if guess]
        self.inputs = list(map(self._described, self._view.input_ports))
        self.outputs = self._view.output_ports
        for port in (*self.inputs, *self.outputs):
            if port.dtype in ("resource", "variant"):
                raise Unrepairable(f"`{port.name}` is a {port.dtype} handle, which cannot be fed or fetched")
        self._cut, steps = cut(self._view, self.inputs)
        tables = read_tables(self._view.graph, self._cut, source.path, source.checkpoint, self._worker)
        self._cut = fill_tables(self._cut, tables)
        self._variables = read_variables(self._view.graph, self._cut, source.checkpoint, self._worker)
        frozen = prepare(self._cut, self._variables, self._worker)
        self.frozen: Frozen = replace(frozen, steps=(*steps, *frozen.steps))
        self.inputs = [with_solved_sizes(frozen.network, port) for port in self.inputs]
        self.states = list(frozen.states)
        self._routes = Routes(self, self.frozen)
        self._texts = Texts(self.frozen, self.inputs)
        self._opened_at = self._steadied_at = 0

    def input_named(self, name: str) -> Port | None:
        keys = {other: key for key, other in self._view.inputs.items()}
        return super().input_named(name) or super().input_named(keys.get(tensor(name), ""))

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        network = self._reference
        if self._opened_at != self._worker.starts:
            self._open(network)
        return self._evaluate(network, feeds)

    def steadied(self, feed: Arrays) -> tuple[Arrays, str] | None:
        frozen = self._routes.convertible
        if frozen.states or all(step.fixer != KEEP_CROPS_INSIDE for step in frozen.steps):
            return None
        if self._steadied_at != self._worker.starts:
            self._worker.call(
                "open_graph", key="steadied", graph=frozen.network.proto.SerializeToString(), variables={}
            )
            self._steadied_at = self._worker.starts
        return self._evaluate(frozen.network, [feed], "steadied")[0], UNSTEADY

    def untouched(self, trial: Trial) -> Candidate | None:
        if self.hints.pins or any(port.dtype == "str" for port in self.inputs):
            return None
        files = {"model.pb": self.source.path} | ({"graph.pbtxt": Path(self.hints.config)} if self.hints.config else {})
        given = Candidate(
            copy_files(self.session, files), "model.pb", (), (), "graph.pbtxt" if self.hints.config else None
        )
        return bound_for_opencv(given, Network(self.source.graph, self._view.inputs, self._view.outputs), trial)

    def candidates(self, trial: Trial) -> Attempts:
        return self._routes.candidates(trial)

    def companions(self, trial: Trial) -> tuple[dict[str, Any], Mapping[str, Path]]:
        detector = self._routes.detector
        return (
            detector.text_graph.companion(trial)
            if detector and detector.sites and trial.target.is_float_only
            else ({}, {})
        )

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        network = self.frozen.network
        inside: set[str] = set()
        for node in network.proto.node:
            if (
                node.op in CONTROL_FLOW
                or (node.op not in ("Exit", "Merge") and inside.intersection(map(node_of, node.input)))
                or (node.op == "Merge" and any(name in inside for name in map(node_of, node.input)))
            ):
                inside.add(node.name)
        graph, varying = GraphIndex(network.proto), self._varying(network)
        nodes = [
            n
            for n in network.proto.node
            if n.name in varying
            and n.name not in inside
            and n.input
            and graph.dtype(n.name) == "float32"
            and "Tensor" not in n.op
        ]
        zeros = {state.name: np.zeros(state.shape, state.dtype) for state in self.states}
        self._worker.call("open_graph", key="inner", graph=network.proto.SerializeToString(), variables={})
        fed = {network.inputs[name]: array for name, array in (feed | zeros).items()}
        [values] = self._worker.call(
            "evaluate", key="inner", feeds=[fed], outputs=[tensor(node.name) for node in nodes]
        )
        return [
            Tensor(tensor(node.name), node.name, node.op, value, data_inputs(node))
            for node, value in zip(nodes, values, strict=True)
        ]

    def watch(self) -> Watch | None:
        return watch(self.frozen, self._worker)

    def provoked(self, feed: Arrays) -> Arrays:
        return self._texts.fill(feed)

    def substitute(self) -> Subject | None:
        return after_lookups(self, self.frozen)

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return time_frozen(self.frozen, feed, calls, self.session)

    def constant_outputs(self) -> set[str]:
        varying = self._varying(self.frozen.network)
        return {key for key, name in self.frozen.network.outputs.items() if node_of(name) not in varying}

    @staticmethod
    def _varying(network: Network) -> set[str]:
        readers, varying = GraphIndex(network.proto).readers, set[str]()
        pending = list(map(node_of, network.inputs.values()))
        while pending:
            if (name := pending.pop()) not in varying:
                varying.add(name)
                pending += [node.name for node in readers.get(name, ()) if node.op not in ("Shape", "Size")]
        return varying

    def _described(self, port: Port) -> Port:
        """Where the graph is cut at an inner tensor, TensorFlow can often infer what the file does not say."""
        graph, name = self._view.graph, self._view.inputs[port.name]
        if port.shape is None and graph.nodes[node_of(name)].op != "Placeholder":
            try:
                [[dtype, shape]] = self._worker.call(
                    "describe", graph=pruned(graph.proto, [name]).SerializeToString(), tensors=[name]
                )
                port = Port(port.name, dtype, None if shape is None or self.hints.data else tuple(shape))
            except RuntimeFailure:
                pass
        for reader in graph.readers.get(node_of(name), ()):
            if reader.op in ("Gather", "GatherV2") and data_inputs(reader)[1] == name:
                table = const_array(graph.upstream(reader.input[:1], control=False)[0])
                port = replace(port, bound=len(table)) if table is not None and table.ndim > 1 else port
        return port

    @cached_property
    def _reference(self) -> Network:
        """The user's graph as it is if TensorFlow takes it, and it is in inference mode. Otherwise the frozen one."""
        view = self._view
        is_training = any(view.branches.scalars.get(dropout.factor) != 1 for dropout in view.dropouts)
        repairs = {step.fixer for step in self.frozen.steps}
        is_training |= bool(repairs & {"use-moving-statistics", "run-channels-last", "replace-cudnn"})
        is_training |= "remove-dropout" in repairs and not view.dropouts
        if not is_training:
            try:
                self._open(self._cut)
                return self._cut
            except RuntimeFailure:
                pass
        if error := unregistered(self.frozen.network):
            raise error
        self.reference_repairs = list(self.frozen.steps)
        return self.frozen.network

    def _open(self, network: Network) -> None:
        names = GraphIndex(network.proto).nodes
        variables = {name: value for name, value in self._variables.items() if network is self._cut and name in names}
        self._worker.call("open_graph", key="reference", graph=network.proto.SerializeToString(), variables=variables)
        self._opened_at = self._worker.starts

    def _evaluate(self, network: Network, feeds: list[Arrays], key: str = "reference") -> list[Arrays]:
        def run(batch: list[Arrays]) -> list[Arrays]:
            fed = [{network.inputs[name]: array for name, array in feed.items()} for feed in batch]
            results = self._worker.call("evaluate", key=key, feeds=fed, outputs=list(network.outputs.values()))
            return [dict(zip(network.outputs, values, strict=True)) for values in results]

        if network is self._cut or not self.states:
            return run(feeds)
        carried, results = {state.name: np.zeros(state.shape, state.dtype) for state in self.states}, []
        for feed in feeds:
            results += run([feed | carried])
            carried = {state.name: results[-1].pop(state.next) for state in self.states}
        return results
