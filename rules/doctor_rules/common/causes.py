"""Kinds of failure that no file shows, and the error texts by which `explain` knows each cause."""

import tomllib
from pathlib import Path
from typing import Any

from doctor.registry import Rule, Wording, add_rule, add_wording


def _table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


for _id, _entry in _table("causes.toml").items():
    add_rule(Rule(_id, _entry["doc"].strip(), messages=_entry.get("messages", ())))
for _id, _entry in _table("messages.toml").items():
    add_wording(Wording(_id, **_entry))
