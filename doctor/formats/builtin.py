"""Registers the built-in readers, as any pack would. Each format's module is imported only when it is needed."""

import zipfile
from pathlib import Path

from doctor.errors import UnreadableModel
from doctor.formats.keras.architecture import looks_like_architecture
from doctor.formats.layered.pairs import claims_caffe, claims_darknet
from doctor.formats.reader import Reader
from doctor.formats.sniff import sniff
from doctor.registry import add_reader

_SOURCES = "doctor_fixers.sources"


def _kind(path: Path) -> str:
    try:
        return sniff(path)
    except UnreadableModel:
        return ""


def _is_keras(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return (path / "config.json").is_file() and (path / "model.weights.h5").is_file()
    if (kind := _kind(path)) != "zip":
        return kind == "hdf5" or looks_like_architecture(head)
    with zipfile.ZipFile(path) as archive:
        return "config.json" in archive.namelist()


def names_checkpoint(path: Path) -> bool:
    """A data shard is bare numbers, and a prefix is no file at all, so these two go by their neighbours."""
    prefix = str(path).rpartition(".data-")[0] if path.exists() else str(path)
    return bool(prefix) and Path(f"{prefix}.index").is_file()


def _is_tensorflow(path: Path, head: bytes) -> bool:
    kinds = ("graphdef", "meta-graph", "saved-model", "checkpoint-file")
    return path.is_dir() or names_checkpoint(path) or _kind(path).startswith(kinds)


add_reader(
    Reader(
        "onnx",
        {"onnx": "ONNX model"},
        claims=lambda path, head: _kind(path) == "onnx",
        read="doctor.formats.onnx:read_onnx",
        subject=f"{_SOURCES}.onnx.subject:OnnxSubject",
        framework="ort",
        suffixes=(".onnx",),
    )
)
add_reader(
    Reader(
        "tflite",
        {"tflite": "TFLite model"},
        claims=lambda path, head: _kind(path) == "tflite",
        read="doctor.formats.tflite:read_tflite",
        subject=f"{_SOURCES}.tflite.subject:TFLiteSubject",
        framework="litert",
        suffixes=(".tflite", ".lite"),
    )
)
add_reader(
    Reader(
        "keras",
        {"keras": "Keras model"},
        claims=_is_keras,
        read="doctor.formats.keras.files:read_keras",
        subject=f"{_SOURCES}.tensorflow.keras.subject:KerasSubject",
        framework="tensorflow",
        suffixes=(".keras", ".h5", ".hdf5"),
        configured=("keras",),
    )
)
add_reader(
    Reader(
        "tensorflow",
        {
            "graphdef": "frozen TensorFlow graph",
            "graphdef-text": "TensorFlow text graph",
            "checkpoint": "TensorFlow checkpoint",
            "saved-model": "TensorFlow SavedModel",
        },
        claims=_is_tensorflow,
        read="doctor.formats.tensorflow:read_tensorflow",
        subject=f"{_SOURCES}.tensorflow.subject:TensorFlowSubject",
        framework="tensorflow",
        suffixes=(".pb", ".meta"),
        configured=("graphdef",),
        is_asked_last=True,
    )
)
add_reader(
    Reader(
        "caffe",
        {"caffe": "Caffe model"},
        claims=claims_caffe,
        read="doctor.formats.layered.caffe:read_caffe",
        subject=f"{_SOURCES}.caffe.subject:CaffeSubject",
        suffixes=(".caffemodel",),
        configured=("caffe",),
    )
)
add_reader(
    Reader(
        "darknet",
        {"darknet": "Darknet model"},
        claims=claims_darknet,
        read="doctor.formats.layered.darknet:read_darknet",
        subject=f"{_SOURCES}.darknet.subject:DarknetSubject",
        suffixes=(".weights",),
        configured=("darknet",),
    )
)
