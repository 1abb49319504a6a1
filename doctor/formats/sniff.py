"""Tells what a file is from its bytes. Names and extensions are not evidence."""

import itertools
import mmap
import os
import re
import zipfile
from pathlib import Path

from doctor.errors import UnreadableModel
from doctor.formats import wire
from doctor.formats.pytorch import refuse_pytorch

_TEXT_GRAPH = re.compile(r"^\s*(node|versions|library)\s*:?\s*[{<]", re.MULTILINE)
_FOREIGN_TEXT = (
    (r"\A\s*<(!doctype|html|\?xml|head|body)", "a saved web page, not a model; download the raw file", "FILE001"),
    (r"^\s*item\s*:?\s*\{", "a label map, not a graph; it only names the classes", "CV003"),
    (r"^\s*(model|train_config)\s*:?\s*\{", "a training pipeline.config, not a graph", "CV003"),
    (r"^\s*(net|train_net|base_lr)\s*:", "a Caffe solver, not a network; name the caffemodel", "FILE006"),
)
_MOST_COPIED_BYTES = 64 * 2**20
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")


def mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        # Windows lets no one replace, move or delete a mapped file, so one of modest size is copied to memory.
        if os.name == "nt" and 0 < (size := path.stat().st_size) < _MOST_COPIED_BYTES:
            file.readinto(copy := mmap.mmap(-1, size))
            return copy
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def sniff(path: Path) -> str:
    """One of: onnx, tflite, graphdef, graphdef-text, meta-graph, saved-model, checkpoint-file, hdf5, zip, tar."""
    if not path.is_file():
        raise UnreadableModel(f"{path}: {'not a regular file' if path.exists() else 'no such file'}", "FILE010")
    if not path.stat().st_size:
        raise UnreadableModel(f"{path} is empty")
    content = mapped(path)
    head = content[:65536]
    if head[4:8] == b"TFL3":
        return "tflite"
    if head.startswith(b"\x89HDF"):
        return "hdf5"
    if head.startswith(b"PK\x03\x04"):
        if not zipfile.is_zipfile(path):
            raise UnreadableModel(f"{path} is a truncated zip archive")
        refuse_pytorch(path, head)
        return "zip"
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return "tar"
    if content[-8:] == _TABLE_MAGIC or head.startswith(b"model_checkpoint_path"):
        return "checkpoint-file"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head):
        return _sniff_text(path, head.decode("utf-8-sig", errors="replace"))
    if kind := _sniff_protobuf(path, content):
        return kind
    refuse_pytorch(path, head)
    for found, what, rule in (
        (head.startswith((b"\xff\xfe", b"\xfe\xff")), "UTF-16 text; save it as UTF-8", "FILE006"),
        (head[8:10] == b'{"', "a safetensors file: weights with no graph; export the model to ONNX", "FILE006"),
        (head.startswith(b"GGUF"), "a GGUF file, which is for llama.cpp", "FILE006"),
        (head.startswith(b"\x93NUMPY"), "a numpy array; pass it with --data", "FILE006"),
    ):
        if found:
            raise UnreadableModel(f"{path} is {what}", rule)
    raise UnreadableModel(f"{path} is not an ONNX, TensorFlow, Keras, TFLite, Caffe or Darknet model", "FILE006")


def _sniff_text(path: Path, text: str) -> str:
    if text.startswith("version https://git-lfs"):
        facts = ", ".join(re.findall(r"^(?:oid sha256:[0-9a-f]{64}|size \d+)", text, re.MULTILINE))
        raise UnreadableModel(f"{path} is a Git LFS pointer ({facts}), not the model; run `git lfs pull`")
    if re.search(r"^\s*(saved_model_schema_version|meta_graphs)\b", text, re.MULTILINE):
        return "saved-model-text"
    if _TEXT_GRAPH.search(text) and not re.search(r"^\s*ir_version\s*:", text, re.MULTILINE):
        return "graphdef-text"
    for pattern, what, rule in _FOREIGN_TEXT:
        if re.search(pattern, text, re.MULTILINE | re.IGNORECASE):
            raise UnreadableModel(f"{path} is {what}", rule)
    raise UnreadableModel(
        f"{path} is a text file, but not a TensorFlow text graph, a prototxt or a Darknet cfg", "FILE006"
    )


def _sniff_protobuf(path: Path, content: mmap.mmap) -> str | None:
    """These messages all parse as empty ones of each other, so go by which fields are there."""
    found: list[wire.Field] = []
    try:
        found.extend(itertools.islice(wire.fields(content, 0, len(content)), 64))
    except wire.Truncated as error:
        # How an ONNX model, a graph or a named Caffe model starts, and a Caffe model with no name.
        if content[0] in b"\x08\x0a" or content[:2] == b"\xa2\x06":
            raise UnreadableModel(f"{path} is truncated: {error}; download or copy it again") from None
        return None
    except ValueError:
        return None
    present = {(field.number, field.kind) for field in found}
    if (7, wire.DELIMITED) in present and (1, wire.DELIMITED) not in present:
        return "onnx"
    if present <= {(1, wire.VARINT), (2, wire.DELIMITED)}:
        return "saved-model" if found[-1].end - found[-1].body > 100 else None
    if found[0][:2] != (1, wire.DELIMITED):
        return None
    # A MetaGraphDef starts with one header and one graph; a GraphDef has as many first fields as nodes.
    return "meta-graph" if [field.number for field in found[:2]] == [1, 2] else "graphdef"
