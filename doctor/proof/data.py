"""The user's data, from arrays, archives and pictures, as samples in the source's layout."""

import logging
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import UsageError, unknown_name
from doctor.hints import Hints
from doctor.ports import TO_NCHW, TO_NHWC, Port, show_shape
from doctor.proof.subject import Subject

log = logging.getLogger("doctor")
_PICTURES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}


def by_input(subject: Subject, given: Mapping[str, Any], option: str) -> dict[str, Any]:
    """The same entries under the inputs' full names."""
    resolved = {}
    for name, value in given.items():
        if not name and len(subject.inputs) != 1:
            names = ", ".join(port.name for port in subject.inputs)
            raise UsageError(f"{option} needs NAME=, because the model has these inputs: {names}")
        if not (port := subject.input_named(name) if name else subject.inputs[0]):
            raise unknown_name("input", name, (port.name for port in subject.inputs))
        resolved[port.name] = value
    return resolved


def load_samples(subject: Subject) -> dict[str, list[np.ndarray]]:
    """Samples by input name."""
    hints = subject.hints
    shapes = by_input(subject, {name: shape for name, shape in hints.inputs.items() if shape}, "--input")
    means, stds = by_input(subject, hints.mean, "--mean"), by_input(subject, hints.std, "--std")
    given = by_input(subject, _spread_archive(subject), "--data")
    if idle := set(means) - set(given):
        raise UsageError(f"--mean and --std apply to data, and there is no --data for `{idle.pop()}`")
    samples = {}
    for port in subject.inputs:
        if port.name in given:
            wanted = Port(port.name, port.dtype, shapes.get(port.name, port.shape))
            arrays = _read(given[port.name], wanted, hints, scaled=port.name in means)
            rows = [row for array in arrays for row in _split(array, wanted, hints.rows_are_samples)]
            if port.name in means:
                rows = [_normalise(row, means[port.name], stds[port.name]) for row in rows]
            samples[port.name] = [_cast(row, port) for row in rows]
    if len({len(rows) for rows in samples.values()} - {1}) > 1:
        counts = ", ".join(f"{len(rows)} for `{name}`" for name, rows in samples.items())
        raise UsageError(f"--data holds different numbers of samples: {counts}")
    return samples


def _spread_archive(subject: Subject) -> Mapping[str, Any]:
    """An unnamed .npz whose keys are input names feeds all of them."""
    data = dict(subject.hints.data)
    if isinstance(path := data.get(""), Path | str) and Path(path).is_file() and zipfile.is_zipfile(path):
        arrays = _load(Path(path))
        if len(subject.inputs) > 1 or any(map(subject.input_named, arrays)):
            return arrays | {name: value for name, value in data.items() if name}
    return data


def _read(given: Any, port: Port, hints: Hints, scaled: bool) -> list[np.ndarray]:
    if not isinstance(given, Path | str):
        return [np.asarray(given)]
    path = Path(given)
    known = _PICTURES | {".npy", ".npz"}
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in known) if path.is_dir() else [path]
    if not files:
        raise UsageError(f"{path} holds no .npy file and no picture")
    arrays = []
    for file in files:
        if file.suffix.lower() in _PICTURES:
            arrays.append(_picture(file, port, hints.channels, scaled))
        else:
            members = _load(file)
            arrays += [members[port.name]] if port.name in members else members.values()
    return arrays


def as_array(given: Any) -> np.ndarray:
    """An array, or the first one in a file, exactly as it is."""
    return next(iter(_load(Path(given)).values())) if isinstance(given, Path | str) else np.asarray(given)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not a whole .npy or .npz file of numbers (pickled data is never read)") from error


def _picture(path: Path, port: Port, channels: str | None, scaled: bool) -> np.ndarray:
    from PIL import Image, ImageOps

    if not channels or not (scaled or port.dtype == "uint8"):
        raise UsageError(
            "pictures need their preprocessing spelt out: --channels rgb|bgr|gray, and --mean and --std on the "
            "0 to 255 scale (--mean 0 --std 255 gives 0 to 1)"
        )
    depth = 1 if channels == "gray" else 3
    shape = port.shape or (None,) * 4
    if len(shape) not in (3, 4):
        raise UsageError(f"a picture cannot feed `{port}`")
    channels_first = shape[-3] == depth and shape[-1] != depth
    height, width = shape[-2:] if channels_first else shape[-3:-1]
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened).convert("L" if depth == 1 else "RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise UsageError(f"cannot read the picture {path}: {error}") from error
    image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if channels == "bgr" else 1]
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    return pixels[None] if len(shape) == 4 else pixels


def _split(array: np.ndarray, port: Port, split_batches: bool) -> list[np.ndarray]:
    if rows := _rows(array, port, split_batches):
        return rows
    for order in (TO_NCHW, TO_NHWC) if array.ndim == 4 else ():
        if rows := _rows(array.transpose(order), port, split_batches):
            layout = "NCHW" if order == TO_NCHW else "NHWC"
            log.warning("the data for `%s` is %s, so it was transposed to %s", port, show_shape(array.shape), layout)
            return rows
    raise UsageError(f"the data has shape {show_shape(array.shape)}, but the model takes `{port}`")


def _rows(array: np.ndarray, port: Port, split_batches: bool) -> list[np.ndarray]:
    if port.accepts(array.shape):
        free_batch = port.shape is None or port.shape[:1] == (None,)
        return list(array[:, None]) if split_batches and free_batch and array.ndim > 1 else [array]
    if array.ndim and port.accepts(array.shape[1:]):
        return [np.asarray(row) for row in array]
    if array.ndim and port.shape and (batch := port.shape[0]) and port.accepts((batch, *array.shape[1:])):
        return [array[start : start + batch] for start in range(0, len(array) - batch + 1, batch)]
    return [array[None]] if port.accepts((1, *array.shape)) else []


def _normalise(array: np.ndarray, mean: Any, std: Any) -> np.ndarray:
    mean, std = np.atleast_1d(np.float32(mean)), np.atleast_1d(np.float32(std))
    if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
        raise UsageError("--mean and --std must be finite, and --std not zero")
    if (count := max(mean.size, std.size)) > 1:
        places = {array.ndim - 1, array.ndim - 3 if array.ndim > 3 else 0}
        axes = [axis for axis in places if array.ndim and array.shape[axis] == count]
        if len(axes) != 1 or {mean.size, std.size} - {1, count}:
            raise UsageError(
                f"--mean and --std have {count} values, which fit no one axis of {show_shape(array.shape)}"
            )
        mean, std = (values.reshape(-1, *[1] * (array.ndim - 1 - axes[0])) for values in (mean, std))
    return ((array - mean) / std).reshape(array.shape)


def _cast(array: np.ndarray, port: Port) -> np.ndarray:
    if array.dtype.kind not in "biuf" and port.dtype != "str":
        raise UsageError(f"the data for `{port.name}` is {array.dtype}, not numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(port.dtype or array.dtype, order="C")
    if cast.dtype.kind in "biu" and not np.array_equal(cast, array):
        raise UsageError(f"the data for `{port.name}` is {array.dtype}, with values that {cast.dtype} cannot hold")
    return cast
