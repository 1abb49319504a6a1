"""Where packs register their rules, runtimes, readers and hooks, from the entry-point group `model_doctor.packs`."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from doctor.formats.reader import Reader
    from doctor.proof.leeway import Leeway
    from doctor.results import Severity
    from doctor.runtimes.base import Runtime
    from doctor.targets import Target


@dataclass(frozen=True)
class Problem:
    """What a rule yields. Problems with the same message are reported as one.

    `repairable` says whether the rule's fixers mend this one, or is None if only trying can tell.
    """

    message: str
    node: str | None = None
    note: str = ""
    severity: Severity | None = None
    repairable: bool | None = True


Check = Callable[[Any, "Target"], Iterable[Problem]]


@dataclass(frozen=True)
class Rule:
    """A kind of failure. One without a `check` is known to `explain` only.

    `messages` are regular expressions for the error texts that this kind causes. `fixers` are the steps of which
    `fix` takes at least one to repair it: none if it has no repair, and None if the rule does not say. Where a rule
    `predicts_wrong_numbers`, its nodes are probed even if the model's outputs are right.
    """

    id: str
    doc: str
    family: str | None = None
    runtimes: Sequence[str] = ()
    severity: Severity = "error"
    fixers: Sequence[str] | None = None
    messages: Sequence[str] = ()
    check: Check | None = None
    predicts_wrong_numbers: bool = False

    @property
    def title(self) -> str:
        return self.doc.partition("\n")[0]


@dataclass(frozen=True)
class Wording:
    """More error texts for a rule of any pack. A text that matches only the `clue` makes the rule a guess."""

    rule: str
    messages: Sequence[str] = ()
    clue: str = ""


_rules: dict[str, Rule] = {}
_wordings: list[Wording] = []
_runtimes: dict[str, Runtime] = {}
_readers: dict[str, Reader] = {}
_hooks: dict[str, str] = {}
_leeways: list[str] = []


def add_rule(new: Rule) -> None:
    if _rules.setdefault(new.id, new) is not new:
        raise ValueError(f"two rules have the id {new.id}")


def rule(id: str, **details: Any) -> Callable[[Check], Check]:
    """Register `check(view, target)`; its docstring is the rule's documentation.

    `view` is what `Source.view` gives for the rule's family, or the source itself for a rule of every family.
    """

    def register(check: Check) -> Check:
        add_rule(Rule(id, inspect.cleandoc(check.__doc__ or id), check=check, **details))
        return check

    return register


def add_wording(wording: Wording) -> None:
    _wordings.append(wording)


def wordings() -> Sequence[Wording]:
    load_packs()
    return _wordings


def add_runtime(runtime: Runtime) -> None:
    if "run.py" not in runtime.snippets:
        raise ValueError(f"the runtime {runtime.name} has no template for run.py, through which models are verified")
    if _runtimes.setdefault(runtime.name, runtime) is not runtime:
        raise ValueError(f"two runtimes have the name {runtime.name}")


def add_reader(reader: Reader) -> None:
    if _readers.setdefault(reader.family, reader) is not reader:
        raise ValueError(f"two readers have the family {reader.family}")


def add_hook(name: str, location: str) -> None:
    """Name a `module:attribute` that is imported only when it is needed."""
    _hooks[name] = location


def add_leeway(location: str) -> None:
    """Name the `module:Class` of a Leeway."""
    _leeways.append(location)


def leeways() -> list[Leeway]:
    load_packs()
    return [pkgutil.resolve_name(location)() for location in _leeways]


def hook(name: str) -> Any:
    load_packs()
    return pkgutil.resolve_name(_hooks[name])


def runtimes() -> Mapping[str, Runtime]:
    load_packs()
    return _runtimes


def readers() -> Mapping[str, Reader]:
    load_packs()
    return _readers


def rules() -> dict[str, Rule]:
    load_packs()
    return dict(sorted(_rules.items()))


def import_submodules(package: str) -> None:
    """Lets a pack add a rule or a lowering by adding a file."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)


@cache
def load_packs() -> None:
    for entry_point in metadata.entry_points(group="model_doctor.packs"):
        entry_point.load()
