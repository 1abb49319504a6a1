"""The sections of a Darknet cfg."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from doctor.errors import UnreadableModel

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Sizes past this are mistakes, and would overflow OpenCV's int.
_LARGEST = 2**31


@dataclass
class Section:
    """`line` counts from 1."""

    kind: str
    file: Path
    line: int
    settings: dict[str, str] = field(default_factory=dict)

    def numbers(self, key: str) -> list[float]:
        """As in Darknet and OpenCV, what follows a number, such as a comment, does not count."""
        text = re.split("[#;]", self.settings.get(key, ""))[0]
        matches = [_NUMBER.match(item) for item in text.split(",") if item]
        numbers = [float(match[0]) for match in matches if match]
        if not numbers or len(numbers) < len(matches) or max(map(abs, numbers)) >= _LARGEST:
            raise self.fault(f"needs a number for `{key}`")
        return numbers

    def number(self, key: str, default: float | None = None) -> float:
        return self.numbers(key)[0] if default is None or key in self.settings else default

    def whole(self, key: str, default: int | None = None, least: int = 0) -> int:
        if (number := int(self.number(key, default))) < least:
            raise self.fault(f"needs `{key}` to be at least {least}")
        return number

    def fault(self, what: str, rule: str = "FILE001") -> UnreadableModel:
        return UnreadableModel(f"the [{self.kind}] layer at line {self.line} of {self.file.name} {what}", rule)


def parse(text: str, file: Path) -> list[Section]:
    sections: list[Section] = []
    for number, spelt in enumerate(text.split("\n"), 1):
        line = re.sub(r"[^!-z]", "", spelt)
        if not line or line[0] in "#;":
            continue
        key, equals, value = line.partition("=")
        if line[0] == "[" and "]" in line:
            sections.append(Section(line[1 : line.index("]")], file, number))
        elif not equals or not sections:
            raise UnreadableModel(f"{file} is not a valid cfg: line {number} is no section and no setting of one")
        elif value:
            sections[-1].settings[key] = value
    return sections
