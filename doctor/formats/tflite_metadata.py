"""The flatbuffer that describes a model to MediaPipe Tasks and ML Kit, as plain dictionaries and lists.

The layout is that of version 1.5 of TensorFlow Lite's metadata schema, for which LiteRT ships no Python.
"""

import struct
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

ENTRY = "TFLITE_METADATA"
# Its name in other formats, where it is JSON.
PROPERTY = "tflite_metadata"
_IDENTIFIER = b"M001"
_ROOT = "ModelMetadata"
# Each table's fields in order. `[x]` is a vector. A union takes two places, and is a dictionary with one key here.
_TABLES = {
    _ROOT: "name:string description:string version:string subgraph_metadata:[SubGraphMetadata] author:string "
    "license:string associated_files:[AssociatedFile] min_parser_version:string",
    "SubGraphMetadata": "name:string description:string input_tensor_metadata:[TensorMetadata] "
    "output_tensor_metadata:[TensorMetadata] associated_files:[AssociatedFile] input_process_units:[ProcessUnit] "
    "output_process_units:[ProcessUnit] input_tensor_groups:[TensorGroup] output_tensor_groups:[TensorGroup] "
    "custom_metadata:[CustomMetadata]",
    "TensorMetadata": "name:string description:string dimension_names:[string] content:Content "
    "process_units:[ProcessUnit] stats:Stats associated_files:[AssociatedFile]",
    "AssociatedFile": "name:string description:string type:FileType locale:string version:string",
    "Content": "content_properties:ContentProperties range:ValueRange",
    "FeatureProperties": "",
    "ImageProperties": "color_space:ColorSpace default_size:ImageSize",
    "ImageSize": "width:uint32 height:uint32",
    "BoundingBoxProperties": "index:[uint32] type:BoxType coordinate_type:CoordinateType",
    "AudioProperties": "sample_rate:uint32 channels:uint32",
    "ValueRange": "min:int32 max:int32",
    "ProcessUnit": "options:ProcessOptions",
    "NormalizationOptions": "mean:[float32] std:[float32]",
    "ScoreCalibrationOptions": "score_transformation:ScoreTransformation default_score:float32",
    "ScoreThresholdingOptions": "global_score_threshold:float32",
    "BertTokenizerOptions": "vocab_file:[AssociatedFile]",
    "SentencePieceTokenizerOptions": "sentencePiece_model:[AssociatedFile] vocab_file:[AssociatedFile]",
    "RegexTokenizerOptions": "delim_regex_pattern:string vocab_file:[AssociatedFile]",
    "Stats": "max:[float32] min:[float32]",
    "TensorGroup": "name:string tensor_names:[string]",
    "CustomMetadata": "name:string data:[uint8]",
}
_UNIONS = {
    "ContentProperties": ("FeatureProperties", "ImageProperties", "BoundingBoxProperties", "AudioProperties"),
    "ProcessOptions": (
        "NormalizationOptions", "ScoreCalibrationOptions", "ScoreThresholdingOptions", "BertTokenizerOptions",
        "SentencePieceTokenizerOptions", "RegexTokenizerOptions",
    ),
}  # fmt: skip
_ENUMS = {
    "FileType": (
        "UNKNOWN", "DESCRIPTIONS", "TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS", "TENSOR_AXIS_SCORE_CALIBRATION",
        "VOCABULARY", "SCANN_INDEX_FILE",
    ),
    "ColorSpace": ("UNKNOWN", "RGB", "GRAYSCALE"),
    "BoxType": ("UNKNOWN", "BOUNDARIES", "UPPER_LEFT", "CENTER"),
    "CoordinateType": ("RATIO", "PIXEL"),
    "ScoreTransformation": ("IDENTITY", "LOG", "INVERSE_LOGISTIC"),
}  # fmt: skip
_NUMBERS = {
    "uint8": number_types.Uint8Flags,
    "int32": number_types.Int32Flags,
    "uint32": number_types.Uint32Flags,
    "float32": number_types.Float32Flags,
}
_OFFSET_BYTES = 4


def _fields(table: str) -> list[tuple[int, str, str]]:
    """The place, name and type of each. A union's place is that of its value, after that of its kind."""
    fields, place = [], 0
    for name, _, kind in (field.partition(":") for field in _TABLES[table].split()):
        place += kind in _UNIONS
        fields.append((place, name, kind))
        place += 1
    return fields


def decode(content: bytes) -> dict[str, Any] | None:
    """None if it is damaged, or of a newer schema."""
    try:
        return _read(Table(content, 0), 0, _ROOT) if content[4:8] == _IDENTIFIER else None
    except struct.error, IndexError, TypeError, ValueError:
        return None


def _read(holder: Table, position: int, kind: str) -> Any:
    if kind in _NUMBERS:
        return holder.Get(_NUMBERS[kind], position)
    if kind in _ENUMS:
        return _ENUMS[kind][_read(holder, position, "uint8")]
    if kind == "string":
        return holder.String(position).decode(errors="replace")
    start = holder.Indirect(position)
    if kind.startswith("["):
        inner, count = kind[1:-1], _read(holder, start, "uint32")
        width = _NUMBERS[inner].bytewidth if inner in _NUMBERS else _OFFSET_BYTES
        return [_read(holder, start + _OFFSET_BYTES + width * index, inner) for index in range(count)]
    table, found = Table(holder.Bytes, start), {}

    def position_of(place: int) -> int:
        return start + offset if (offset := table.Offset(4 + 2 * place)) else 0

    for place, name, inner in _fields(kind):
        if position_of(place) and inner in _UNIONS:
            member = _UNIONS[inner][_read(table, position_of(place - 1), "uint8") - 1]
            found[name] = {member: _read(table, position_of(place), member)}
        elif position_of(place):
            found[name] = _read(table, position_of(place), inner)
    return found


def encode(metadata: dict[str, Any]) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, metadata, _ROOT), _IDENTIFIER)
    return bytes(builder.Output())


def _write(builder: flatbuffers.Builder, content: Any, kind: str) -> int:
    """Anything but a single number. What a table or a vector points to is written before it."""
    if kind == "string":
        return int(builder.CreateString(content))
    if kind in _UNIONS:
        [(member, table)] = content.items()
        return _write(builder, table, member)
    if kind.startswith("["):
        if kind[1:-1] in _NUMBERS:
            return int(builder.CreateNumpyVector(np.array(content, kind[1:-1])))
        offsets = [_write(builder, item, kind[1:-1]) for item in content]
        builder.StartVector(_OFFSET_BYTES, len(offsets), _OFFSET_BYTES)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())
    fields = [field for field in _fields(kind) if field[1] in content]
    inner = {name: _write(builder, content[name], own) for _, name, own in fields if own not in _NUMBERS | _ENUMS}
    builder.StartObject(max((place + 1 for place, _, _ in fields), default=0))
    for place, name, own in fields:
        if own in _UNIONS:
            builder.PrependUint8Slot(place - 1, 1 + _UNIONS[own].index(next(iter(content[name]))), 0)
        if own in _NUMBERS:
            builder.PrependSlot(_NUMBERS[own], place, content[name], 0)
        elif own in _ENUMS:
            builder.PrependUint8Slot(place, _ENUMS[own].index(content[name]), 0)
        else:
            builder.PrependUOffsetTRelativeSlot(place, inner[name], 0)
    return int(builder.EndObject())
