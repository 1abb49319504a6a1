"""A TFLite source: LiteRT is the reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.tflite import TFLiteSource, parse, port_of, quantization, text
from doctor.hints import Hints
from doctor.ports import Arrays, Binding, Port
from doctor.proof.candidate import Candidate, Step, copy_files
from doctor.proof.subject import Subject, Tensor, row_by_row
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.runtimes.litert import FLEX_TARGET
from doctor.runtimes.session import Session, Worker
from doctor.targets import parse_target
from doctor.workers.screen import reaches_out
from doctor_fixers.backends.tflite.flatbuffer import save_model
from doctor_fixers.engine import route
from doctor_fixers.engine.imported_layouts import with_imported_layouts
from doctor_fixers.sources.onnx.cut import resolve
from doctor_fixers.sources.tensorflow.convert.to_onnx import draft_from_tflite
from doctor_fixers.sources.tflite.cut import cut
from doctor_fixers.sources.tflite.edits import (
    builtin_transposed_convolutions,
    flatten_before_dense,
    free_batch,
    lower_versions,
    store_densely,
)


class TFLiteSubject(Subject):
    framework = "LiteRT"
    source: TFLiteSource

    def __init__(self, source: TFLiteSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self._file = cut(source, hints, session.folder() / "model.tflite")
        self._steps = (
            () if self._file is source else (Step("cut", "cut the model at the given inputs, outputs and pins"),)
        )
        for operator in self._file.operators():
            if operator.name.startswith("Flex") and reaches_out(operator.name.removeprefix("Flex")):
                raise Unrepairable(
                    f"this {operator.name} can touch files, the network or Python, so it is not run", operator.label
                )
        self._inputs, self._outputs = self._file.edges("inputs"), self._file.edges("outputs")
        self.inputs = [port_of(*edge) for edge in self._inputs.items()]
        names = [resolve(name, list(self._outputs)) for name in dict.fromkeys(hints.outputs or self._outputs)]
        self.outputs = [port_of(name, self._outputs[name]) for name in names]
        asked = [(self.input_named(name), shape) for name, shape in hints.inputs.items() if shape]
        self._frees_batch = any(
            port and not port.accepts(shape) and port.accepts((1, *shape[1:])) for port, shape in asked
        )
        if self._frees_batch:
            self.inputs = [Port(port.name, port.dtype, (None, *(port.shape or ())[1:])) for port in self.inputs]
            self.framework += ", one row at a time"

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return [row_by_row(self._run, feed) if self._frees_batch else self._run([feed])[0] for feed in feeds]

    def untouched(self, trial: Trial) -> Candidate | None:
        if self._steps:
            return None
        given = self._as_given()
        if not trial.target.home.imports_channels_first:
            return given
        inputs = tuple(replace(port, name=text(self._inputs[port.source].name)) for port in given.inputs)
        outputs = tuple(replace(port, name=text(self._outputs[port.source].name)) for port in given.outputs)
        return with_imported_layouts(replace(given, inputs=inputs, outputs=outputs), trial)

    def candidates(self, trial: Trial) -> Attempts:
        if trial.target.home.written_format == "tflite":
            yield from self._edited(trial)
        yield from route.candidates(trial, lambda pinned: replace(self.draft, steps=self._steps + self.draft.steps))

    def tensors(self, feed: Arrays) -> Sequence[Tensor]:
        graph = self._file.model.subgraphs[0]
        varying, made = {graph.tensors[index].name for index in graph.inputs}, []
        for operator, raw in zip(self._file.operators(), graph.operators, strict=False):
            if len(raw.outputs) and varying.intersection(read.name for read in operator.inputs):
                varying.update(result.name for result in operator.outputs)
                made.append((operator, int(raw.outputs[0])))
        fed = {text(self._inputs[name].name): array for name, array in feed.items()}
        values = self._values(fed, [index for _, index in made])
        tensors = []
        for (operator, index), value in zip(made, values, strict=True):
            scale, zero = quantization(graph.tensors[index]) or (None, 0)
            real = (value.astype("float32") - zero) * scale if scale else value
            tensors.append(
                Tensor(
                    operator.label, operator.label, operator.name, real, [text(read.name) for read in operator.inputs]
                )
            )
        return tensors

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return self._original.run(self._worker, [feed], calls)[1]

    def locate(self, trial: Trial) -> Culprit | None:
        """The default delegate's message hides the node; without the delegate, the interpreter names it."""
        if trial.target.home.written_format != "tflite":
            return None
        try:
            self._original.run(trial.worker, trial.batch.feeds, optimise=False)
        except RuntimeFailure as failure:
            number = str(failure).partition("Node number ")[2].partition(" ")[0]
            operators = list(self._file.operators())
            return Culprit(
                str(failure),
                operators[int(number)].label if number.isdigit() and int(number) < len(operators) else None,
            )
        return Culprit("it runs only with the default XNNPACK delegate switched off")

    @cached_property
    def draft(self) -> route.Draft:
        names = {text(tensor.name): name for edges in (self._inputs, self._outputs) for name, tensor in edges.items()}
        zeros = {
            text(t.name): np.zeros(t.shape, port.dtype)
            for t, port in zip(self._inputs.values(), self.inputs, strict=True)
        }
        store_densely(model := parse(self._file.path), lambda indices: self._values(zeros, indices))
        builtin_transposed_convolutions(model)
        flatten_before_dense(model)
        save_model(model, path := self.session.folder() / "model.tflite")
        return draft_from_tflite(self.session, path, names, [port.name for port in self.outputs])

    def _values(self, feed: Arrays, indices: list[int]) -> list[np.ndarray]:
        return list(
            self._worker.call(
                "tensors", model=str(self._original.folder / self._original.model), feed=feed, indices=indices
            )
        )

    def _edited(self, trial: Trial) -> Iterator[Candidate]:
        model = parse(self._file.path)
        edits = (free_batch(model) if self._frees_batch else None, builtin_transposed_convolutions(model))
        steps = [*self._steps, *(step for step in edits if step)]
        while True:
            candidate = replace(self._original, folder=self.session.folder(), steps=tuple(dict.fromkeys(steps)))
            save_model(model, candidate.folder / candidate.model)
            outcome = (
                trial.run(candidate, f"TFLite after {steps[-1].fixer}")
                if steps
                else trial.judge(candidate, trial.batch)
            )
            if outcome.works and steps:
                yield candidate
            if not (step := lower_versions(model, outcome.message)):
                return
            steps.append(step)

    def _as_given(self) -> Candidate:
        inputs = tuple(Binding(port.name, port.name, dtype=port.dtype) for port in self.inputs)
        outputs = tuple(Binding(port.name, port.name) for port in self.outputs)
        return Candidate(copy_files(self.session, {"model.tflite": self._file.path}), "model.tflite", inputs, outputs)

    @cached_property
    def _original(self) -> Candidate:
        return self._as_given()

    @cached_property
    def _worker(self) -> Worker:
        if any(operator.name.startswith("Flex") for operator in self._file.operators()):
            return self.session.runtime(parse_target(FLEX_TARGET))
        return self.session.worker("litert")

    def _run(self, feeds: list[Arrays]) -> list[Arrays]:
        # The delegate's integer kernels round differently, and they are what a quantised model meets everywhere.
        optimise = any(quantization(tensor) for tensor in self._file.model.subgraphs[0].tensors)
        try:
            return self._original.run(self._worker, feeds, optimise=optimise)[0]
        except RuntimeFailure:
            # Each runs a few operators that the other does not.
            return self._original.run(self._worker, feeds, optimise=not optimise)[0]
