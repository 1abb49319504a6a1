"""TFLite Micro."""

from __future__ import annotations

import contextlib
import re
from importlib import metadata
from pathlib import Path
from typing import Any, Iterator

from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from .calls import run_all
from .logs import logged

# Pages that are never written cost nothing.
_AMPLE = 2**30
_ALIGNMENT = 16


def version() -> str:
    """The wheel's day, from a version such as 0.dev20261023182759."""
    stamp = metadata.version("tflite-micro").partition("dev")[2]
    return f"{stamp[:4]}.{int(stamp[4:6])}.{int(stamp[6:8])}"


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
) -> dict[str, Any]:
    content = Path(model).read_bytes()
    fed, fetched = _positions(content, "Inputs"), _positions(content, "Outputs")

    def predict(feed: dict[str, Any]) -> list[Any]:
        for name, value in feed.items():
            interpreter.set_input(value, fed[name])
        interpreter.invoke()
        return [interpreter.get_output(fetched[name]) for name in outputs]

    with _explained():
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=_AMPLE)
        return run_all(predict, feeds, outputs, states, rounds)


def measure(model: str) -> dict[str, Any]:
    content = Path(model).read_bytes()
    with _explained():
        interpreter = runtime.Interpreter.from_bytes(content, arena_size=_AMPLE)
    with logged() as read:
        interpreter.print_allocations()
        used = dict(re.findall(r"Arena allocation (total|head) (\d+)", read()))
    return {
        "arena_bytes": _least_arena(content, int(used["total"])),
        "tensor_bytes": int(used["head"]),
        "input_positions": _positions(content, "Inputs"),
        "output_positions": _positions(content, "Outputs"),
    }


def _least_arena(content: bytes, used: int) -> int:
    """Planning needs room of its own, which is free again afterwards and so is not counted as used."""
    spare = 4 * _ALIGNMENT
    while used + spare < _AMPLE:
        with logged(), contextlib.suppress(RuntimeError):
            runtime.Interpreter.from_bytes(content, arena_size=used + spare)
            # An arena that starts at an odd address loses its first bytes.
            return used + spare + _ALIGNMENT
        spare += spare // 4
    return _AMPLE


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    with logged() as read:
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError(f"{error}: {read()}") from error


def _positions(content: bytes, side: str) -> dict[str, int]:
    """The place of each input or output, under its tensor's name and under the first signature's name for it."""

    def entries(table: Any) -> list[Any]:
        return [getattr(table, side)(index) for index in range(getattr(table, f"{side}Length")())]

    model = schema.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    tensors = entries(graph)
    names = [(graph.Tensors(index).Name() or f"tensor_{index}".encode(), index) for index in tensors]
    if model.SignatureDefsLength():
        names += [(entry.Name(), entry.TensorIndex()) for entry in entries(model.SignatureDefs(0))]
    return {name.decode(errors="replace"): tensors.index(index) for name, index in names if index in tensors}
