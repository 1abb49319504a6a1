"""A detector as a text graph for OpenCV 4: beside the whole model, or in its place where OpenCV cannot run that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import Unrepairable, contained
from doctor.formats.graphdef.graph import GraphIndex, data_inputs, node_of
from doctor.formats.tensorflow_protos import GraphDef
from doctor.ports import TO_NCHW, Arrays, Binding, Port
from doctor.proof.candidate import Candidate, Step
from doctor.proof.evidence import Evidence
from doctor.proof.trial import Attempts, Culprit, Trial
from doctor.proof.verify import Proof, Verifier
from doctor_fixers.engine.route import pinning_step
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.onnx.shaping import require
from doctor_fixers.sources.tensorflow.convert.suppression_site import SuppressionSite
from doctor_fixers.sources.tensorflow.detection.crops import KEEP_CROPS_INSIDE
from doctor_fixers.sources.tensorflow.detection.opencv_layers import (
    CANDIDATES_PER_ROW,
    OUTPUT,
    as_source_outputs,
    in_opencv_layers,
)
from doctor_fixers.sources.tensorflow.detection.scopes import Tracer
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen
from doctor_fixers.sources.tensorflow.opencv_route import write_graph

_FILES = {"model": "text-graph/model.pb", "config": "text-graph/graph.pbtxt"}
_ROLES = ("scores", "boxes", "classes")


@contextmanager
def _declining() -> Iterator[None]:
    """Whatever is in the way of a text graph must not cost the user the other routes."""
    with contained():
        try:
            yield
        except Decline as reason:
            raise Unrepairable(str(reason)) from reason


class TextGraph:
    def __init__(self, frozen: Frozen, sites: Sequence[SuppressionSite], evidence: Evidence) -> None:
        self._frozen, self._sites, self._evidence = frozen, sites, evidence
        self._session = evidence.subject.session
        ports = [Port(port.name, port.dtype, evidence.shapes[port.name]) for port in evidence.subject.inputs]
        self._network = frozen.with_shapes(ports).network
        key, name = next(iter(self._network.inputs.items()))
        self._picture = Binding(key, node_of(name), TO_NCHW, dtype="float32")

    def companion(self, trial: Trial) -> tuple[dict[str, Any], dict[str, Path]]:
        """The manifest's entry and the files, if OpenCV finds with them what TensorFlow finds."""
        self._session.progress(f"{trial.target.label}: writing the text graph")
        try:
            with _declining():
                proto, size = self._layers
                write_graph(proto, folder := self._session.folder(), with_text_graph=True)
                edges = (self._picture,), (Binding(OUTPUT, OUTPUT),)
                proof = self._proof(Candidate(folder, "model.pb", *edges, "graph.pbtxt"), trial)
        except Unrepairable as reason:
            return {"text_graph": {"failure": str(reason)}}, {}
        limits = self._limits("boxes can reach past the picture: clip them to [0, 1], and drop the empty ones")
        if any(step.fixer == KEEP_CROPS_INSIDE for step in self._frozen.steps):
            limits.append("it was compared with TensorFlow's crops kept inside the picture")
        described = {"input": self._picture.to_json(), "size": list(size), "output": OUTPUT}
        entry = {**_FILES, **described, "limits": limits, "samples": proof.samples, "error": proof.outcome.error}
        return {"text_graph": entry}, {name: folder / Path(name).name for name in _FILES.values()}

    def candidates(self, trial: Trial) -> Attempts:
        """The whole model, with the source's outputs."""
        what, folder = "OpenCV's own detection layers", self._session.folder()
        try:
            with _declining():
                proto = GraphDef(node=self._layers[0].node)
                roles = self._roles()
        except Unrepairable as reason:
            trial.note(what, str(reason))
            if reason.node:
                yield Culprit.of(reason)
            return
        names = as_source_outputs(proto, self._sites[-1], self._first_class(roles))
        write_graph(proto, folder, with_text_graph=not trial.goal.format)
        limit = "; ".join(self._limits("a box outside the picture keeps its row")) or None
        steps = (
            pinning_step(trial, self._evidence.shapes),
            Step("opencv-detector", f"wrote it in {what}", limit=limit),
        )
        candidate = Candidate(
            folder,
            "model.pb",
            (self._picture,),
            tuple(Binding(key, names[role]) for key, role in roles.items()),
            None if trial.goal.format else "graph.pbtxt",
            steps=(*self._frozen.steps, *filter(None, steps)),
            pinned=True,
        )
        if trial.run(candidate, what).works:
            yield candidate

    @cached_property
    def _layers(self) -> tuple[Any, tuple[int, ...]]:
        require(all(shape[:1] == (1,) for shape in self._evidence.shapes.values()), "it takes one picture at a time")
        return in_opencv_layers(self._network, self._sites, self._tracer(), self._session)

    def _tracer(self) -> Tracer:
        return Tracer(self._network, self._evidence.search.feeds[0], self._session.worker("tensorflow"))

    def _roles(self) -> dict[str, str]:
        """Which of the last stage's results each of the source's outputs is."""
        graph = GraphIndex(self._network.proto)
        known = {port.name: role for role, port in self._sites[-1].outputs if role in (*_ROLES, "count")}
        roles = {}
        for key, name in self._network.outputs.items():
            read = {name, *(each for node in graph.upstream([name], known) for each in data_inputs(node))}
            roles[key] = [known[each] for each in read & known.keys()]
        if others := [key for key, found in roles.items() if len(found) != 1]:
            advice = "ask for the boxes, scores, classes and count alone, with --output"
            raise Unrepairable("OpenCV's detection layer has no such output", others[0], advice)
        return {key: found[0] for key, found in roles.items()}

    def _first_class(self, roles: dict[str, str]) -> float:
        """What the source adds to the stage's classes, which count from 0."""
        inner = [port.name for role, port in self._sites[-1].outputs if role == "classes"]
        outer = [self._network.outputs[key] for key, role in roles.items() if role == "classes"]
        values = self._tracer()([*inner, *outer])
        return float((values[outer[0]] - values[inner[0]]).max()) if outer else 0.0

    def _proof(self, candidate: Candidate, trial: Trial) -> Proof:
        last, trace = self._sites[-1], self._tracer()
        tensors = {role: port.name for role, port in last.outputs if role in _ROLES}
        require(len(tensors) == len(_ROLES), "it needs the boxes, the scores and the classes among the outputs")

        def detections(feed: Arrays) -> tuple[Arrays, Arrays] | None:
            [got] = candidate.run(trial.worker, [feed])[0]
            values = trace(tensors.values(), {name: feed[key] for key, name in self._network.inputs.items()})
            pair = _comparable(got[OUTPUT].reshape(-1, 7), {role: values[tensors[role]] for role in _ROLES}, last)
            return pair if any(side["scores"].any() for side in pair) else None

        proof = Verifier(trial).prove_view(detections)
        require(proof.outcome.works and not proof.doubt, proof.doubt or str(proof.outcome))
        return proof

    def _limits(self, if_clipped_late: str) -> list[str]:
        site = self._sites[-1]
        limits = [if_clipped_late] if site.clipping in ("after", "only") else []
        if site.classes > 1:
            limits.append(f"only the best {CANDIDATES_PER_ROW * site.total} boxes of each class take part")
        if site.classes > 1 and site.per_class < site.total:
            limits.append(f"one class can have more than the source's {site.per_class} rows")
        return limits


def _comparable(rows: np.ndarray, want: Arrays, site: SuppressionSite) -> tuple[Arrays, Arrays]:
    """OpenCV's rows in TensorFlow's form, after what its limits leave to the caller."""
    rows = rows[rows[:, 1] > 0]
    is_full = len(rows) == site.total
    boxes = rows[:, [4, 3, 6, 5]] if site.clipping == "never" else rows[:, [4, 3, 6, 5]].clip(0, 1)
    places = np.tril(rows[:, 1:2] == rows[:, 1]).sum(axis=1)
    kept = (places <= site.per_class) & ((boxes[:, 2:] > boxes[:, :2]).all(axis=1) | (site.clipping == "only"))
    got = {"scores": rows[kept, 2], "boxes": boxes[kept], "classes": rows[kept, 1] - 1}
    # TensorFlow fills the place of a dropped row from further down the list.
    length = max(kept.sum(), 1) if is_full else site.total
    padded = {role: np.pad(v, [(0, length - len(v)), *[(0, 0)] * (v.ndim - 1)])[None] for role, v in got.items()}
    return padded, {role: value[:, :length] for role, value in want.items()}
