"""The route for a detector whose suppression stages are understood."""

import contextlib
from dataclasses import replace
from functools import cached_property

from doctor.proof.candidate import Step
from doctor.proof.evidence import Evidence
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor_fixers.engine import route
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.onnx.build import Results, rebuild
from doctor_fixers.onnx.graph import Decline, Node, Value
from doctor_fixers.onnx.lowerings.control_flow import unroll_loop
from doctor_fixers.sources.tensorflow.convert.to_onnx import OnnxDrafts
from doctor_fixers.sources.tensorflow.detection.recognition import find_sites
from doctor_fixers.sources.tensorflow.detection.resizing import with_exact_resizing
from doctor_fixers.sources.tensorflow.detection.text_graph import TextGraph
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen


class DetectorRoute:
    def __init__(self, frozen: Frozen, trial: Trial) -> None:
        self._frozen, self._evidence = frozen, trial.evidence
        self.sites = find_sites(frozen.network, trial.evidence.search.feeds[0], trial.session)
        names = tuple(site.name for site in self.sites)
        steps = (*frozen.steps, Step("fuse-suppression", "made each suppression stage one operator", names))
        self._drafts = OnnxDrafts(replace(frozen, steps=steps), trial.evidence, trial.goal, self.sites)

    @cached_property
    def text_graph(self) -> TextGraph:
        return TextGraph(self._frozen, self.sites, self._evidence)

    def candidates(self, trial: Trial) -> Attempts:
        def draft_at(pinned: bool) -> route.Draft | Culprit:
            if not isinstance(draft := self._drafts.offer(trial, pinned), route.Draft):
                return draft
            if backend_class(trial.target).is_fully_dynamic:
                return draft.then(with_exact_resizing(draft.graph))
            return _unrolled(draft, trial.evidence) if pinned else draft

        if self.sites:
            yield from route.candidates(trial, draft_at)
        if self.sites and trial.target.is_float_only and trial.wants("graphdef"):
            yield from self.text_graph.candidates(trial)


def _unrolled(draft: route.Draft, evidence: Evidence) -> route.Draft:
    """The loops over the batch hide the sizes that OpenCV's and LiteRT's own suppression needs."""

    def unroll(node: Node) -> Results:
        with contextlib.suppress(Decline):
            return unroll_loop(node) if node.op == "Loop" else None
        return None

    inputs = [
        Value(value.dtype, evidence.shapes.get(value.name, value.shape), value.name) for value in draft.graph.inputs
    ]
    return draft.then(rebuild(draft.graph, unroll, inputs))
