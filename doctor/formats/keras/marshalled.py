"""Reads a marshalled Python function as data. The interpreter's own `marshal` is not safe, and knows one version."""

import struct
from dataclasses import dataclass
from typing import Any

_IS_REFERRED_TO = 0x80
_SINGLETONS = {"N": None, "F": False, "T": True, ".": Ellipsis}
_NUMBERS = {"i": "<i", "I": "<q", "g": "<d"}
_MOST_DEPTH = 16
_VARIADIC_OR_GENERATOR = 0x04 | 0x08 | 0x20
_IS_FREE = 0x80
# The fields of a code object. Those in capitals are bare 32-bit integers.
_OLD_FIELDS = "code constants names locals free cells file name LINE lines"
LAYOUTS = {
    "2.7": f"ARGUMENTS LOCALS STACK FLAGS {_OLD_FIELDS}",
    "3.3": f"ARGUMENTS KEYWORDS LOCALS STACK FLAGS {_OLD_FIELDS}",
    "3.8": f"ARGUMENTS POSITIONAL KEYWORDS LOCALS STACK FLAGS {_OLD_FIELDS}",
    "3.11": "ARGUMENTS POSITIONAL KEYWORDS STACK FLAGS code constants names locals kinds file name path LINE lines "
    "handlers",
}


class NotUnderstood(Exception):
    """Stored code that cannot be read, or that does more than a formula can say."""


@dataclass(frozen=True)
class Code:
    """`cells` are the names that LOAD_DEREF's argument counts through, and `free` those that a closure fills."""

    name: str
    instructions: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    locals: tuple[str, ...]
    cells: tuple[str, ...]
    free: tuple[str, ...]
    parameters: tuple[str, ...]
    is_plain: bool


def read_code(content: bytes, layout: str) -> Code | None:
    """None unless the bytes are exactly one code object in this layout."""
    reader = _Reader(content, LAYOUTS[layout].split())
    try:
        code = reader.read(0)
    except ValueError, IndexError, KeyError, TypeError, struct.error:
        return None
    return code if isinstance(code, Code) and reader.position == len(content) else None


def text_of(value: Any) -> Any:
    """Python 2's strings are bytes."""
    return value.decode() if isinstance(value, bytes) else value


class _Reader:
    def __init__(self, content: bytes, fields: list[str]) -> None:
        self.position = 0
        self._content, self._fields = content, fields
        self._referred_to: list[Any] = []
        self._interned: list[bytes] = []

    def read(self, depth: int) -> Any:
        if depth > _MOST_DEPTH:
            raise ValueError("nested too deeply")
        [tag] = self._take(1)
        slot = len(self._referred_to)
        if tag & _IS_REFERRED_TO:
            self._referred_to.append(None)
        value = self._value(chr(tag & ~_IS_REFERRED_TO), depth + 1)
        if tag & _IS_REFERRED_TO:
            self._referred_to[slot] = value
        return value

    def _value(self, kind: str, depth: int) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind in _NUMBERS:
            return self._number(_NUMBERS[kind])
        if kind == "l":
            count = self._number("<i")
            size = sum(self._number("<H") << 15 * place for place in range(abs(count)))
            return size if count > 0 else -size
        if kind in "stuaAzZ":
            content = self._take(self._number("<B" if kind in "zZ" else "<I"))
            if kind == "t":
                self._interned.append(content)
            return content if kind == "s" else content.decode(errors="replace")
        if kind in "rR":
            return (self._referred_to if kind == "r" else self._interned)[self._number("<I")]
        if kind in "()":
            return tuple(self.read(depth) for _ in range(self._number("<I" if kind == "(" else "<B")))
        if kind == ":":
            return slice(self.read(depth), self.read(depth), self.read(depth))
        if kind == "c":
            return self._code(depth)
        raise ValueError(f"unknown type {kind!r}")

    def _code(self, depth: int) -> Code:
        fields = {name: self._number("<i") if name.isupper() else self.read(depth) for name in self._fields}
        names, variables = (tuple(map(text_of, fields[key])) for key in ("names", "locals"))
        if "kinds" in fields:
            cells = variables
            free = tuple(name for name, kind in zip(variables, fields["kinds"], strict=True) if kind & _IS_FREE)
        else:
            free = tuple(map(text_of, fields["free"]))
            cells = (*map(text_of, fields["cells"]), *free)
        is_plain = not fields["FLAGS"] & _VARIADIC_OR_GENERATOR and not fields.get("KEYWORDS")
        if not isinstance(fields["code"], bytes):
            raise ValueError("no instructions")
        name, parameters = str(text_of(fields["name"])), variables[: fields["ARGUMENTS"]]
        return Code(
            name, fields["code"], tuple(fields["constants"]), names, variables, cells, free, parameters, is_plain
        )

    def _number(self, form: str) -> Any:
        return struct.unpack(form, self._take(struct.calcsize(form)))[0]

    def _take(self, count: int) -> bytes:
        if self.position + count > len(self._content):
            raise ValueError("truncated")
        self.position += count
        return self._content[self.position - count : self.position]
