"""Checks many models. One bad file does not stop the rest."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

from doctor import registry
from doctor.api import check
from doctor.errors import DoctorError, UnreadableModel
from doctor.formats import pytorch
from doctor.formats.sniff import sniff
from doctor.jobs.diagnose import select_rules
from doctor.results import CheckResult
from doctor.targets import parse_targets


def check_all(
    paths: Iterable[Path | str], targets: Sequence[str] = (), *, executor: Executor | None = None, **options: Any
) -> list[CheckResult]:
    """`check` each file, and each model in each folder, with its options. Any executor will do, Dask's included."""
    parse_targets(targets, options.get("python"))
    select_rules(options.get("select", ()), options.get("ignore", ()))
    models = [model for path in paths for model in find_models(Path(path))]
    job = partial(_check_one, targets=targets, options=options)
    return list(executor.map(job, models) if executor else map(job, models))


def _check_one(path: Path, targets: Sequence[str], options: dict[str, Any]) -> CheckResult:
    try:
        return check(path, targets, **options)
    except DoctorError as error:
        return CheckResult(str(path), None, error=str(error))


def find_models(path: Path) -> list[Path]:
    """A file, a SavedModel's folder or a folder with no model stands for itself."""
    return (list(_walk(path)) if path.is_dir() else []) or [path]


def _walk(root: Path) -> Iterator[Path]:
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if {"saved_model.pb", "saved_model.pbtxt"} & set(names):
            children.clear()
            yield Path(folder)
        else:
            yield from (file for name in sorted(names) if _is_model(file := Path(folder, name)))


def _is_model(file: Path) -> bool:
    """A file with a model's extension counts even if it is broken, which is then reported."""
    if any(file.suffix.lower() in reader.suffixes for reader in registry.readers().values()):
        return True
    try:
        return sniff(file) in ("onnx", "tflite")
    except UnreadableModel as error:
        if error.rule == pytorch.RULE and file.suffix.lower() in pytorch.SUFFIXES:
            logging.getLogger("doctor").warning("skipped: %s", error)
        return False
    except OSError:
        return False
