"""Copies a Keras model's weights to where Keras may load them: in the layout that it expects, and with no link out."""

import shutil
import zipfile
from pathlib import Path

import h5py

from doctor.errors import UnreadableModel
from doctor.formats.archives import unpack
from doctor.formats.keras.files import WEIGHTS
from doctor.formats.keras.source import KerasSource

_BY_ORDER = "model.h5"


def stage_weights(source: KerasSource, folder: Path) -> Path:
    """Gives an HDF5 file in the layout of Keras 1 and 2, or else the folder, laid out like a `.keras` archive."""
    if zipfile.is_zipfile(source.weights):
        unpack(source.weights, folder)
    else:
        shutil.copyfile(source.weights, folder / WEIGHTS)
        for asset in source.weights.with_name("assets").rglob("*"):
            if asset.is_file() and not asset.is_symlink() and source.weights.name == WEIGHTS:
                copy = folder / asset.relative_to(source.weights.parent)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(asset, copy)
    try:
        with h5py.File(folder / WEIGHTS, "r+", locking=False) as file:
            _refuse_links(file, source.weights)
            is_by_order = _arrange(file)
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise UnreadableModel(f"the weights in {source.weights} are damaged or truncated: {error}") from error
    return (folder / WEIGHTS).rename(folder / _BY_ORDER) if is_by_order else folder


def _refuse_links(file: h5py.File, path: Path) -> None:
    """HDF5 can take a tensor's bytes from any other file, and they would end up in the model that is written."""

    def outside(name: str, link: object) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    if name := file.visititems_links(outside):
        raise UnreadableModel(f"{path} takes `{name}` from another file, which is never opened")


def _arrange(file: h5py.File) -> bool:
    """Whether the weights are stored by the layers' order."""
    if any(key.startswith("layer_names") for key in file.attrs):
        # A file of weights alone has at its root what a whole model has in a group.
        layers, group = list(file), file.create_group("model_weights")
        group.attrs.update(file.attrs)
        for name in layers:
            file.move(name, f"model_weights/{name}")
    if "model_weights" in file:
        return True
    # On Windows, Keras 2.13 to 2.15 joined the names of groups as it would those of folders.
    for name in [name for name in file if "\\" in name]:
        for member in list(file[name]):
            file.move(f"{name}/{member}", f"{name}/{member}".replace("\\", "/"))
    return False
