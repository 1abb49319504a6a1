"""A target is a runtime at one version: `opencv@4.6`, `ort`, `litert@2.4`."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from doctor.errors import UnavailableTarget, UsageError

Version = tuple[int, ...]

TITLES = {"opencv": "OpenCV", "ort": "ONNX Runtime", "litert": "LiteRT"}
# The last release whose Python interpreter runs Select TensorFlow (Flex) operators.
FLEX_TARGET = "tflite@2.18"
# The releases that have a support table, oldest first. `opencv@*` stands for them.
RELEASES = {
    "opencv": ("4.1.1", "4.6", "4.10", "4.14", "5.1"),
    "ort": ("1.16", "1.32"),
    "litert": ("2.4",),
    "tflite": ("2.14",),
}
_DISTRIBUTIONS = {
    "opencv": ("opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python"),
    "ort": ("onnxruntime", "onnxruntime-gpu"),
    "litert": ("ai-edge-litert",),
    "tensorflow": ("tensorflow-cpu", "tensorflow"),
}
# Only digits and dots pass, so a label can steer neither an install nor a path.
_LABEL = re.compile(r"(opencv|ort|litert|tflite)(?:@([0-9]{1,3}(?:\.[0-9]{1,3}){0,3}))?", re.IGNORECASE)


def parse_version(text: str) -> Version:
    return tuple(int(part) for part in re.findall(r"\d+", text)[:4])


def installed_version(runtime: str) -> str | None:
    for name in _DISTRIBUTIONS[runtime]:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


@dataclass(frozen=True)
class Target:
    label: str
    runtime: str
    release: str | None = None
    python: Path | None = None

    @property
    def is_tensorflow_lite(self) -> bool:
        """`tflite@X` counts in TensorFlow's versions, and `litert@X` in LiteRT's own."""
        return self.release is not None and self.label.lower().startswith("tflite")

    @cached_property
    def is_installed(self) -> bool:
        """Whether the runtime beside model-doctor is this release."""
        if self.python or self.is_tensorflow_lite or not (have := installed_version(self.runtime)):
            return False
        wanted = parse_version(self.release or "")
        return parse_version(have)[: len(wanted)] == wanted

    @cached_property
    def version(self) -> Version:
        if self.python:
            return parse_version(self._ask_python())
        if self.release and not self.is_installed:
            return parse_version(self.release)
        if not (have := installed_version(self.runtime)):
            raise UnavailableTarget(f"{TITLES[self.runtime]} is not installed; name a release, as in {self.label}@X.Y")
        return parse_version(have)[:3]

    @property
    def title(self) -> str:
        name = "TensorFlow Lite" if self.is_tensorflow_lite else TITLES.get(self.runtime, "TensorFlow")
        return f"{name} {'.'.join(map(str, self.version))}"

    @property
    def formats(self) -> tuple[str, ...]:
        """The model formats that this release has a reader for."""
        if self.runtime != "opencv":
            return ({"ort": "onnx", "litert": "tflite", "tensorflow": "graphdef"}[self.runtime],)
        readers = {"onnx": True, "graphdef": self.version < (5,), "tflite": self.version >= (4, 8)}
        return tuple(name for name, present in readers.items() if present)

    @property
    def is_float_only(self) -> bool:
        """OpenCV 4 holds every tensor as float32, with two axes or more."""
        return self.runtime == "opencv" and self.version < (5,)

    def _ask_python(self) -> str:
        script = Path(__file__).parent / "workers" / "start.py"
        try:
            command = [str(self.python), str(script), self.runtime, "--version"]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnavailableTarget(f"cannot run {self.python}: {error}") from error
        if done.returncode or not done.stdout.strip():
            reason = (done.stderr.strip().splitlines() or ["no answer"])[-1]
            raise UnavailableTarget(f"{self.python} cannot import {TITLES[self.runtime]}: {reason}")
        return done.stdout.split()[-1]


def parse_target(label: str, python: Path | None = None) -> Target:
    if not (match := _LABEL.fullmatch(label)):
        raise UsageError(f"unknown target `{label}`; use opencv, ort or litert, with an optional release: opencv@4.6")
    if python and match[2]:
        raise UsageError(f"--python uses the release in that environment, so leave the version out of `{label}`")
    return Target(label, match[1].lower().replace("tflite", "litert"), match[2], python)


def parse_targets(labels: Sequence[str] | str, python: Path | str | None = None) -> list[Target]:
    labels = [labels] if isinstance(labels, str) else labels
    if python and not labels:
        raise UsageError("--python needs --target, to say which runtime of that environment to use")
    # Not resolved: a virtual environment's python is a link to the base interpreter.
    interpreter = Path(python).absolute() if python else None
    spelt_out = []
    for label in labels or TITLES:
        name, _, release = label.partition("@")
        spelt_out += [f"{name}@{known}" for known in RELEASES[name]] if release == "*" and name in RELEASES else [label]
    return [parse_target(label, interpreter) for label in dict.fromkeys(spelt_out)]


# What `convert --to pb` is verified in. It is not a target that users name.
TENSORFLOW = Target("tensorflow", "tensorflow")
