"""A TFLite source: LiteRT is the reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.tflite import FLEX, TFLiteSource, parse, port_of, quantization, text
from doctor.hints import Hints
from doctor.ports import Arrays, Binding, Dims, Port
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
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.layout import sink_transposes
from doctor_fixers.sources.onnx.cut import resolve
from doctor_fixers.sources.tflite.cut import prepare, signature_step
from doctor_fixers.sources.tflite.edits import builtin_transposed_convolutions, free_batch, lower_versions
from doctor_fixers.sources.tflite.reader.walk import read_model

_READ = Step("read-tflite", "translated the TFLite operators to ONNX's")


class TFLiteSubject(Subject):
    framework = "LiteRT"
    source: TFLiteSource

    def __init__(self, source: TFLiteSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self._file, self._steps = prepare(source, hints, session.folder())
        self._drafts: dict[tuple[Dims, ...], route.Draft | Culprit] = {}
        for operator in self._file.operators():
            if operator.name.startswith(FLEX) and reaches_out(operator.name.removeprefix(FLEX)):
                raise Unrepairable(
                    f"this {operator.name} can touch files, the network or Python, so it is not run", operator.label
                )
        self._inputs, self._outputs = self._file.edges("inputs"), self._file.edges("outputs")
        self.inputs = [port_of(*edge) for edge in self._inputs.items()]
        names = [resolve(name, list(self._outputs)) for name in dict.fromkeys(hints.outputs or self._outputs)]
        self.outputs = [port_of(name, self._outputs[name]) for name in names]
        asked = [(self.input_named(name), shape) for name, shape in hints.inputs.items() if shape]
        is_baked = any(self._file.baked_reshapes())
        self._frees_batch = any(
            port and port.accepts((1, *shape[1:])) and shape[0] != 1 and (is_baked or not port.accepts(shape))
            for port, shape in asked
        )
        if self._frees_batch:
            self.inputs = [Port(port.name, port.dtype, (None, *(port.shape or ())[1:])) for port in self.inputs]
            self.framework += ", one row at a time"

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return [row_by_row(self._run, feed) for feed in feeds] if self._frees_batch else self._run(feeds)

    def untouched(self, trial: Trial) -> Candidate | None:
        if self._steps:
            return None
        given = self._as_given(self.source)
        if not trial.target.home.imports_channels_first:
            return given
        inputs = tuple(replace(port, name=text(self._inputs[port.source].name)) for port in given.inputs)
        outputs = tuple(replace(port, name=text(self._outputs[port.source].name)) for port in given.outputs)
        return with_imported_layouts(replace(given, inputs=inputs, outputs=outputs), trial)

    def candidates(self, trial: Trial) -> Attempts:
        if trial.target.home.written_format == "tflite":
            yield from self._edited(trial)
        yield from route.candidates(trial, lambda pinned: self._draft(trial.evidence.shapes if pinned else {}))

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

    def _draft(self, shapes: Mapping[str, Dims]) -> route.Draft | Culprit:
        """Some operators can be read only at a fixed shape."""
        shapes = {port.name: shapes.get(port.name, port.shape or ()) for port in self.inputs}
        if (key := tuple(shapes.values())) not in self._drafts:
            try:
                self._drafts[key] = self._read(shapes)
            except Unrepairable as error:
                self._drafts[key] = Culprit.of(error)
        return self._drafts[key]

    def _read(self, shapes: Mapping[str, Dims]) -> route.Draft:
        self.session.progress("translating the operators")
        file, steps = self._file, self._steps_so_far
        if self._frees_batch:
            file = replace(file, model=parse(file.path))
            steps += (free_batch(file.model),)
        graph, states = read_model(file, self._translate_node, shapes)
        results = dict(zip(graph.names, graph.outputs, strict=True))
        names = [*(port.name for port in self.outputs), *(state.next for state in states)]
        graph = replace(graph, outputs=[results[name] for name in names], names=names)
        graph, lowered = make_runnable(sink_transposes(graph), self.session)
        return route.Draft(graph, (*steps, _READ, *lowered), states, channels_last=True)

    def _translate_node(self, node: bytes, operands: list[Value], count: int) -> list[Value]:
        from doctor_fixers.sources.tflite.flex import translate_node

        return translate_node(self.session, node, operands, count)

    @property
    def _steps_so_far(self) -> tuple[Step, ...]:
        """Any model that is written has one signature."""
        chosen = [signature_step(self.source)] if len(self.source.signatures) > 1 else []
        return tuple(dict.fromkeys((*chosen, *self._steps)))

    def _values(self, feed: Arrays, indices: list[int]) -> list[np.ndarray]:
        return list(
            self._worker.call(
                "tensors", model=str(self._original.folder / self._original.model), feed=feed, indices=indices
            )
        )

    def _edited(self, trial: Trial) -> Iterator[Candidate]:
        model = parse(self._file.path)
        edits = (free_batch(model) if self._frees_batch else None, builtin_transposed_convolutions(model))
        steps = [*self._steps_so_far, *(step for step in edits if step)]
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

    def _as_given(self, file: TFLiteSource) -> Candidate:
        inputs = tuple(Binding(port.name, port.name, dtype=port.dtype) for port in self.inputs)
        outputs = tuple(Binding(port.name, port.name) for port in self.outputs)
        return Candidate(copy_files(self.session, {"model.tflite": file.path}), "model.tflite", inputs, outputs)

    @cached_property
    def _original(self) -> Candidate:
        return self._as_given(self._file)

    @cached_property
    def _worker(self) -> Worker:
        if self._file.flex_names():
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
