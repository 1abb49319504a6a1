"""An ONNX source: ONNX Runtime with its optimiser off is the reference."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import onnx

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.onnx import OnnxSource, all_nodes, port_of
from doctor.formats.onnx_operators import training_switch, uses_batch_statistics
from doctor.formats.onnx_view import OnnxView
from doctor.hints import Hints, Shape
from doctor.ports import Arrays, Binding, Dims, Port
from doctor.proof.candidate import Candidate, Step, copy_files
from doctor.proof.subject import row_by_row
from doctor.proof.trial import Attempts, Trial
from doctor.report.text import listed
from doctor.runtimes.session import Session
from doctor.targets import parse_target
from doctor_fixers.engine import route
from doctor_fixers.engine.audit import audit
from doctor_fixers.engine.data_sizes import outputs_sized_by_data
from doctor_fixers.engine.onnx_backend import OnnxBackend
from doctor_fixers.engine.probe import Evaluator, evaluate
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.engine.subject import DraftSubject, constant_outputs
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Graph, Value, schema_of
from doctor_fixers.onnx.load import TRAINING_FIXER, load
from doctor_fixers.onnx.suppression import with_standard_operators
from doctor_fixers.sources.onnx.batch import free_batch
from doctor_fixers.sources.onnx.cut import cut, resolve
from doctor_fixers.sources.onnx.reference import MixedReference
from doctor_fixers.sources.onnx.rounding import rounded_values, twin_of

_SIZE_KEYS = ("imgsz", "img_size", "image_size", "input_size")


class OnnxSubject(DraftSubject):
    framework = "ONNX Runtime"
    source: OnnxSource

    def __init__(self, source: OnnxSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self._model = cut(source.model, hints)
        graph = self._model.graph
        weights = {tensor.name for tensor in graph.initializer}
        bounds = _index_bounds(self._model)
        self.inputs = [replace(port_of(v), bound=bounds.get(v.name)) for v in graph.input if v.name not in weights]
        self.inputs = [replace(port, usual=_usual_size(port, self._model)) for port in self.inputs]
        declared = {value.name: port_of(value) for value in graph.output}
        self.outputs = [declared[resolve(name, list(declared))] for name in dict.fromkeys(hints.outputs or declared)]
        self._options = {"library": str(Path(hints.custom_op_library).resolve())} if hints.custom_op_library else {}
        self._row_by_row = False
        self._mixed: MixedReference | None = None
        self._is_named = False

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return [self._evaluate(feed) for feed in feeds]

    def untouched(self, trial: Trial) -> Candidate | None:
        if self._model is not self.source.model:
            return None
        return replace(
            self._as_given(),
            run_options=self._options if trial.target.home.loads_operator_libraries else {},
            audit=partial(audit, trial),
            check_layers=lambda feed: self.first_wrong_layer(trial.target, feed, self.codes(feed)),
        )

    def candidates(self, trial: Trial) -> Attempts:
        draft = self.draft
        if self._row_by_row and (freed := free_batch(draft.graph)):
            draft = draft.then(*freed)
        if self._options and trial.target.home.loads_operator_libraries:
            draft = replace(draft, run_options=self._options)
        yield from route.candidates(trial, lambda pinned: draft)

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for node in all_nodes(self._model)}

    @property
    def is_approximate(self) -> bool:
        is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in self._model.graph.initializer)
        return is_half or super().is_approximate

    @property
    def sizes_depend_on_data(self) -> bool:
        # ONNX's Where only selects, and most Ranges only count along an axis.
        return self.has_operator("^(NonZero|Compress|Unique|NonMaxSuppression)$") or bool(self._sized_by_data)

    def fixed_sizes(self, shapes: Mapping[str, Shape]) -> dict[str, Dims | None]:
        if not self._sized_by_data:
            return {}
        graph = self.draft.graph
        inputs = [Value(value.dtype, shapes.get(value.name), value.name, value.declared) for value in graph.inputs]
        outputs = zip(graph.names, rebuild(graph, inputs=inputs).outputs, strict=True)
        return {name: value.shape for name, value in outputs if name in self._sized_by_data}

    @cached_property
    def _sized_by_data(self) -> set[str]:
        try:
            return outputs_sized_by_data(self.draft.graph)
        except Unrepairable:
            return set()

    def twins(self, feeds: list[Arrays]) -> Iterator[list[Arrays]]:
        with contextlib.suppress(RuntimeFailure, Unrepairable):
            yield self._reference[0].run(self.session.worker("ort"), feeds, keep=True)[0]
            if self._twin:
                names, fed = self.draft.graph.names, self._twin.inputs
                results = (self._twin({value: feed[value.name] for value in fed}) for feed in feeds)
                yield [dict(zip(names, outputs, strict=True)) for outputs in results]

    def codes(self, feed: Arrays) -> Arrays:
        graph = self.draft.graph
        rounded = rounded_values(graph)
        known = evaluate(self.session, graph, {value: feed[value.name] for value in graph.inputs}, rounded)
        return {value.name: known[value] for value in rounded}

    @cached_property
    def _twin(self) -> Evaluator | None:
        twin = twin_of(self.draft.graph)
        return Evaluator(self.session, twin) if twin else None

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return self._reference[0].run(self.session.worker("ort"), [feed], calls)[1]

    def release(self) -> None:
        self.session.worker("ort").stop()

    def constant_outputs(self) -> set[str]:
        return constant_outputs(self._loaded[0])

    @cached_property
    def draft(self) -> route.Draft:
        graph, steps = self._loaded
        if self._model is not self.source.model:
            steps = [Step("cut", "cut the model at the given inputs, outputs and pins"), *steps]
        if frozen := self._defaults():
            limit = (
                f"the model had a default for {listed(frozen)}, which is now built in; name it with --input to feed it"
            )
            steps = [*steps, Step("build-in-defaults", "built in the inputs that had a default", tuple(frozen), limit)]
        is_withdrawn = any(not schema_of(node.op) and ":" not in node.op for node in graph.nodes)
        if is_withdrawn or self._reference[0] is not self._original:
            graph, steps = self._runnable[0], [*steps, *self._runnable[1]]
        return route.Draft(graph, tuple(steps))

    def _defaults(self) -> list[str]:
        """The inputs that have a default. Before IR version 4, every weight had to be listed as an input."""
        weights = {tensor.name for tensor in self._model.graph.initializer} if self.source.model.ir_version >= 4 else ()
        return [value.name for value in self._model.graph.input if value.name in weights]

    @cached_property
    def _loaded(self) -> tuple[Graph, list[Step]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        declared = {value.name: value for value in self._model.graph.output}
        del model.graph.output[:]
        model.graph.output.extend(declared[port.name] for port in self.outputs)
        return load(model, self.source.array)

    @cached_property
    def _runnable(self) -> tuple[Graph, list[Step]]:
        return make_runnable(self._loaded[0], self.session)

    def _as_given(self) -> Candidate:
        folder = copy_files(self.session, {**self.source.external, "model.onnx": self.source.path})
        inputs = tuple(
            Binding(
                port.name,
                port.name,
                dtype=port.dtype if port.dtype != "str" else None,
                sequence=port.is_sequence or None,
            )
            for port in self.inputs
        )
        return Candidate(folder, "model.onnx", inputs, tuple(Binding(port.name, port.name) for port in self.outputs))

    @cached_property
    def _original(self) -> Candidate:
        given = replace(self._as_given(), run_options=self._options)
        if self._model is self.source.model:
            return given
        (given.folder / "cut.onnx").write_bytes(self.source.relinked(self._model, "model.onnx").SerializeToString())
        return replace(given, model="cut.onnx")

    @cached_property
    def _reference(self) -> tuple[Candidate, list[Step]]:
        """The user's file if it loads and is in inference mode; else the graph after the fewest repairs."""
        may_train = any(training_switch(node) or uses_batch_statistics(node) for node in all_nodes(self._model))
        if not (may_train and any(step.fixer == TRAINING_FIXER for step in self._loaded[1])):
            try:
                self._original.run(self.session.worker("ort"), [], optimise=False, keep=True)
                return self._original, []
            except RuntimeFailure:
                pass
        graph, steps = self._runnable
        backend = OnnxBackend(parse_target("ort"), self.session, max(graph.opsets.get("", 0), 21))
        rewritten = Step("write-onnx", f"wrote the same nodes at opset {backend.opset}, without stale annotations")
        self.reference_repairs = [*self._loaded[1], *steps, rewritten]
        return backend.candidate(*backend.adapt(with_standard_operators(graph))), self.reference_repairs

    def _choose_independent(self, feed: Arrays) -> None:
        """Where ONNX Runtime needed our lowerings, ONNX's own implementation takes their place, if it can."""
        self._is_named = True
        if self._reference[0] is self._original or not (lowerings := self._runnable[1]):
            return
        graph, lacking = self._loaded[0], {name for step in lowerings for name in step.nodes}
        operators = listed(sorted({node.name for node in graph.all_nodes() if node.origin in lacking}))
        mixed = MixedReference(graph, lacking, self.session)
        try:
            mixed(feed)
        except RuntimeFailure:
            self.framework = f"our own definition of {operators}, with ONNX Runtime for the rest"
            self.own_definitions = operators
            return
        self._mixed, self.framework = (
            mixed,
            f"ONNX's reference implementation of {operators}, with ONNX Runtime for the rest",
        )
        self.reference_repairs = list(self._loaded[1])

    def _evaluate(self, feed: Arrays) -> Arrays:
        def run(feeds: list[Arrays]) -> list[Arrays]:
            if self._mixed:
                return list(map(self._mixed, feeds))
            results = self._reference[0].run(self.session.worker("ort"), feeds, optimise=False, keep=True)[0]
            if self._is_named:
                return results
            self._choose_independent(feeds[0])
            return run(feeds)

        try:
            return run([feed])[0]
        except RuntimeFailure as failure:
            rows = {len(array) if array.ndim else 0 for array in feed.values()}
            is_asked = bool(self.hints.data) or any(self.hints.inputs.values())
            if "Reshape" not in str(failure) or len(rows) > 1 or rows.pop() < 2 or not is_asked:
                raise
        outputs = row_by_row(run, feed)
        self._row_by_row, self.framework = True, "ONNX Runtime, one row at a time"
        return outputs


