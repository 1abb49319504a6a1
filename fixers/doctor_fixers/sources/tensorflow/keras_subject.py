"""A Keras file: the model called in inference mode is the reference, and its trace takes TensorFlow's routes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from doctor.errors import RuntimeFailure, Unrepairable, unknown_name
from doctor.formats.graphdef.graph import GraphIndex, node_of
from doctor.formats.keras import KerasSource
from doctor.formats.tensorflow_protos import GraphDef
from doctor.hints import Hints
from doctor.ports import Arrays, Port
from doctor.proof.candidate import Candidate, Step, copy_files
from doctor.proof.data import by_input
from doctor.proof.subject import Subject, Tensor, pinned_array
from doctor.proof.trial import Attempts, Trial
from doctor.runtimes.session import Session
from doctor_fixers.sources.tensorflow.frozen.edit import become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen, prepare
from doctor_fixers.sources.tensorflow.routes import Routes, time_frozen

_NEEDS_CODE = "export it as a SavedModel or to ONNX from the program that defines it"


class KerasSubject(Subject):
    framework = "Keras"
    source: KerasSource

    def __init__(self, source: KerasSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        if layers := source.stored_code():
            raise Unrepairable("this layer holds Python code, which is never run", layers[0], _NEEDS_CODE)
        self._worker = session.worker("tensorflow")
        name = f"model{source.suffix}"
        self._path = str(copy_files(session, {name: source.path}) / name)
        self._opened_at = 0
        edges = self._open()
        self.inputs, self.outputs = (
            [Port(name, dtype, tuple(shape)) for name, dtype, shape in edges[side]] for side in ("inputs", "outputs")
        )
        self._fed = self.inputs
        self._pins = {
            name: pinned_array(name, value, next(p for p in self._fed if p.name == name))
            for name, value in by_input(self, hints.pins, "--pin").items()
        }
        self.inputs = [port for port in self._fed if port.name not in self._pins]
        sizes = [entry["config"].get("input_dim") for entry in source.objects() if entry["class_name"] == "Embedding"]
        if len(self.inputs) == len(sizes) == 1 and len(self.inputs[0].shape or ()) == 2:
            self.inputs = [replace(self.inputs[0], bound=sizes[0])]
        if any(isinstance(entry.get("config"), dict) and entry["config"].get("stateful") for entry in source.objects()):
            self.states = list(self._frozen.states)

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        if self._opened_at != self._worker.starts:
            self._open()
        results = self._worker.call("evaluate_keras", path=self._path, feeds=[self._in_order(feed) for feed in feeds])
        return [dict(zip((port.name for port in self.outputs), values, strict=True)) for values in results]

    def untouched(self, trial: Trial) -> Candidate | None:
        return None

    def candidates(self, trial: Trial) -> Attempts:
        return self._routes.candidates(trial)

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        found = self._worker.call("keras_tensors", path=self._path, feed=self._in_order(feed))
        return [Tensor(name, name, kind, value, reads) for name, kind, value, reads in found]

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return time_frozen(self._frozen, feed, calls, self.session)

    def _in_order(self, feed: Arrays) -> list[Any]:
        return [(feed | self._pins)[port.name] for port in self._fed]

    def _open(self) -> dict[str, list[list]]:
        inputs, outputs = (
            [name.removesuffix(":0") for name in names] for names in (self.hints.inputs, self.hints.outputs)
        )
        try:
            edges = self._worker.call("open_keras", path=self._path, inputs=inputs, outputs=outputs)
        except RuntimeFailure as failure:
            if missing := re.search(r"(?:Unknown layer: |Could not locate (?:class|function) )'([^']+)'", str(failure)):
                raise Unrepairable(
                    f"the model uses `{missing[1]}`, whose code is not in the file", advice=_NEEDS_CODE
                ) from failure
            raise Unrepairable(f"Keras cannot load it: {str(failure)[-400:]}") from failure
        if "layers" in edges:
            raise unknown_name(
                "layer", next(name for name in inputs + outputs if name not in edges["layers"]), edges["layers"]
            )
        self._opened_at = self._worker.starts
        return dict(edges)

    def input_named(self, name: str) -> Port | None:
        return super().input_named(name.removesuffix(":0"))

    @cached_property
    def _frozen(self) -> Frozen:
        traced = self._worker.call("trace_keras", path=self._path)
        inputs, outputs = (
            dict(zip((port.name for port in ports), traced[side], strict=True))
            for ports, side in ((self._fed, "inputs"), (self.outputs, "outputs"))
        )
        proto = GraphDef.FromString(traced["graph"])
        for name, array in self._pins.items():
            become_const(GraphIndex(proto).nodes[node_of(inputs.pop(name))], array)
        frozen = prepare(Network(proto, inputs, outputs), traced["values"], self._worker)
        return replace(frozen, steps=(Step("trace-keras", "traced the model in inference mode"), *frozen.steps))

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self, self._frozen)
