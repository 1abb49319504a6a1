"""What every reader returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from doctor.hints import Hints
from doctor.results import Summary


class Link(NamedTuple):
    """A node, with the names of the nodes that it reads. `tensors` are what it reads of each, if named otherwise."""

    name: str
    op: str
    sources: list[str]
    tensors: Sequence[str] = ()


@dataclass(frozen=True)
class Notes:
    """What a model's file holds beside its graph, and a model in another format should keep."""

    description: str = ""
    properties: Mapping[str, bytes] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.description or self.properties or self.files)


@dataclass
class Source(ABC):
    """A model as it was read. `family` chooses its rules and its repairs; `files` are all that it was read from."""

    family: ClassVar[str]
    path: Path
    format: str
    files: list[Path]
    archive: Path | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return (self.archive or self.path).name

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files if file != self.archive)

    def view(self, hints: Hints) -> Any:
        """What this family's rules are given."""
        return self

    def notes(self) -> Notes:
        return Notes()

    def links(self) -> list[Link]:
        """The graph's wiring, for drawings and for advice on where to cut."""
        return []

    @abstractmethod
    def summary(self, hints: Hints) -> Summary: ...
