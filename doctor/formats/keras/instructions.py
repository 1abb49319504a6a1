"""Splits bytecode into named instructions. A Keras file does not say which Python wrote it, so each is tried."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from doctor.formats.keras.marshalled import Code, read_code

Version = tuple[int, int]
# Up to Python 3.5, instructions from this number on have an argument of two bytes, and the others have none.
_HAVE_ARGUMENT = 90


class Reading(NamedTuple):
    python: Version
    code: Code
    instructions: list[tuple[str, int]]


@cache
def _pythons() -> list[dict[str, Any]]:
    """Written by fixtures/make_bytecode.py."""
    return list(json.loads((Path(__file__).parent / "opcodes.json").read_bytes()))


def readings(content: bytes) -> Iterator[Reading]:
    """One for each Python in which these bytes are a well-formed function."""
    for python in _pythons():
        code = read_code(content, python["layout"])
        if code and (instructions := _split(code.instructions, python)):
            yield Reading(tuple(python["version"]), code, instructions)


def _split(content: bytes, python: dict[str, Any]) -> list[tuple[str, int]] | None:
    names, has_words = python["names"].split(), python["version"] >= [3, 6]
    instructions, position, extended = [], 0, 0
    while position < len(content):
        number = content[position]
        if number >= len(names) or names[number] in ("-", "CACHE"):
            return None
        width = 1 if has_words else 2 * (number >= _HAVE_ARGUMENT)
        argument = extended | int.from_bytes(content[position + 1 : position + 1 + width], "little")
        position += 1 + width
        # From 3.11 on, an instruction is followed by empty room whose length differs from one version to the next.
        room = 2 * python["caches"].get(names[number], 0)
        if content[position : position + room] != bytes(room):
            return None
        position += room
        extended = argument << 8 * width if names[number] == "EXTENDED_ARG" else 0
        instructions.append((names[number], argument))
    ends = position == len(content) and instructions and instructions[-1][0].startswith("RETURN")
    return instructions if ends else None
