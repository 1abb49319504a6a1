"""Writes the text graph beside a detector's ONNX file, if OpenCV finds with it what TensorFlow finds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from doctor.agreement import errors_of
from doctor.candidate import Candidate
from doctor.errors import RuntimeFailure
from doctor.graphdef.graph import node_of
from doctor.ports import TO_NCHW, Arrays, Binding, Port
from doctor.trial import Trial
from doctor_fixers.detection.crops import KEEP_CROPS_INSIDE
from doctor_fixers.detection.scopes import Tracer
from doctor_fixers.detection.stage import Stage
from doctor_fixers.detection.text_graph import CANDIDATES_PER_ROW, OUTPUT, text_graph
from doctor_fixers.onnx.graph import Decline
from doctor_fixers.onnx.shaping import require
from doctor_fixers.tensorflow.opencv_route import write_graph
from doctor_fixers.tensorflow.prepare import Frozen

_FOLDER = "text-graph"
_ROLES = ("scores", "boxes", "classes")
_LEAST_SAMPLES = 3
_MOST_BATCHES = 3


def companion(frozen: Frozen, stages: Sequence[Stage], trial: Trial) -> tuple[dict[str, Any], dict[str, Path]]:
    """The manifest's entry, and the files."""
    trial.session.progress(f"{trial.target.label}: writing the text graph")
    try:
        entry, folder = _verified(frozen, stages, trial)
    except (Decline, RuntimeFailure) as reason:
        return {"text_graph": {"failure": str(reason)}}, {}
    files = {key: f"{_FOLDER}/{name}" for key, name in (("model", "model.pb"), ("config", "graph.pbtxt"))}
    return {"text_graph": files | entry}, {name: folder / Path(name).name for name in files.values()}


def _verified(frozen: Frozen, stages: Sequence[Stage], trial: Trial) -> tuple[dict[str, Any], Path]:
    evidence, last, folder = trial.evidence, stages[-1], trial.session.folder()
    tensors = {role: port.name for role, port in last.outputs if role in _ROLES}
    require(len(tensors) == len(_ROLES), "it needs the boxes, the scores and the classes among the outputs")
    require(all(shape[:1] == (1,) for shape in evidence.shapes.values()), "it takes one picture at a time")
    piece = frozen.with_shapes([Port(p.name, p.dtype, evidence.shapes[p.name]) for p in evidence.subject.inputs]).piece
    trace = Tracer(piece, evidence.search.feeds[0], trial.session.worker("tensorflow"))
    proto, size = text_graph(piece, stages, trace, trial.session)
    write_graph(proto, folder, with_text_graph=True)
    [(key, name)] = piece.inputs.items()
    picture = Binding(key, node_of(name), TO_NCHW, dtype="float32")
    candidate = Candidate(folder, "model.pb", (picture,), (Binding(OUTPUT, OUTPUT),), "graph.pbtxt")
    errors, toss_ups = list[float](), 0
    for feeds in (evidence.proof(index).feeds for index in range(_MOST_BATCHES)):
        for feed, got in zip(feeds, candidate.run(trial.worker, feeds)[0], strict=True):
            values = trace(tensors.values(), {name: feed[key]})
            want = {role: values[tensors[role]] for role in _ROLES}
            found = errors_of(*_comparable(got[OUTPUT].reshape(-1, 7), want, last), evidence.tolerance)
            error = max((found or {}).values(), default=0)
            require(error <= evidence.tolerance, f"its detections are off by {error:.2g} of their range")
            toss_ups += found is None
            errors += [error] * bool(found and want["scores"].any())
        if len(errors) >= max(_LEAST_SAMPLES, 2 * toss_ups):
            entry = {"input": picture.to_json(), "size": list(size), "output": OUTPUT}
            return entry | {"limits": _limits(frozen, last), "samples": len(errors), "error": max(errors)}, folder
    raise Decline(
        "a few of its rows differ on too many inputs"
        if toss_ups
        else "the inputs tried have no objects to check it on; give real ones with --data"
    )


def _comparable(rows: np.ndarray, want: Arrays, stage: Stage) -> tuple[Arrays, Arrays]:
    """OpenCV's rows in TensorFlow's form, after what `_limits` leaves to the caller."""
    rows = rows[rows[:, 1] > 0]
    is_full = len(rows) == stage.total
    boxes = rows[:, [4, 3, 6, 5]] if stage.clipping == "never" else rows[:, [4, 3, 6, 5]].clip(0, 1)
    places = np.tril(rows[:, 1:2] == rows[:, 1]).sum(axis=1)
    kept = (places <= stage.per_class) & ((boxes[:, 2:] > boxes[:, :2]).all(axis=1) | (stage.clipping == "only"))
    got = {"scores": rows[kept, 2], "boxes": boxes[kept], "classes": rows[kept, 1] - 1}
    # TensorFlow fills the place of a dropped row from further down the list.
    length = max(kept.sum(), 1) if is_full else stage.total
    padded = {role: np.pad(v, [(0, length - len(v)), *[(0, 0)] * (v.ndim - 1)])[None] for role, v in got.items()}
    return padded, {role: value[:, :length] for role, value in want.items()}


def _limits(frozen: Frozen, stage: Stage) -> list[str]:
    classes = (stage.inputs["scores"].shape or ())[2] or 0
    limits = []
    if stage.clipping in ("after", "only"):
        limits.append("boxes can reach past the picture: clip them to [0, 1], and drop the empty ones")
    if classes > 1:
        limits.append(f"only the best {CANDIDATES_PER_ROW * stage.total} boxes of each class take part")
    if classes > 1 and stage.per_class < stage.total:
        limits.append(f"one class can have more than the source's {stage.per_class} rows")
    if any(step.fixer == KEEP_CROPS_INSIDE for step in frozen.steps):
        limits.append("it was compared with TensorFlow's crops kept inside the picture")
    return limits
