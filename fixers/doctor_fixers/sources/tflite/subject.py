"""A TFLite source: LiteRT is the reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.tflite import FLEX, TFLiteSource, listed, operator_name, parse, port_of, text
from doctor.hints import Hints
from doctor.ports import Arrays, Dims, Port
from doctor.proof.candidate import Candidate, Step
from doctor.proof.subject import Subject, Tensor, row_by_row
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.runtimes.session import Session
from doctor.workers.screen import reaches_out
from doctor_fixers.backends.tflite.flatbuffer import save_model
from doctor_fixers.engine import route
from doctor_fixers.engine.imported_layouts import with_imported_layouts
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.engine.subject import constant_outputs
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.layout import sink_transposes
from doctor_fixers.sources.onnx.cut import resolve
from doctor_fixers.sources.tflite.cut import prepare, signature_step
from doctor_fixers.sources.tflite.edits import builtin_transposed_convolutions, free_batch, lower_versions
from doctor_fixers.sources.tflite.reader.walk import read_model
from doctor_fixers.sources.tflite.reference import Reference, as_given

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
        self._reference = Reference(session, self._file, names)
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
        run = self._reference.run
        return [row_by_row(run, feed) for feed in feeds] if self._frees_batch else run(feeds)

    @cached_property
    def operators(self) -> set[str]:
        return {operator_name(code) for code in listed(self._file.model.operatorCodes)}

    @property
    def is_stateful(self) -> bool:
        tensors = (tensor for graph in self._file.model.subgraphs for tensor in listed(graph.tensors))
        return "ASSIGN_VARIABLE" in self.operators or any(tensor.isVariable for tensor in tensors)

    @property
    def is_approximate(self) -> bool:
        """float16 weights are widened as the model loads, and make no kernel round otherwise."""
        return self._reference.is_quantised

    def twins(self, feeds: list[Arrays]) -> Iterator[list[Arrays]]:
        return iter(()) if self._frees_batch else self._reference.twins(feeds)

    def codes(self, feed: Arrays) -> Arrays:
        return {} if self._frees_batch else self._reference.codes(feed)

    def aligned(self, got: Arrays, expected: Arrays) -> Arrays | None:
        got = self._reference.defined(got)
        return None if self._reference.ranks_otherwise(got, expected) else got

    def constant_outputs(self) -> set[str]:
        draft = self._draft({})
        return constant_outputs(draft.graph) if isinstance(draft, route.Draft) else set()

    def untouched(self, trial: Trial) -> Candidate | None:
        if self._steps:
            return None
        given = as_given(self.session, self.source, [port.name for port in self.outputs])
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
        return self._reference.tensors(feed)

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return self._reference.original.run(self._reference.worker, [feed], calls)[1]

    def locate(self, trial: Trial) -> Culprit | None:
        """The default delegate's message hides the node; without the delegate, the interpreter names it."""
        if trial.target.home.written_format != "tflite":
            return None
        try:
            self._reference.original.run(trial.worker, trial.batch.feeds, optimise=False)
        except RuntimeFailure as failure:
            number = str(failure).partition("Node number ")[2].partition(" ")[0]
            operators = list(self._file.operators())
            return Culprit(
                str(failure),
                operators[int(number)].label if number.isdigit() and int(number) < len(operators) else None,
            )
        return Culprit("it runs only with the default XNNPACK delegate switched off")

    @property
    def draft(self) -> route.Draft:
        """At the source's own shapes."""
        if isinstance(draft := self._draft({}), Culprit):
            raise Unrepairable(draft.reason, draft.node, draft.advice)
        return draft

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
        graph, lowered = make_runnable(sink_transposes(graph, keeps_names=True), self.session)
        return route.Draft(graph, (*steps, _READ, *lowered), states, channels_last=True)

    def _translate_node(self, node: bytes, operands: list[Value], count: int) -> list[Value]:
        from doctor_fixers.sources.tflite.flex import translate_node

        return translate_node(self.session, node, operands, count)

    @property
    def _steps_so_far(self) -> tuple[Step, ...]:
        """Any model that is written has one signature."""
        chosen = [signature_step(self.source)] if len(self.source.signatures) > 1 else []
        return tuple(dict.fromkeys((*chosen, *self._steps)))

    def _edited(self, trial: Trial) -> Iterator[Candidate]:
        model = parse(self._file.path)
        edits = (free_batch(model) if self._frees_batch else None, builtin_transposed_convolutions(model))
        steps = [*self._steps_so_far, *(step for step in edits if step)]
        while True:
            candidate = replace(
                self._reference.original, folder=self.session.folder(), steps=tuple(dict.fromkeys(steps))
            )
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
