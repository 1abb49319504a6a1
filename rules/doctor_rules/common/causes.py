"""Kinds of failure that no file shows. `explain` knows them by their messages."""

import tomllib
from pathlib import Path

from doctor.registry import Rule, add_rule

for _id, _entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")).items():
    add_rule(Rule(_id, _entry["doc"].strip(), messages=_entry.get("messages", ())))
