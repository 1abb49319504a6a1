"""Makes guessed sizes agree with their names: equal names get equal sizes, and `past + sequence` gets the sum."""

import re
from collections.abc import Collection, Mapping, Sequence

from doctor.hints import Shape
from doctor.ports import Port

_SUM = re.compile(r"\w+(\s*\+\s*\w+)+")


def related(ports: Sequence[Port], shapes: Mapping[str, Shape], given: Collection[str] = ()) -> dict[str, Shape]:
    """The shapes of the `given` inputs stay. A name gets its size from them, a first axis, or its first use."""
    uses = [(port, axis, name) for port in ports for axis, name in enumerate(port.size_names) if name]
    sizes: dict[str, int] = {}
    for port, axis, name in sorted(uses, key=lambda use: (use[0].name not in given, use[1] > 0)):
        sizes.setdefault(name, shapes[port.name][axis])
    result = {name: list(shape) for name, shape in shapes.items()}
    for port, axis, name in uses:
        # A name that one input has on two axes is more often "dynamic" than a promise of a square.
        if port.name not in given and port.size_names.count(name) == 1:
            result[port.name][axis] = _sum(name, sizes) or sizes[name]
    return {name: tuple(shape) for name, shape in result.items()}


def _sum(name: str, sizes: Mapping[str, int]) -> int | None:
    terms = [term.strip() for term in name.split("+")]
    if not _SUM.fullmatch(name) or not all(term in sizes or term.isdecimal() for term in terms):
        return None
    return sum(sizes[term] if term in sizes else int(term) for term in terms)
