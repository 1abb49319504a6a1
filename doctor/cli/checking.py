"""What `check` does with its arguments and the project's settings."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from doctor.batch import Request, check_each, find_models
from doctor.cli.options import Shared
from doctor.cli.settings import HINTS, Settings
from doctor.errors import UsageError
from doctor.results import CheckResult


def models_to_check(paths: Sequence[Path], settings: Settings) -> list[Path]:
    models = []
    for model in dict.fromkeys(model for path in paths or settings.listed_paths() for model in find_models(path)):
        if settings.excludes(model):
            logging.getLogger("doctor").warning("skipped: %s is excluded in pyproject.toml", model)
        else:
            models.append(model)
    if not models and not paths:
        raise UsageError("every model is excluded in pyproject.toml")
    return models


def request_for(model: Path, settings: Settings, shared: Shared, given: Mapping[str, Any]) -> tuple[Request, list[str]]:
    """Also the hints as words, for a command to suggest. What the command line gives overrides the settings."""
    own = settings.of_model(model) | {key: value for key, value in given.items() if value}
    shared = shared.with_defaults({key: own[key] for key in HINTS if key in own})
    options = shared.hints | {
        "static": own.get("static", False),
        "python": own.get("python"),
        "select": own.get("select", ()),
        "ignore": own.get("ignore", ()),
        "max_size_mb": own.get("max-size-mb"),
        "max_latency_ms": own.get("max-latency-ms"),
        "max_arena": own.get("max-arena"),
    }
    words = shared.words + (["--python", str(own["python"])] if "python" in own else [])
    return Request(model, own.get("targets", ()), options), words


def run_checks(requests: Sequence[Request], jobs: int, shared: Shared) -> list[CheckResult]:
    if jobs == 1 or len(requests) == 1:
        return check_each(requests, progress=shared.progress)
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        return check_each(requests, executor=pool)
