"""What the user tells us about a model. Every hint is optional, and means the same in every command."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from doctor.errors import UsageError

Shape = tuple[int, ...]
DEFAULT_TOLERANCE = 1e-3
_SHAPE = re.compile(r"\d+(?:[x,×]\d+)*", re.IGNORECASE)  # noqa: RUF001


@dataclass(frozen=True)
class Hints:
    """`data`, `mean` and `std` are by input name; the name may be "" when the model has one input."""

    config: Path | str | None = None
    inputs: Mapping[str, Shape | None] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    data: Mapping[str, Any] = field(default_factory=dict)
    pins: Mapping[str, Any] = field(default_factory=dict)
    tolerance: float | None = None
    mean: Mapping[str, Sequence[float]] = field(default_factory=dict)
    std: Mapping[str, Sequence[float]] = field(default_factory=dict)
    channels: str | None = None
    labels: Path | str | None = None
    signature: str | None = None
    tags: Sequence[str] = ()
    custom_op_library: Path | str | None = None
    custom_objects: Path | str | None = None
    # For `quantize`, a free batch axis holds samples too.
    rows_are_samples: bool = False

    def __post_init__(self) -> None:
        if self.tolerance is not None and not (math.isfinite(self.tolerance) and 0 <= self.tolerance < 1):
            raise UsageError(f"--tolerance must be at least 0 and below 1, not {self.tolerance}")
        if set(self.mean) != set(self.std):
            raise UsageError("--mean and --std go together: give both for an input, or neither")
        if self.custom_objects and not Path(self.custom_objects).is_file():
            raise UsageError(f"--custom-objects {self.custom_objects}: no such file")
        if self.channels not in (None, "rgb", "bgr", "gray"):
            raise UsageError(f"--channels is rgb, bgr or gray, not `{self.channels}`")
        for name, shape in self.inputs.items():
            if shape is not None and any(size < 1 for size in shape):
                raise UsageError(f"the shape of `{name}` has a size below 1")

    def refuse_metadata(self) -> None:
        """For a job that writes no model."""
        if self.labels is not None:
            raise UsageError("--labels goes into the model that fix, convert or quantize writes")
        if self.mean and not self.data:
            raise UsageError("--mean and --std apply to data here, and there is no --data")


def parse_input(text: str) -> tuple[str, Shape | None]:
    name, equals, shape = text.rpartition("=")
    if not equals:
        return text, None
    if not _SHAPE.fullmatch(sizes := shape.strip("[]() ").replace(" ", "")):
        raise UsageError(f"--input {text}: write the shape as sizes joined by x, as in {name}=1x3x224x224")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


def parse_data(text: str) -> tuple[str, Path]:
    name, equals, path = text.partition("=")
    return (name, Path(path).expanduser()) if equals and not Path(text).exists() else ("", Path(text))


def parse_pin(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        raise UsageError(f"--pin {text}: write NAME=VALUE, with a JSON value such as false, 0.5 or [1,2]") from None


def parse_numbers(option: str, text: str) -> tuple[str, tuple[float, ...]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name, tuple(float(number) for number in numbers.split(","))
    except ValueError:
        raise UsageError(f"{option} {text}: write [NAME=]NUMBER, or one number for each channel with commas") from None
