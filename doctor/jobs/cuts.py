"""Where a model can be cut to leave out a node, under the names in the user's file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from doctor.formats.source import Link

_STORED = ("Const", "Variable", "VariableV2", "VarHandleOp")
# More ends than this are no advice that anyone would follow.
_MOST_ENDS = 8


def users_node(links: Sequence[Link], name: str, keras: int = 0) -> Link | None:
    """Lowerings and tf2onnx add suffixes to a name. `keras` is the generation whose layers the links are."""
    by_name = {link.name: link for link in links}
    guesses = [name, plain := re.sub(r"(__\d+|:\d+)+$", "", name)]
    for scope in reversed(plain.split("/")) if keras else ():
        # Keras 3 numbers the scope of each call.
        guesses.append(re.sub(r"_\d+$", "", scope) if keras >= 3 else scope)
    return next((by_name[guess] for guess in guesses if guess in by_name), None)


def ends_before(links: Sequence[Link], node: Link) -> list[list[str]]:
    """Sets of outputs, the better first: all that the rest of the model needs, or only what the node reads."""
    readers = _readers(links)
    rest = _reached(readers, [node])
    constants = _constants(links, readers)
    makers = {link.name for link in links} - rest.keys() - constants
    options = [_read_from(makers, rest.values()), _read_from(makers, [node])]
    return [ends for place, ends in enumerate(options) if 0 < len(ends) <= _MOST_ENDS and ends not in options[:place]]


def starts_after(links: Sequence[Link], node: Link) -> list[str]:
    return _read_from({node.name}, links)


def _read_from(makers: set[str], links: Iterable[Link]) -> list[str]:
    pairs = (pair for link in links for pair in zip(link.sources, link.tensors or link.sources, strict=True))
    return list(dict.fromkeys(tensor for source, tensor in pairs if source in makers and not tensor.startswith("^")))


def _readers(links: Sequence[Link]) -> Mapping[str, list[Link]]:
    readers = defaultdict(list)
    for link in links:
        for source in link.sources:
            readers[source].append(link)
    return readers


def _reached(readers: Mapping[str, list[Link]], starts: Sequence[Link]) -> dict[str, Link]:
    reached, queue = {link.name: link for link in starts}, list(starts)
    for link in queue:
        for reader in readers[link.name]:
            if reader.name not in reached:
                reached[reader.name] = reader
                queue.append(reader)
    return reached


def _constants(links: Sequence[Link], readers: Mapping[str, list[Link]]) -> set[str]:
    roots = [link for link in links if not link.sources and link.op not in _STORED]
    from_stored = _reached(readers, [link for link in links if link.op in _STORED])
    return from_stored.keys() - _reached(readers, roots).keys()
