"""Puts into a model that was written what the source held beside its graph, and what the user says about it."""

import base64
import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from doctor.errors import UsageError
from doctor.formats.source import Notes
from doctor.hints import Hints
from doctor.proof.candidate import Candidate, Step
from doctor.proof.data import by_input

if TYPE_CHECKING:
    from doctor.formats.tflite import TFLiteSource
    from doctor.proof.subject import Subject

LABELS = "labels.txt"
_FOLDER = "files"
_KEPT = Step("keep-metadata", "carried over the source's metadata")
_BGR = "MediaPipe and ML Kit feed RGB, and the model takes BGR"


def read_labels(hints: Hints) -> list[str] | None:
    """One on each line. A blank line inside the file is a class with no name."""
    if hints.labels is None:
        return None
    try:
        content = Path(hints.labels).expanduser().read_bytes()
        encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        lines = re.split(r"\r\n|\r|\n", content.decode(encoding).rstrip())
    except OSError as error:
        raise UsageError(f"--labels {hints.labels}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"--labels {hints.labels} is not UTF-8 text") from error
    if not any(lines):
        raise UsageError(f"--labels {hints.labels} is empty")
    return lines


def annotated(candidate: Candidate, subject: Subject, is_rewritten: bool = False) -> Candidate:
    """The candidate's file is changed in place, so this comes before its proof."""
    hints, notes, path = subject.hints, subject.source.notes(), candidate.folder / candidate.model
    labels = read_labels(hints)
    # With --data, these two options may be there only to prepare it, and a sound file is left alone.
    is_asked = labels is not None or bool(hints.mean and not hints.data)
    if not is_asked and not (notes and (is_rewritten or candidate.steps)):
        return candidate
    if labels is not None:
        notes = replace(notes, files={**notes.files, LABELS: "".join(f"{line}\n" for line in labels).encode()})
    steps: list[Step] = []
    if path.suffix == ".tflite":
        steps = _into_tflite(path, subject, notes, labels, is_asked)
    elif path.suffix == ".onnx" and (labels or subject.source.format != "onnx") and notes:
        _into_onnx(path, notes)
        steps = [Step("write-metadata", f"wrote the labels as the property `{LABELS}`") if labels else _KEPT]
    return replace(candidate, steps=tuple(dict.fromkeys((*candidate.steps, *steps))))


def _into_onnx(path: Path, notes: Notes) -> None:
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    for name, content in {**notes.properties, **notes.files}.items():
        try:
            properties[name] = content.decode()
        except UnicodeDecodeError:
            properties[f"{name}.base64"] = base64.b64encode(content).decode()
    onnx.helper.set_model_props(model, properties)
    model.doc_string = model.doc_string or notes.description
    path.write_bytes(model.SerializeToString())


def _into_tflite(
    path: Path, subject: Subject, notes: Notes, labels: Sequence[str] | None, is_asked: bool
) -> list[Step]:
    from doctor.formats import task_metadata, tflite_metadata
    from doctor.formats.tflite import TFLiteSource, parse
    from doctor.formats.tflite_files import entries_of, set_entry, write_tflite

    file = TFLiteSource(path, "tflite", [], parse(path, path.read_bytes()))
    source = subject.source if isinstance(subject.source, TFLiteSource) else None
    stored = entries_of(source.model).get(tflite_metadata.ENTRY) if source else None
    entries = {name: content for name, content in notes.properties.items() if name != tflite_metadata.PROPERTY}
    metadata = tflite_metadata.decode(stored) if stored else None
    steps = [_KEPT] if subject.source.notes() else []
    if is_asked or metadata:
        arranged = task_metadata.rearranged(metadata, source, file)
        if is_asked:
            steps.append(_describe(arranged, file, subject, labels))
        stored = stored if arranged == metadata else tflite_metadata.encode(arranged)
    for name, content in (entries | ({tflite_metadata.ENTRY: stored} if stored else {})).items():
        set_entry(file.model, name, content)
    file.model.description = notes.description or file.model.description
    write_tflite(file.model, path, notes.files)
    return steps


def _describe(metadata: dict, file: TFLiteSource, subject: Subject, labels: Sequence[str] | None) -> Step:
    from doctor.formats import task_metadata

    means, stds = by_input(subject, subject.hints.mean, "--mean"), by_input(subject, subject.hints.std, "--std")
    limit = task_metadata.describe_pictures(metadata, file, {name: (means[name], stds[name]) for name in means})
    if labels:
        task_metadata.describe_labels(metadata, file, LABELS, len(labels))
    else:
        task_metadata.describe_detections(metadata, file)
    limit = limit or (_BGR if subject.hints.channels == "bgr" else None)
    return Step("write-metadata", "wrote the metadata that MediaPipe Tasks and ML Kit read", limit=limit)


def files_beside(subject: Subject) -> dict[str, Path]:
    """The files that were packed in the source, under plain names in a folder of their own."""
    written: dict[str, Path] = {}
    for name, content in subject.source.notes().files.items():
        plain = re.sub(r"[^\w.-]|^\.", "_", name)[-100:]
        path = written[f"{_FOLDER}/{plain}"] = subject.session.folder() / "file"
        path.write_bytes(content)
    return written
