"""Loads a screened architecture with its weights, in the Keras of its own generation."""

from __future__ import annotations

import contextlib
import json
import re
import traceback
import zipfile
from pathlib import Path
from typing import Any, Iterator

import numpy as np

_MOST_CHARACTERS = 240
_KERNELS = ("kernel", "depthwise_kernel")


def load(keras: Any, path: Path, config: dict[str, Any], custom: dict[str, Any]) -> Any:
    """`path` is the caller's copy: an HDF5 file, or a folder that is laid out like a `.keras` archive."""
    if path.is_file():
        import h5py

        with h5py.File(path, "r+", locking=False) as file:
            file.attrs["model_config"] = json.dumps(config)
    else:
        (path / "config.json").write_text(json.dumps(config))
        if not (path / "metadata.json").exists():
            (path / "metadata.json").write_text("{}")
        path = path if keras.__name__ == "keras" else _zipped(path)
    with keras.utils.custom_object_scope(custom):
        return keras.saving.load_model(str(path), custom_objects=custom, compile=False, safe_mode=True)


def _zipped(folder: Path) -> Path:
    path = folder.with_name(f"{folder.name}.keras")
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


def flip_kernels(model: Any) -> None:
    for layer in model._flatten_layers():
        if "Conv" not in type(layer).__name__:
            continue
        for name in (*_KERNELS, "recurrent_kernel"):
            kernel = getattr(layer, name, None)
            if kernel is not None:
                kernel.assign(np.flip(kernel.numpy(), tuple(range(len(kernel.shape) - 2))))


@contextlib.contextmanager
def in_few_words() -> Iterator[None]:
    """Keras's errors quote whole configurations. Gives `weights: cause` or `architecture: cause`."""
    try:
        yield
    except Exception as error:
        frames = " ".join(frame.name for frame in traceback.extract_tb(error.__traceback__))
        is_weights = re.search(r"load_weights|_load_state|_raise_loading_failure|load_own_variables", frames)
        raise RuntimeError(f"{'weights' if is_weights else 'architecture'}: {cause_of(error)}") from error


def cause_of(error: BaseException) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    layer = re.search(r"""(?:calling layer|deserializing class) ["']([^"']+)["']|calling (\w+)\.call""", text)
    text = re.split(r"Exception encountered: |\(type \w+\)\.\n|\.call\(\)\.\n|Example error message for .*\n", text)[-1]
    text = re.split(r"Full object config|(?:Call a|A)rguments received|List of objects that could not", text)[0]
    text = " ".join(text.split()) or type(error).__name__
    text = text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
    return f"in `{layer[1] or layer[2]}`: {text}" if layer else text
