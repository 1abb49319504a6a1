"""Defaults for the command line, from `[tool.model-doctor]` in the nearest pyproject.toml."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from doctor.errors import UsageError, unknown_name
from doctor.hints import parse_data

_TEXTS, _TEXT, _NUMBER, _TABLE = "a list of strings", "a string", "a number", "a table"
_FOR_ALL = dict.fromkeys(("targets", "select", "ignore"), _TEXTS)
_TOP_LEVEL = _FOR_ALL | {"exclude": _TEXTS, "models": _TABLE}
# Each is the option of that name, written as on the command line.
HINTS = {
    **dict.fromkeys(("input", "output", "data", "pin", "mean", "std", "tag"), _TEXTS),
    **dict.fromkeys(("config", "channels", "signature"), _TEXT),
    "tolerance": _NUMBER,
}
_FOR_A_MODEL = _FOR_ALL | HINTS | dict.fromkeys(("max-size-mb", "max-latency-ms", "max-arena"), _NUMBER)


@dataclass(frozen=True)
class Settings:
    """`tables` are each model's own, by a path or a pattern from `root`."""

    root: Path
    common: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def targets(self) -> list[str]:
        return list(self.common.get("targets", ()))

    def matches(self, pattern: str) -> list[Path]:
        """As seen from the working folder."""
        named = self.root / pattern
        found = [named] if named.exists() or Path(pattern).is_absolute() else sorted(self.root.glob(pattern))
        return [Path(os.path.relpath(path)) for path in found]

    def listed_paths(self) -> list[Path]:
        """What a bare `check` looks at: the models that have a table, or else the whole project."""
        paths = []
        for pattern in self.tables or ["."]:
            if not (found := self.matches(pattern)):
                raise UsageError(f"{self.root / 'pyproject.toml'}: no file matches the model `{pattern}`")
            paths += found
        return paths

    def excludes(self, model: Path) -> bool:
        return any(self._covers(pattern, model) for pattern in self.common.get("exclude", ()))

    def of_model(self, model: Path) -> dict[str, Any]:
        """The common settings, then each table that covers the model. A later one overrides an earlier one."""
        merged = dict(self.common)
        for pattern, table in self.tables.items():
            if self._covers(pattern, model):
                merged |= table
        if "config" in merged:
            merged["config"] = os.path.relpath(self.root / merged["config"])
        if "data" in merged:
            merged["data"] = [self._located(text) for text in merged["data"]]
        return merged

    def _covers(self, pattern: str, model: Path) -> bool:
        return any(model.resolve().is_relative_to(path.resolve()) for path in self.matches(pattern))

    def _located(self, data: str) -> str:
        name, path = parse_data(data)
        return f"{name}=" * bool(name) + os.path.relpath(self.root / path)


def load_settings(start: Path) -> Settings:
    path = next((file for folder in (start, *start.parents) if (file := folder / "pyproject.toml").is_file()), None)
    if not path:
        return Settings(start)
    try:
        tools = dict(tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    if "model_doctor" in tools:
        raise UsageError(f"{path}: write [tool.model-doctor], with a hyphen")
    common = _checked(tools.get("model-doctor", {}), _TOP_LEVEL, f"{path}")
    tables = common.pop("models", {})
    if "" in (*tables, *common.get("exclude", ())):
        raise UsageError(f"{path}: a model's path is empty")
    checked = {name: _checked(table, _FOR_A_MODEL, f"{path}, for `{name}`") for name, table in tables.items()}
    return Settings(path.parent, common, checked)


def _checked(table: Any, kinds: Mapping[str, str], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{where}: the settings must be a table")
    for key, value in table.items():
        if key not in kinds:
            raise unknown_name(f"setting in {where}", key, kinds)
        fits = {
            _TEXTS: isinstance(value, list) and all(isinstance(item, str) for item in value),
            _TEXT: isinstance(value, str),
            _NUMBER: type(value) in (int, float),
            _TABLE: isinstance(value, dict),
        }
        if not fits[kinds[key]]:
            raise UsageError(f"{where}: `{key}` must be {kinds[key]}")
    return dict(table)
