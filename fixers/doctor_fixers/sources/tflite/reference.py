"""Runs a TFLite source in LiteRT: for its outputs, by its other kernels, and for the values inside it."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from doctor.errors import RuntimeFailure
from doctor.formats.tflite import DTYPES, TFLiteSource, listed, operator_name, parse, port_of, text
from doctor.ports import Arrays, Binding
from doctor.proof.agreement import error_between
from doctor.proof.candidate import Candidate, copy_files
from doctor.proof.subject import Tensor
from doctor.runtimes.litert import FLEX_TARGET
from doctor.runtimes.session import Session, Worker
from doctor.targets import parse_target
from doctor_fixers.backends.tflite.flatbuffer import save_model, sign
from doctor_fixers.onnx.layout import turned_views
from doctor_fixers.sources.tflite.reader.scales import scale_of, unsigned

_DETECTOR = "TFLite_Detection_PostProcess"
# In integers these round many times inside, so no result of theirs is right to a step.
_RECURRENT = ("LSTM", "RNN", "SVDF")
# The reference kernels take about a second for each megabyte of a convolutional network.
_MOST_BYTES_FOR_REFERENCE_KERNELS = 2**23
# On noise the best score is a few steps, so one step is a large share of it.
_SAME_SCORES = 0.35


def as_given(session: Session, file: TFLiteSource, outputs: Sequence[str]) -> Candidate:
    inputs = tuple(Binding(name, name, dtype=port_of(name, t).dtype) for name, t in file.edges("inputs").items())
    folder = copy_files(session, {"model.tflite": file.path})
    return Candidate(folder, "model.tflite", inputs, tuple(Binding(name, name) for name in outputs))


class Reference:
    """`file` has one entry point, which is its first subgraph."""

    def __init__(self, session: Session, file: TFLiteSource, outputs: Sequence[str]) -> None:
        self._session, self._file, self._outputs = session, file, outputs
        # Each target and each candidate asks about the same inputs.
        self._twins: dict[bytes, list[list[Arrays]]] = {}
        self._graph = file.model.subgraphs[0]
        self.is_quantised = any(scale_of(t) for graph in file.model.subgraphs for t in listed(graph.tensors))
        # The delegate's integer kernels round differently, and they are what a quantised model meets everywhere.
        self._delegates = self.is_quantised

    @cached_property
    def original(self) -> Candidate:
        return as_given(self._session, self._file, self._outputs)

    @cached_property
    def worker(self) -> Worker:
        if self._file.flex_names():
            return self._session.runtime(parse_target(FLEX_TARGET))
        return self._session.worker("litert")

    def run(self, feeds: list[Arrays]) -> list[Arrays]:
        return list(map(self.defined, self._run(self.original, feeds)))

    def _run(self, model: Candidate, feeds: list[Arrays]) -> list[Arrays]:
        keep = model is self.original
        try:
            return model.run(self.worker, feeds, optimise=self._delegates, keep=keep)[0]
        except RuntimeFailure:
            # Each runs a few operators that the other does not.
            return model.run(self.worker, feeds, optimise=not self._delegates, keep=keep)[0]

    def twins(self, feeds: list[Arrays]) -> Iterator[list[Arrays]]:
        """By the builtin kernels without XNNPACK, and by the reference kernels that those are tested against."""
        digest = hashlib.sha256(b"".join(array.tobytes() for feed in feeds for array in feed.values())).digest()
        if digest not in self._twins:
            self._twins[digest] = []
            is_small = self._file.size <= _MOST_BYTES_FOR_REFERENCE_KERNELS
            for is_plain in (False, True) if is_small else (False,):
                with contextlib.suppress(RuntimeFailure):
                    results = self.original.run(self.worker, feeds, optimise=False, reference_kernels=is_plain)[0]
                    self._twins[digest].append(list(map(self.defined, results)))
        return iter(self._twins[digest])

    def defined(self, outputs: Arrays) -> Arrays:
        """The outputs with zeros past a detector's count, where its fast kernel leaves what was in the memory."""
        *columns, count = self._detections
        if count not in outputs:
            return outputs
        found, outputs = int(outputs[count].clip(0).ravel()[0]), dict(outputs)
        for name in (name for name in columns if name in outputs):
            rows = outputs[name] = outputs[name].copy()
            rows.flat[found * (4 if name == columns[0] else 1) :] = 0
        return outputs

    def ranks_otherwise(self, got: Arrays, expected: Arrays) -> bool:
        """Whether a quantised detector gave other boxes with much the same scores, as one step of a score can cause."""
        *rows, scores = self._detections[:3]
        if not self.is_quantised or not all(name in got for name in (*rows, scores)):
            return False
        if any(got[name].size != expected[name].size for name in (*rows, scores)):
            return False
        errors = {name: error_between(got[name], expected[name]) for name in (*rows, scores)}
        return 0 < errors[scores] <= _SAME_SCORES and max(errors.values()) > _SAME_SCORES

    @cached_property
    def _detections(self) -> list[str]:
        """The names of the boxes, the classes, the scores and the count, where they are outputs."""
        names = {index: name for name, index in self._file.edge_indices("outputs").items()}
        for name, raw in self._operators():
            if name == _DETECTOR:
                return [names.get(index, "") for index in listed(raw.outputs)]
        return [""]

    def tensors(self, feed: Arrays) -> list[Tensor]:
        """The first result of each operator that depends on the inputs, as real numbers."""
        made = [(name, raw, int(raw.outputs[0])) for name, raw in self._operators() if listed(raw.outputs)]
        values, tensors = self._inner(feed, [index for _, _, index in made]), []
        for name, raw, index in made:
            if (value := values.get(label := self._name(index))) is not None:
                scale = scale_of(self._graph.tensors[index])
                reads = [self._name(read) for read in listed(raw.inputs) if read >= 0]
                tensors.append(Tensor(label, label, name, scale.real_array(value) if scale else value, reads))
        return tensors

    def codes(self, feed: Arrays) -> Arrays:
        """The 8-bit tensors, and the float ones that a hybrid layer is about to round, as the draft has them."""
        tensors, indices = self._graph.tensors, list[int]()
        for name, raw in self._operators():
            results = [index for index in listed(raw.outputs) if scale_of(tensors[index])]
            if results and (name.endswith(_RECURRENT) or DTYPES[tensors[results[0]].type] == "int16"):
                return {}
            operands = [index for index in listed(raw.inputs) if index >= 0]
            is_hybrid = not results and any(scale_of(tensors[index]) for index in operands)
            indices += [index for index in operands if is_hybrid and not scale_of(tensors[index])] + results
        return turned_views({name: unsigned(array) for name, array in self._inner(feed, indices).items()})

    def _inner(self, feed: Arrays, indices: Sequence[int]) -> Arrays:
        """By tensor name, those that depend on the inputs. A copy has them as outputs, so the kernels stay the same."""
        varying = set(listed(self._graph.inputs))
        for _, raw in self._operators():
            varying.update(listed(raw.outputs) if varying.intersection(listed(raw.inputs)) else ())
        computed = varying.difference(listed(self._graph.inputs))
        names = {index: self._name(index) for index in indices if index in computed and self._is_real(index)}
        if not names:
            return {}
        model, fed = parse(self._file.path), self._file.edge_indices("inputs")
        model.subgraphs[0].inputs, model.subgraphs[0].outputs = list(fed.values()), list(names)
        sign(model, list(fed), list(names.values()))
        exposed = replace(
            self.original, folder=self._session.folder(), outputs=tuple(Binding(name, name) for name in names.values())
        )
        save_model(model, exposed.folder / exposed.model)
        return self._run(exposed, [feed])[0]

    def _is_real(self, index: int) -> bool:
        return DTYPES[self._graph.tensors[index].type].startswith(("float", "int", "uint", "bool"))

    def _name(self, index: int) -> str:
        return text(self._graph.tensors[index].name)

    def _operators(self) -> Iterator[tuple[str, Any]]:
        codes = self._file.model.operatorCodes
        return ((operator_name(codes[raw.opcodeIndex]), raw) for raw in listed(self._graph.operators))
