"""A Caffe or Darknet source. OpenCV 4.14, the last release that reads them, is the reference."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.layered.network import LayeredSource
from doctor.formats.layered.pairs import SUFFIXES, TEXT, WEIGHTS
from doctor.hints import DEFAULT_TOLERANCE, Hints
from doctor.ports import Arrays, Binding, Dims
from doctor.proof.candidate import Candidate, Step, copy_files
from doctor.proof.subject import pinned_array
from doctor.proof.trial import Attempts, Trial
from doctor.runtimes.session import Session
from doctor.targets import parse_target
from doctor_fixers.engine import route
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.engine.subject import DraftSubject
from doctor_fixers.onnx.graph import Decline, Graph
from doctor_fixers.sources.caffe import provoke, rows
from doctor_fixers.sources.caffe.heads import heads_of
from doctor_fixers.sources.caffe.interface import Interface
from doctor_fixers.sources.caffe.network import with_scales_folded

REFERENCE = "opencv@4.14"
_LEAST_DETECTING_INPUTS = 2
_MOST_REMEMBERED = 64


class CaffeSubject(DraftSubject):
    framework = "OpenCV 4.14"
    source: LayeredSource
    # Besides the range of the inputs drawn: most Caffe models take bytes less their mean.
    pixel_ranges: Sequence[tuple[float, float]] = ((-128, 128),)

    def __init__(self, source: LayeredSource, hints: Hints, session: Session) -> None:
        super().__init__(source, hints, session)
        self._worker = session.runtime(parse_target(REFERENCE))
        pinned = {name.removesuffix(":0"): content for name, content in hints.pins.items()}
        self._pins = {p.name: pinned_array(p.name, pinned[p.name], p) for p in source.inputs if p.name in pinned}
        try:
            self._interface = Interface(source, hints, self._pins)
        except Decline as reason:
            raise Unrepairable("one of its layers takes only a batch of 1; give that shape with --input") from reason
        self.inputs, self.outputs = self._interface.inputs, self._interface.outputs
        if source.edits:
            self.reference_repairs = [
                Step("edit-text", f"in a copy of {source.config.name}, {'; '.join(source.edits)}")
            ]
        self._drafts: dict[tuple[Dims, ...], route.Draft] = {}
        detectors = [layer for layer in source.layers if layer.kind in rows.DETECTORS]
        self._detectors = {layer.name: layer for layer in detectors if layer.name in source.outputs}
        self._picture_name = next((port.name for port in self.inputs if len(port.shape or ()) == 4), "")
        self._provoking: dict[str, np.ndarray | None] = {}
        # The first inputs in which each detector found something, by its result. Then, whether it suppressed any.
        self._finding: dict[tuple[str, bytes], Arrays | bool] = {}
        self._rng = np.random.default_rng(0)

    @property
    def draft(self) -> route.Draft:
        return self._draft_at(self._interface.open_shapes)

    def evaluate(self, feeds: list[Arrays]) -> list[Arrays]:
        return [self._evaluate(feed) for feed in feeds]

    def time(self, feed: Arrays, calls: int) -> list[float]:
        return self._reference.run(self._worker, [feed | self._pins], calls)[1]

    def release(self) -> None:
        self._worker.stop()

    def untouched(self, trial: Trial) -> Candidate | None:
        return None if self._pins else self._files(None)

    def candidates(self, trial: Trial) -> Attempts:
        text = self.source.text.encode(errors="surrogateescape")
        is_edited = text != self.source.config.read_bytes()
        if is_edited and trial.wants(self.source.format) and not self._pins:
            steps = self.reference_repairs or [Step("edit-text", f"saved {self.source.config.name} as plain UTF-8")]
            if trial.run(edited := self._files(self.source.text).after(*steps), "the edited text file").works:
                yield edited

        yield from route.candidates(
            trial, lambda pinned: self._draft_at(trial.evidence.shapes) if pinned else self.draft
        )

    def provoked(self, feed: Arrays) -> Arrays:
        if not (name := self._picture_name):
            return feed
        shape = feed[name].shape
        for layer in self.source.layers:
            if layer.kind == "Proposal" and (size := layer.inputs[2]) in feed:
                # Faster R-CNN is told the picture's height, width and scale.
                feed = feed | {size: np.resize(np.array([*shape[2:], 1], np.float32), feed[size].shape)}
        if self._detectors and name not in self._provoking:
            with contextlib.suppress(RuntimeFailure, Unrepairable):
                self._provoking[name] = self._provoking_picture(feed)
        picture = self._provoking.get(name)
        return feed if picture is None else feed | {name: provoke.variation(picture, shape, self._rng)}

    def aligned(self, got: Arrays, expected: Arrays) -> Arrays | None:
        got = dict(got)
        for name in self._detectors.keys() & expected.keys():
            if (found := rows.aligned(self._detectors[name], got[name], expected[name], DEFAULT_TOLERANCE)) is None:
                return None
            got[name] = found
        return got

    def paired(self, got: Arrays, expected: Arrays) -> Arrays:
        ranked = [name for name, layer in self._detectors.items() if layer.kind == "DetectionOutput"]
        return got | {name: rows.paired(got[name], expected[name]) for name in ranked}

    def doubt(self, expected: Sequence[Arrays]) -> str | None:
        advice = "give pictures with objects in them with --data"
        for name, layer in self._detectors.items():
            if sum(rows.count_found(layer, outputs[name]) > 0 for outputs in expected) < _LEAST_DETECTING_INPUTS:
                return f"`{name}` found nothing in the inputs tried; {advice}"
            if not any(self._has_suppressed(name, outputs) for outputs in expected):
                return f"`{name}` had no overlapping boxes to suppress in the inputs tried; {advice}"
        return None

    def _evaluate(self, feed: Arrays) -> Arrays:
        if reason := self._interface.why_no_reference({name: array.shape for name, array in feed.items()}):
            raise RuntimeFailure(reason)
        [outputs], _ = self._reference.run(self._worker, [feed | self._pins], is_reference=True)
        for name, layer in self._detectors.items():
            if rows.count_found(layer, outputs[name]) and len(self._finding) < _MOST_REMEMBERED:
                self._finding.setdefault((name, outputs[name].tobytes()), feed)
        return outputs

    def _has_suppressed(self, name: str, outputs: Arrays) -> bool:
        key = name, outputs[name].tobytes()
        if not isinstance(feed := self._finding.get(key, False), bool):
            self._finding[key] = self._tests_suppression(name, feed)
        return self._finding.get(key) is True

    def _tests_suppression(self, name: str, feed: Arrays) -> bool:
        graph = self._graph_for(feed)
        head = heads_of(graph, [name]).get(name)
        if not head or not head.boxes:
            return True
        known = evaluate(self.session, graph, {value: feed[value.name] for value in graph.inputs}, head.values)
        return head.count_suppressed(*(known[v] if v.const is None else v.const for v in head.values)) > 0

    def _provoking_picture(self, feed: Arrays) -> np.ndarray | None:
        """None if noise will do, or if nothing better is found."""
        outputs = self.evaluate([feed])[0]
        if all(
            rows.count_found(layer, outputs[name]) >= provoke.ENOUGH and self._has_suppressed(name, outputs)
            for name, layer in self._detectors.items()
        ):
            return None
        self.session.progress("making a picture in which the detector finds something")
        graph, drawn = self._graph_for(feed), feed[self._picture_name]
        heads = list(heads_of(graph, self._detectors).values())
        ranges = list(dict.fromkeys([(round(drawn.min().item(), 2), round(drawn.max().item(), 2)), *self.pixel_ranges]))
        try:
            return provoke.provoking_picture(graph, heads, feed, self._picture_name, ranges, self.session)
        except Decline, RuntimeFailure:
            return None

    def _graph_for(self, feed: Arrays) -> Graph:
        return self._draft_at({name: array.shape for name, array in feed.items()}).graph

    def _draft_at(self, shapes: Mapping[str, Dims]) -> route.Draft:
        if (key := tuple(shapes[port.name] for port in self.inputs)) not in self._drafts:
            graph = with_scales_folded(self._interface.build({port.name: shapes[port.name] for port in self.inputs}))
            ignored = ", ".join(dict.fromkeys(each.what for each in self.source.ignored))
            limit = f"like OpenCV, it ignores {ignored}" if ignored else None
            nodes = tuple(each.layer for each in self.source.ignored)
            step = Step("convert-layers", f"converted the layers as {self.framework} computes them", nodes, limit)
            self._drafts[key] = route.Draft(graph, (*self.reference_repairs, step))
        return self._drafts[key]

    @cached_property
    def _reference(self) -> Candidate:
        files = self._files(self.source.text)
        return replace(files, inputs=tuple(Binding(p.name, p.name, dtype="float32") for p in self.source.inputs))

    def _files(self, text: str | None) -> Candidate:
        """The weights with this text, or with the user's, under names from which OpenCV can tell the format."""
        weights, config = (f"model{SUFFIXES[self.source.family][role]}" for role in (WEIGHTS, TEXT))
        folder = copy_files(self.session, {weights: self.source.weights, config: self.source.config})
        if text is not None:
            (folder / config).write_bytes(text.encode(errors="surrogateescape"))
        inputs = tuple(Binding(port.name, port.name, dtype="float32") for port in self.inputs)
        return Candidate(folder, weights, inputs, tuple(Binding(name, name) for name in self.source.outputs), config)
