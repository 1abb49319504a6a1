"""The user's data, from arrays, archives and pictures, as samples in the source's layout."""

import logging
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import UsageError, unknown_name
from doctor.hints import Hints
from doctor.ports import TO_NCHW, TO_NHWC, Port, show_shape
from doctor.proof import pictures
from doctor.proof.subject import Subject

log = logging.getLogger("doctor")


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


class Samples:
    """One input's samples. Each is read when it is asked for, so that memory does not grow with their number."""

    def __init__(self, given: Any, port: Port, hints: Hints, scaling: tuple[Any, Any] | None) -> None:
        self._port, self._hints, self._scaling = port, hints, scaling
        self._origins = _files(Path(given)) if isinstance(given, Path | str) else [np.asarray(given)]
        self._rows = lru_cache(maxsize=1)(self._read)
        self._places = [
            (number, row)
            for number, origin in enumerate(self._origins)
            for row in range(1 if _is_picture(origin) else len(self._rows(number)))
        ]
        if not self._places:
            raise UsageError(f"the data for `{port.name}` holds no sample")
        self.shape = self[0].shape

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> np.ndarray:
        number, row = self._places[index]
        sample = self._rows(number)[row]
        return _cast(_normalise(sample, *self._scaling) if self._scaling else sample, self._port)

    def _read(self, number: int) -> list[np.ndarray]:
        origin, port = self._origins[number], self._port
        if isinstance(origin, np.ndarray):
            arrays = [origin]
        elif _is_picture(origin):
            arrays = [pictures.read_picture(origin, port, self._hints.channels, bool(self._scaling))]
        else:
            members = _load(origin)
            named = [array for key, array in members.items() if port.name in (key, f"{key}:0")]
            arrays = named or list(members.values())
        return [row for array in arrays for row in _split(array, port, self._hints.rows_are_samples)]


def load_samples(subject: Subject) -> dict[str, Samples]:
    """Samples by input name."""
    hints = subject.hints
    shapes = by_input(subject, {name: shape for name, shape in hints.inputs.items() if shape}, "--input")
    means, stds = by_input(subject, hints.mean, "--mean"), by_input(subject, hints.std, "--std")
    given = by_input(subject, _spread_archives(subject), "--data")
    if given and (idle := set(means) - set(given)):
        raise UsageError(f"--mean and --std apply to data, and there is no --data for `{idle.pop()}`")
    samples = {}
    for port in (port for port in subject.inputs if port.name in given):
        wanted = Port(port.name, port.dtype, shapes.get(port.name, port.shape))
        scaling = (means[port.name], stds[port.name]) if port.name in means else None
        samples[port.name] = Samples(given[port.name], wanted, hints, scaling)
    if len({len(rows) for rows in samples.values()} - {1}) > 1:
        counts = ", ".join(f"{len(rows)} for `{name}`" for name, rows in samples.items())
        raise UsageError(f"--data holds different numbers of samples: {counts}")
    return samples


def _spread_archives(subject: Subject) -> Mapping[str, Any]:
    """An unnamed .npz whose keys are input names feeds all of them, and so does a folder of such files."""
    data = dict(subject.hints.data)
    if not isinstance(path := data.get(""), Path | str) or not zipfile.is_zipfile(first := _files(Path(path))[0]):
        return data
    keys = list(_load(first))
    if len(subject.inputs) == 1 and not any(map(subject.input_named, keys)):
        return data
    ports = by_input(subject, dict.fromkeys(keys), "--data")
    named = by_input(subject, {name: value for name, value in data.items() if name}, "--data")
    return dict.fromkeys(ports, path) | named


def _is_picture(origin: Path | np.ndarray) -> bool:
    return isinstance(origin, Path) and origin.suffix.lower() in pictures.SUFFIXES


def _files(path: Path) -> list[Any]:
    """A folder's subfolders count too, as data sets keep one for each class. Hidden files are the system's own."""
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.rglob("*")) if file.is_file()]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    usable = [file for file in files if _is_picture(file) or file.suffix.lower() in (".npy", ".npz")]
    if not usable:
        raise UsageError(f"{path} holds no .npy file and no picture")
    if len(usable) < len(files):
        _warn_once(f"{len(files) - len(usable)} files in {path} are neither arrays nor pictures, and are left out")
    return usable


@lru_cache(maxsize=16)
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def as_array(given: Any) -> np.ndarray:
    """An array, or the first one in a file, exactly as it is."""
    return next(iter(_load(Path(given)).values())) if isinstance(given, Path | str) else np.asarray(given)


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not a whole .npy or .npz file of numbers (pickled data is never read)") from error


def _split(array: np.ndarray, port: Port, split_batches: bool) -> list[np.ndarray]:
    if rows := _rows(array, port, split_batches):
        return rows
    for order in (TO_NCHW, TO_NHWC) if array.ndim == 4 else ():
        if rows := _rows(array.transpose(order), port, split_batches):
            layout = "NCHW" if order == TO_NCHW else "NHWC"
            _warn_once(f"the data for `{port}` is {show_shape(array.shape)}, so it was transposed to {layout}")
            return rows
    raise UsageError(f"the data has shape {show_shape(array.shape)}, but the model takes `{port}`")


def _rows(array: np.ndarray, port: Port, split_batches: bool) -> list[np.ndarray]:
    if port.accepts(array.shape):
        free_batch = port.shape is None or port.shape[:1] == (None,)
        return list(array[:, None]) if split_batches and free_batch and array.ndim > 1 else [array]
    if array.ndim and port.accepts(array.shape[1:]):
        return [np.asarray(row) for row in array]
    if array.ndim and port.shape and (batch := port.shape[0]) and port.accepts((batch, *array.shape[1:])):
        # The last batch reaches back, so that no row is left out.
        starts = (min(start, len(array) - batch) for start in range(0, len(array), batch))
        return [array[start : start + batch] for start in starts if start >= 0]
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
        cast = np.array(array, port.dtype or array.dtype, order="C")
    if cast.dtype.kind in "biu" and not np.array_equal(cast, array):
        raise UsageError(f"the data for `{port.name}` is {array.dtype}, with values that {cast.dtype} cannot hold")
    return cast
