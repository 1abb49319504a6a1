"""A target is a runtime at one release: `opencv@4.6`, `ort`, `litert@2.4`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from doctor import registry
from doctor.errors import UnavailableTarget, UsageError

if TYPE_CHECKING:
    from doctor.runtimes.base import Runtime

Version = tuple[int, ...]

# Only digits and dots pass, so a label can steer neither an install nor a path.
_RELEASE = re.compile(r"[0-9]{1,4}(\.[0-9]{1,3}){0,3}")


def parse_version(text: str) -> Version:
    return tuple(int(part) for part in re.findall(r"\d+", text)[:4])


def known_releases() -> dict[str, Sequence[str]]:
    """For each name that users can give as a target, the releases that have a support table, oldest first."""
    public = [runtime for runtime in registry.runtimes().values() if runtime.is_public]
    return {series: releases for runtime in public for series, releases in runtime.series().items()}


@dataclass(frozen=True)
class Target:
    """`label` is as the user typed it. `series` is whose version numbers `release` counts in, as in `tflite@2.14`."""

    label: str
    runtime: str
    series: str
    release: str | None = None
    python: Path | None = None

    @property
    def home(self) -> Runtime:
        return registry.runtimes()[self.runtime]

    @cached_property
    def is_installed(self) -> bool:
        """Whether the runtime beside model-doctor is this release."""
        if self.python or self.series != self.runtime or not (have := self.home.installed_version()):
            return False
        wanted = parse_version(self.release or "")
        return parse_version(have)[: len(wanted)] == wanted

    @cached_property
    def version(self) -> Version:
        if self.python:
            return parse_version(self.home.version_in(self.python))
        if self.is_installed:
            return parse_version(self.home.installed_version() or "")[:3]
        return parse_version(self.release or "")

    @property
    def title(self) -> str:
        return f"{self.home.title_of(self.series)} {'.'.join(map(str, self.version))}"

    @property
    def formats(self) -> tuple[str, ...]:
        """The model formats that this release has a reader for."""
        return self.home.formats(self.version)

    @property
    def is_float_only(self) -> bool:
        return self.home.is_float_only(self.version)


def target_of(runtime: Runtime, label: str = "", series: str = "", release: str | None = None) -> Target:
    """A release that is not installed, and is not spelt out, is the newest such that has a support table."""
    series = series if release else runtime.name
    target = Target(label or runtime.name, runtime.name, series, release)
    if target.is_installed or "." in (release or ""):
        return target
    fitting = [known for known in runtime.series()[series] if release in (None, known.partition(".")[0])]
    if not fitting:
        raise UnavailableTarget(f"`{target.label}` is not installed; name a release, as in {series}@{release or 'X'}.Y")
    return Target(target.label, runtime.name, series, fitting[-1])


def can_be_named(label: str) -> bool:
    """Not so the runtime that `convert --to pb` is verified in."""
    return label.lower().partition("@")[0] in known_releases()


def parse_target(label: str, python: Path | None = None) -> Target:
    series, at, release = label.lower().partition("@")
    names = known_releases()
    if series not in names or (at and not _RELEASE.fullmatch(release)):
        raise UsageError(f"unknown target `{label}`; use {', '.join(names)}, with an optional release: opencv@4.6")
    runtime = next(runtime for runtime in registry.runtimes().values() if series in runtime.series())
    if not python:
        return target_of(runtime, label, series, release or None)
    if release:
        raise UsageError(f"--python uses the release in that environment, so leave the version out of `{label}`")
    return Target(label, runtime.name, runtime.name, python=python)


def parse_targets(labels: Sequence[str] | str, python: Path | str | None = None) -> list[Target]:
    """With no labels, the default runtimes. `opencv@*` stands for each release that has a support table."""
    labels = [labels] if isinstance(labels, str) else labels
    if python and not labels:
        raise UsageError("--python needs --target, to say which runtime of that environment to use")
    # Not resolved: a virtual environment's python is a link to the base interpreter.
    interpreter = Path(python).absolute() if python else None
    spelt_out = []
    for label in labels or [name for name, runtime in registry.runtimes().items() if runtime.is_default]:
        series, _, release = label.partition("@")
        known = known_releases().get(series, ()) if release == "*" else ()
        spelt_out += [f"{series}@{each}" for each in known] or [label]
    return [parse_target(label, interpreter) for label in dict.fromkeys(spelt_out)]
