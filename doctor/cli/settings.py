"""Defaults for the command line, from `[tool.model-doctor]` in the nearest pyproject.toml."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path

from doctor.errors import UsageError, unknown_name


@dataclass(frozen=True)
class Settings:
    targets: list[str] = field(default_factory=list)
    select: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)


def load_settings(start: Path) -> Settings:
    path = next((file for folder in (start, *start.parents) if (file := folder / "pyproject.toml").is_file()), None)
    try:
        table = (
            tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("model-doctor", {}) if path else {}
        )
        entries = table.items()
    except (OSError, ValueError, AttributeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    known = [setting.name for setting in fields(Settings)]
    for key, value in entries:
        if key not in known:
            raise unknown_name(f"setting in {path}", key, known)
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise UsageError(f"{path}: `{key}` must be a list of strings")
    return Settings(**table)
