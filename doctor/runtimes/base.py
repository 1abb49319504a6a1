"""What a runtime tells the rest of the program about itself. A pack registers one with `registry.add_runtime`."""

import logging
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from doctor.errors import UnavailableTarget
from doctor.runtimes.environments import python_for
from doctor.targets import Target, Version

WORKERS = Path(__file__).parent.parent / "workers"
# TensorFlow and the older wheels do not import with a later numpy, and do not say so.
NUMPY_1, NUMPY_2 = "numpy<2", "numpy<2.6"
_IMPORT_SECONDS = 120


def worker_command(python: Path, worker: Path, isolated: bool) -> list[str]:
    """An isolated Python ignores PYTHONPATH and the user's own packages, which may hold another release."""
    return [str(python), "-B", *(["-I"] if isolated else []), str(WORKERS / "start.py"), str(worker)]


@cache
def distribution_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


class Runtime(ABC):
    name: str
    title: str
    # `module:Class` of its backend, imported when a model has to be rewritten for it.
    backend: str
    # The format that the backend writes.
    written_format: str
    # A Python file with `version()` and `run()`. It is imported in a process of its own.
    worker: Path
    # The calling code that goes with each model: a template for each file name. `run.py` is needed, and is verified.
    snippets: Mapping[str, Path]
    # The packages that may provide it. The first is the one to install.
    distributions: Sequence[str]
    # Those that have a support table, oldest first.
    releases: Sequence[str] = ()
    # A regular expression that tells its error messages from others'. A group `release` may hold the version.
    signature = ""

    # Whether users can name it, and whether it is a target when they name none.
    is_public = True
    is_default = False
    # Whether it takes a --custom-op-library.
    loads_operator_libraries = False
    # Whether it feeds TensorFlow and TFLite files as NCHW, and calls their tensors by its own layers' names.
    imports_channels_first = False
    # Whether an output may come in another type than the model says.
    changes_output_types = False
    # Whether its worker has `profile(model, feed, outputs, calls)`.
    times_nodes = False
    # Whether it plans for one shape as it loads a model, so that no size can stay free.
    needs_fixed_sizes = False
    # Whether it computes in float16 unless the app asks for float32. Its calling code then reads `precision`.
    prefers_float16 = False

    @abstractmethod
    def formats(self, version: Version) -> tuple[str, ...]:
        """The formats that this release reads."""

    def is_float_only(self, version: Version) -> bool:
        """Whether this release holds every tensor as float32, with two axes or more."""
        return False

    def series(self) -> Mapping[str, Sequence[str]]:
        """The releases under each name that the runtime has had."""
        return {self.name: self.releases}

    def title_of(self, series: str) -> str:
        return self.title

    def requirements(self, target: Target) -> list[str]:
        """What a cached environment needs, the runtime's own wheel first."""
        return [f"{self.distributions[0]}=={target.release}.*", NUMPY_2]

    def bare_requirements(self, target: Target) -> list[str]:
        """What it also needs, without those packages' own dependencies."""
        return []

    def command(self, target: Target) -> list[str]:
        """Any program that speaks the protocol of `doctor/workers/messages.py`."""
        python = python_for(target, logging.getLogger("doctor").warning)
        return worker_command(python, self.worker, isolated=not (target.python or target.is_installed))

    def is_ready(self) -> bool:
        """Whether `environment` has nothing to install."""
        return True

    def environment(self) -> Mapping[str, str]:
        """Variables for its worker. It may install what they name."""
        return {}

    def has_true_latency(self) -> bool:
        """Not so where this machine only stands in for a device. No time is then reported."""
        return True

    def measure(self, call: Callable[..., Any], model: Path) -> dict[str, Any]:
        """More keys for the manifest, which the calling code sees too. `call(name, **arguments)` asks the worker."""
        return {}

    def notes(self, manifest: Mapping[str, Any]) -> dict[str, str]:
        """Lines for the report, by heading. `manifest` has the model's interface, and what `measure` gave."""
        return {}

    def companions(self, model: Path) -> dict[str, str]:
        """More files that go with the model: the text of each, by name."""
        return {}

    def installed_version(self) -> str | None:
        return next(filter(None, map(distribution_version, self.distributions)), None)

    def version_in(self, python: Path) -> str:
        command = [*worker_command(python, self.worker, isolated=False), "--version"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_IMPORT_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnavailableTarget(f"cannot run {python}: {error}") from error
        if done.returncode or not done.stdout.strip():
            reason = (done.stderr.strip().splitlines() or ["no answer"])[-1]
            raise UnavailableTarget(f"{python} cannot import {self.title}: {reason}")
        return done.stdout.split()[-1]
