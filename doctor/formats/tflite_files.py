"""What a TFLite file holds beside its graph: named entries, and a zip of files such as labels. Also writes the file."""

import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor import limits
from doctor.formats import tflite_metadata
from doctor.formats.source import Notes
from doctor.formats.tflite import listed, text

_ALIGNMENT = 16
# Labels and vocabularies are far smaller, and a zip can claim any size.
_MOST_ATTACHED_BYTES = 2**28
# What converters say of the file that they wrote, which is not true of another.
_CONVERTERS_OWN = (
    "min_runtime_version", "CONVERSION_METADATA", "buffer_location", "reduced_precision_support",
    "keep_stablehlo_constant", "OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata",
)  # fmt: skip
_CONVERTERS_DESCRIPTION = re.compile(r"(MLIR|TOCO) Converted\.|model-doctor")


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        """The schema asks for 16-byte alignment, which the generated Python leaves out."""
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


def write_tflite(model: Any, path: Path, files: Mapping[str, bytes] | None = None) -> None:
    """Raises OverflowError for a model that is too large."""
    plain, model.buffers = model.buffers, [_AlignedBuffer() for _ in model.buffers]
    for old, new in zip(plain, model.buffers, strict=True):
        new.data = old.data
    size = sum(len(buffer.data) + 64 for buffer in model.buffers if buffer.data is not None)
    if size > limits.MAX_PROTOBUF_BYTES:
        raise OverflowError("a flatbuffer cannot hold more than 2 GiB")
    builder = flatbuffers.Builder(size + 256 * sum(len(listed(graph.tensors)) for graph in model.subgraphs) + 1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(memoryview(builder.Bytes)[builder.Head() :])
    if files:
        # MediaPipe maps these files in place, so they must not be compressed.
        with zipfile.ZipFile(path, "a", zipfile.ZIP_STORED) as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content)


def entries_of(model: Any) -> dict[str, bytes]:
    named = [entry for entry in listed(model.metadata) if entry.buffer < len(model.buffers)]
    contents = {text(entry.name): model.buffers[entry.buffer].data for entry in named}
    return {name: b"" if data is None else bytes(data) for name, data in contents.items()}


def set_entry(model: Any, name: str, content: bytes) -> None:
    entry = next((each for each in listed(model.metadata) if text(each.name) == name), None)
    if entry is None:
        model.metadata = [*listed(model.metadata), entry := schema.MetadataT()]
    else:
        model.buffers[entry.buffer].data = None
    entry.name, entry.buffer = name.encode(), len(model.buffers)
    model.buffers.append(schema.BufferT())
    model.buffers[-1].data = np.frombuffer(content, np.uint8)


def notes_of(model: Any, path: Path) -> Notes:
    properties = {name: content for name, content in entries_of(model).items() if name not in _CONVERTERS_OWN}
    if metadata := tflite_metadata.decode(properties.get(tflite_metadata.ENTRY, b"")):
        del properties[tflite_metadata.ENTRY]
        properties[tflite_metadata.PROPERTY] = json.dumps(metadata).encode()
    description = text(model.description)
    return Notes(
        "" if _CONVERTERS_DESCRIPTION.fullmatch(description) else description, properties, attached_files(path)
    )


def attached_files(path: Path) -> dict[str, bytes]:
    """A zip that is damaged counts as none: the model runs without it."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if sum(member.file_size for member in members) > _MOST_ATTACHED_BYTES:
                return {}
            return {member.filename: archive.read(member) for member in members}
    except zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, EOFError:
        return {}
