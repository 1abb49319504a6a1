"""Checks many models. One bad file does not stop the rest."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from doctor import registry
from doctor.api import Progress, check
from doctor.errors import DoctorError, UnreadableModel
from doctor.formats import pytorch
from doctor.formats.sniff import sniff
from doctor.jobs.diagnose import select_rules
from doctor.results import CheckResult
from doctor.targets import parse_targets

# Models that no reader takes. In a folder, these are said to be skipped.
_FOREIGN = (".safetensors", ".gguf", ".engine", ".plan", ".mlmodel", ".ort", ".pkl", ".ckpt", ".pdmodel", ".task")
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz")
log = logging.getLogger("doctor")


@dataclass(frozen=True)
class Request:
    """The arguments of one `check`."""

    model: Path
    targets: Sequence[str]
    options: Mapping[str, Any]

    def run(self, progress: Progress = None) -> CheckResult:
        return check(self.model, self.targets, progress=progress, **self.options)


def check_all(
    paths: Iterable[Path | str],
    targets: Sequence[str] = (),
    *,
    executor: Executor | None = None,
    progress: Progress = None,
    **options: Any,
) -> list[CheckResult]:
    """`check` each file, and each model in each folder, with its options. Any executor will do, Dask's included."""
    requests = [Request(model, targets, options) for path in paths for model in find_models(Path(path))]
    return check_each(requests, executor, progress)


def check_each(
    requests: Sequence[Request], executor: Executor | None = None, progress: Progress = None
) -> list[CheckResult]:
    # A mistyped target or rule is no fault of a model, and ends the run before it starts.
    for request in requests:
        parse_targets(request.targets, request.options.get("python"))
        select_rules(request.options.get("select", ()), request.options.get("ignore", ()))
    job = partial(_check_one, progress=progress)
    return list(executor.map(job, requests) if executor else map(job, requests))


def _check_one(request: Request, progress: Progress) -> CheckResult:
    try:
        return request.run(progress)
    except DoctorError as error:
        return CheckResult(str(request.model), None, error=str(error))


def find_models(path: Path) -> list[Path]:
    """A file, a SavedModel's folder or a folder with no model stands for itself."""
    return (list(_walk(path)) if path.is_dir() else []) or [path]


def parts_of(path: Path) -> list[Path]:
    """The files of an export in several parts, such as an encoder and a decoder; else an empty list."""
    models = find_models(path) if path.is_dir() else []
    is_export = all(model.suffix.lower() == ".onnx" for model in models)
    return models if is_export and len({model.stem for model in models}) == len(models) else []


def _walk(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if _is_searched(Path(folder, name)))
        if {"saved_model.pb", "saved_model.pbtxt"} & set(names):
            children.clear()
            yield Path(folder)
        else:
            yield from (file for name in sorted(names) if _is_model(file := Path(folder, name)))


def _is_searched(folder: Path) -> bool:
    """Installed packages have models of their own, for their tests."""
    is_environment = folder.name in ("node_modules", "site-packages") or (folder / "pyvenv.cfg").is_file()
    return not folder.name.startswith(".") and not is_environment


def _is_model(file: Path) -> bool:
    """A file with a model's extension counts even if it is broken, which is then reported."""
    suffix = file.suffix.lower()
    # macOS leaves a `._name` beside each file that it copies to a foreign disk.
    if file.name.startswith("._"):
        return False
    if any(suffix in reader.suffixes for reader in registry.readers().values()):
        return True
    try:
        if sniff(file) in ("onnx", "tflite"):
            return True
    except UnreadableModel as error:
        if error.rule == pytorch.RULE and suffix in pytorch.SUFFIXES:
            log.warning("skipped: %s", error)
            return False
    except OSError:
        pass
    if suffix in (*_FOREIGN, *pytorch.SUFFIXES):
        log.warning("skipped: %s is of a format that model-doctor does not read", file)
    elif file.name.lower().endswith(_ARCHIVES):
        log.warning("skipped: %s is an archive; name it to have it checked", file)
    return False
