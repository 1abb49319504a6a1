"""A Keras file: the model called in inference mode is the reference, and its trace takes TensorFlow's routes."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from doctor.errors import RuntimeFailure, Unrepairable, UsageError, unknown_name
from doctor.formats.graphdef.graph import GraphIndex, node_of
from doctor.formats.keras.source import KerasSource
from doctor.formats.tensorflow_protos import GraphDef
from doctor.hints import Hints
from doctor.ports import Arrays, Port
from doctor.proof.candidate import Candidate, Step
from doctor.proof.data import by_input
from doctor.proof.decisions import Watch
from doctor.proof.subject import Subject, Tensor, pinned_array
from doctor.proof.trial import Attempts, Trial
from doctor.runtimes.session import Session
from doctor_fixers.sources.tensorflow.decisions import watch
from doctor_fixers.sources.tensorflow.frozen.edit import become_const, every_node
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen, prepare
from doctor_fixers.sources.tensorflow.frozen.tables import Table, fill_tables
from doctor_fixers.sources.tensorflow.keras.architecture import EXPORT_IT, prepare_architecture
from doctor_fixers.sources.tensorflow.keras.weights import stage_weights
from doctor_fixers.sources.tensorflow.routes import Routes, as_candidate, time_frozen
from doctor_fixers.sources.tensorflow.texts import Texts, after_lookups

# Keras 2.3 was the first that ran on TensorFlow 2.
_ON_TENSORFLOW_1 = re.compile(r"[01]\b.*|2\.[012]\.\d+")
_MOST_SHOWN = 160


class KerasSubject(Subject):
    source: KerasSource

    def __init__(self, source: KerasSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self.framework = f"Keras {max(source.generation, 2)}"
        self._architecture = prepare_architecture(source, hints)
        self._worker = session.worker("tensorflow")
        self._path = str(stage_weights(source, session.folder()))
        self._opened = self._open()
        self._fed, self.outputs = (
            [Port(name, dtype, tuple(shape)) for name, dtype, shape in self._opened[side]]
            for side in ("inputs", "outputs")
        )
        self.inputs = self._fed
        self._pins = {
            name: pinned_array(name, value, next(p for p in self._fed if p.name == name))
            for name, value in by_input(self, hints.pins, "--pin").items()
        }
        bounds = self._opened["bounds"]
        self.inputs = [replace(port, bound=bounds.get(port.name)) for port in self._fed if port.name not in self._pins]
        self.reference_repairs = list(self._architecture.repairs)
        self.states = list(self._frozen.states)
        self.operators = {node.op for node in every_node(self._frozen.network.proto)}
        self._texts = Texts(self._frozen, self.inputs)
        # On a CPU, TensorFlow cannot convolve or pool with the channels first.
        turned = [step for step in self._frozen.steps if step.fixer == "run-channels-last"]
        self.reference_repairs += turned
        self._runs_frozen = bool(turned)

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        if self._runs_frozen:
            return self._frozen_file.run(self._worker, feeds)[0]
        results = self._call("evaluate_keras", feeds=[self._in_order(feed) for feed in feeds])
        return [dict(zip((port.name for port in self.outputs), values, strict=True)) for values in results]

    def untouched(self, trial: Trial) -> Candidate | None:
        return None

    def candidates(self, trial: Trial) -> Attempts:
        return self._routes.candidates(trial)

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        found = self._call("keras_tensors", feed=self._in_order(feed))
        return [Tensor(name, name, kind, value, reads) for name, kind, value, reads in found]

    def watch(self) -> Watch | None:
        return watch(self._frozen, self._worker)

    def provoked(self, feed: Arrays) -> Arrays:
        return self._texts.fill(feed)

    def substitute(self) -> Subject | None:
        return after_lookups(self, self._frozen)

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return time_frozen(self._frozen, feed, calls, self.session)

    def input_named(self, name: str) -> Port | None:
        return super().input_named(name.removesuffix(":0"))

    def _in_order(self, feed: Arrays) -> list[Any]:
        return [(feed | self._pins)[port.name] for port in self._fed]

    def _call(self, function: str, **arguments: Any) -> Any:
        if self._opened_at != self._worker.starts:
            self._open()
        return self._worker.call(function, path=self._path, **arguments)

    def _open(self) -> dict[str, Any]:
        source, code = self.source, self.hints.custom_objects
        inputs, outputs = (
            [name.removesuffix(":0") for name in names] for names in (self.hints.inputs, self.hints.outputs)
        )
        try:
            opened = self._worker.call(
                "open_keras",
                path=self._path,
                # As text, so that no part of it is taken for a part of the message.
                architecture=json.dumps(self._architecture.config),
                generation=max(source.generation, 2),
                is_old=bool(_ON_TENSORFLOW_1.fullmatch(source.keras_version)),
                flips_kernels=self._architecture.flips_kernels,
                code=code and str(Path(code).resolve()),
                inputs=inputs,
                outputs=outputs,
            )
        except RuntimeFailure as failure:
            raise self._explained(str(failure)) from failure
        if "code_error" in opened:
            raise UsageError(f"--custom-objects {code} failed: {opened['code_error']}")
        if "missing" in opened:
            raise self._lacking(opened["missing"])
        if "layers" in opened:
            wrong = next(name for name in inputs + outputs if name not in opened["layers"])
            raise unknown_name("layer", wrong, opened["layers"])
        self._opened_at = self._worker.starts
        return dict(opened)

    def _lacking(self, missing: list[list[str]]) -> Unrepairable:
        """`missing` has each layer, with the name of the code that it needs."""
        layer, name = missing[0]
        names = ", ".join(f"`{name}`" for name in list(dict.fromkeys(name for _, name in missing))[:8])
        if why := self._architecture.unread.get(layer):
            reason = f"this Lambda holds Python code, which is never run, and {why}"
        else:
            reason = f"the model uses `{name}`, whose code is not in the file"
        if code := self.hints.custom_objects:
            return Unrepairable(reason, layer, f"define {names} in {code}, or {EXPORT_IT}")
        return Unrepairable(reason, layer, f"define {names} in a Python file, and pass it with --custom-objects")

    def _explained(self, message: str) -> Unrepairable:
        step, _, cause = message.partition(": ")
        if step == "weights":
            is_one_file = len(self.source.files) - bool(self.source.archive) == 1
            advice = "save the model again" if is_one_file else "give the architecture that they were trained with"
            reason = f"the weights in {self.source.weights.name} do not fit the architecture ({cause})"
            return Unrepairable(reason, advice=advice)
        wrote = f"which Keras {self.source.keras_version} wrote"
        return Unrepairable(f"{self.framework} cannot build this model, {wrote} ({cause or step})", advice=EXPORT_IT)

    def _loading_steps(self) -> list[Step]:
        loaded = f"loaded the file from Keras {self.source.keras_version} with {self._opened['library']}"
        steps = [Step("trace-keras", f"{loaded}, and traced it in inference mode"), *self._architecture.repairs]
        for layer, text in self._opened["formulas"].items():
            shown = text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}…"
            steps.append(Step("read-lambda", f"read the Lambda `{layer}`, without running it, as `{shown}`", (layer,)))
        if used := self._opened["supplied"]:
            steps.append(
                Step("custom-objects", f"took {', '.join(used)} from {Path(self.hints.custom_objects or '').name}")
            )
        return steps

    @cached_property
    def _frozen(self) -> Frozen:
        try:
            traced = self._call("trace_keras")
        except RuntimeFailure as failure:
            raise Unrepairable(
                f"TensorFlow cannot make a graph of this model ({failure})", advice=EXPORT_IT
            ) from failure
        inputs, outputs = (
            dict(zip((port.name for port in ports), traced[side], strict=True))
            for ports, side in ((self._fed, "inputs"), (self.outputs, "outputs"))
        )
        proto = GraphDef.FromString(traced["graph"])
        for name, array in self._pins.items():
            become_const(GraphIndex(proto).nodes[node_of(inputs.pop(name))], array)
        tables = {name: Table(*columns) for name, columns in traced["tables"].items()}
        frozen = prepare(fill_tables(Network(proto, inputs, outputs), tables), traced["values"], self._worker)
        return replace(frozen, steps=(*self._loading_steps(), *frozen.steps))

    @cached_property
    def _frozen_file(self) -> Candidate:
        return as_candidate(self._frozen, self.session)

    @cached_property
    def _routes(self) -> Routes:
        return Routes(self, self._frozen)
