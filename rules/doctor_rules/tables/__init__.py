"""What each runtime supports, as found by probing it. `python -m fixtures.make_tables` writes these files."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from doctor.targets import Target, known_releases, parse_version

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Table:
    """`note` is empty when the table was made from the target's own release."""

    facts: dict[str, Any]
    note: str
    is_older: bool

    def __getitem__(self, key: str) -> Any:
        return self.facts[key]


@cache
def read_table(label: str) -> dict[str, Any]:
    return dict(json.loads((FOLDER / f"{label.replace('@', '-')}.json").read_bytes()))


def table_for(target: Target) -> Table:
    """The nearest release of the same major version, since a new major version can be another engine."""
    name, wanted = target.series, (*target.version, 0)[:2]
    release = min(
        known_releases()[name],
        key=lambda known: [abs(a - b) for a, b in zip(parse_version(known), wanted, strict=False)],
    )
    probed = parse_version(release)[:2]
    note = "" if probed == wanted else f"predicted from release {release}, the nearest one with a table"
    return Table(read_table(f"{name}@{release}"), note, probed < wanted)