def _usual_size(port: Port, model: onnx.ModelProto) -> tuple[int, int] | None:
    """The height and width that the exporter noted, as in Ultralytics' `imgsz: [480, 640]`."""
    noted = next((entry.value for entry in model.metadata_props if entry.key in _SIZE_KEYS), "")
    sides = [int(side) for side in re.findall(r"[1-9][0-9]{1,3}", str(noted))]
    is_open_picture = port.shape and len(port.shape) == 4 and port.shape[1:].count(None) == 2
    return (sides[0], sides[-1]) if is_open_picture and len(sides) in (1, 2) else None


def _index_bounds(model: onnx.ModelProto) -> dict[str, int]:
    """For each input that indexes a table of weights, the table's length."""
    tables = OnnxView.stored_tensors(model.graph)
    roots = {value.name: value.name for value in model.graph.input}
    bounds: dict[str, int] = {}
    for node in model.graph.node:
        if (
            node.op_type in ("Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten")
            and node.input
            and node.output
        ):
            roots[node.output[0]] = roots.get(node.input[0], "")
        elif node.op_type == "Gather" and len(node.input) == 2 and node.input[0] in tables and roots.get(node.input[1]):
            length, root = next(iter(tables[node.input[0]].dims), 1), roots[node.input[1]]
            if not any(attribute.i for attribute in node.attribute):
                bounds[root] = min(length, bounds.get(root, length))
    return bounds
