"""The pipe format: one line of JSON, then the raw bytes of each array and byte string that it mentions."""

from __future__ import annotations

import json
from typing import IO, Any

import numpy as np

_BLOB = "__blob__"


def send(stream: IO[bytes], message: Any) -> None:
    blobs: list[Any] = []

    def detach(value: Any) -> dict[str, Any]:
        if isinstance(value, bytes):
            blobs.append(value)
            return {_BLOB: len(value)}
        array = np.asarray(value, order="C")
        array = array.astype(str) if array.dtype == object else array
        blobs.append(array.reshape(-1).view(np.uint8).data if array.size else b"")
        return {_BLOB: array.nbytes, "dtype": array.dtype.str, "shape": array.shape}

    stream.write(json.dumps(message, default=detach).encode() + b"\n")
    for blob in blobs:
        stream.write(blob)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    def attach(entry: dict[str, Any]) -> Any:
        if not isinstance(entry.get(_BLOB), int):
            return entry
        blob = stream.read(entry[_BLOB])
        if len(blob) < entry[_BLOB]:
            raise EOFError
        return np.frombuffer(blob, entry["dtype"]).reshape(entry["shape"]) if "dtype" in entry else blob

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=attach)
