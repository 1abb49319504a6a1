"""An ONNX source: ONNX Runtime with its optimiser off is the reference."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from doctor.errors import RuntimeFailure
from doctor.formats.onnx import OnnxSource, all_nodes, port_of
from doctor.formats.onnx_operators import training_switch, uses_batch_statistics
from doctor.formats.onnx_view import OnnxView
from doctor.hints import Hints
from doctor.ports import Arrays, Binding
from doctor.proof.candidate import Candidate, Step, copy_files
from doctor.proof.subject import row_by_row
from doctor.proof.trial import Attempts, Trial
from doctor.runtimes.session import Session
from doctor.targets import parse_target
from doctor_fixers.engine import route
from doctor_fixers.engine.onnx_backend import OnnxBackend
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.engine.subject import DraftSubject, constant_outputs
from doctor_fixers.onnx.graph import Graph, schema_of
from doctor_fixers.onnx.load import TRAINING_FIXER, load
from doctor_fixers.sources.onnx.batch import free_batch
from doctor_fixers.sources.onnx.cut import cut, resolve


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
        declared = {value.name: port_of(value) for value in graph.output}
        self.outputs = [declared[resolve(name, list(declared))] for name in dict.fromkeys(hints.outputs or declared)]
        self._options = {"library": str(Path(hints.custom_op_library).resolve())} if hints.custom_op_library else {}
        self._row_by_row = False

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return [self._evaluate(feed) for feed in feeds]

    def untouched(self, trial: Trial) -> Candidate | None:
        if self._model is not self.source.model:
            return None
        return replace(
            self._as_given(), run_options=self._options if trial.target.home.loads_operator_libraries else {}
        )

    def candidates(self, trial: Trial) -> Attempts:
        draft = self.draft
        if self._row_by_row and (freed := free_batch(draft.graph)):
            draft = draft.then(*freed)
        if self._options and trial.target.home.loads_operator_libraries:
            draft = replace(draft, run_options=self._options)
        yield from route.candidates(trial, lambda pinned: draft)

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
        is_withdrawn = any(not schema_of(node.op) and ":" not in node.op for node in graph.nodes)
        if is_withdrawn or self._reference[0] is not self._original:
            graph, steps = self._runnable[0], [*steps, *self._runnable[1]]
        return route.Draft(graph, tuple(steps))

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
            Binding(port.name, port.name, dtype=port.dtype if port.dtype != "str" else None) for port in self.inputs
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
        return backend.candidate(*backend.adapt(graph)), self.reference_repairs

    def _evaluate(self, feed: Arrays) -> Arrays:
        def run(feeds: list[Arrays]) -> list[Arrays]:
            return self._reference[0].run(self.session.worker("ort"), feeds, optimise=False, keep=True)[0]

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
