"""Protobuf's text format, read and written with no schema, since every fork of Caffe has fields of its own."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from doctor import limits

_TOKEN = re.compile(r"""\s+|#[^\n]*|("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[\w.+-]+|.)""")
_CLOSERS = {"{": "}", "<": ">"}
_TRUTHS = {"true": True, "True": True, "false": False, "False": False}


@dataclass
class Message:
    """Fields in the order written. A value is a message, or a token as it was spelt."""

    fields: list[tuple[str, Message | str]] = field(default_factory=list)

    def messages(self, key: str) -> list[Message]:
        return [value for name, value in self.fields if name == key and isinstance(value, Message)]

    def message(self, key: str) -> Message:
        return next(iter(self.messages(key)), Message())

    def values(self, key: str) -> list[Any]:
        return [value_of(value) for name, value in self.fields if name == key and isinstance(value, str)]

    def names(self, key: str) -> list[str]:
        return [str(value) for value in self.values(key)]

    def value(self, key: str, default: Any = None) -> Any:
        return next(iter(self.values(key)), default)

    def without(self, *keys: str) -> Message:
        return Message([(name, value) for name, value in self.fields if name not in keys])

    def replacing(self, key: str, *values: Message | str) -> Message:
        return Message([*self.without(key).fields, *((key, value) for value in values)])

    def lines(self) -> Iterator[str]:
        for name, value in self.fields:
            if isinstance(value, str):
                yield f"{name}: {value}\n"
            else:
                yield f"{name} {{\n"
                yield from (f"  {line}" for line in value.lines())
                yield "}\n"


def value_of(token: str) -> Any:
    if token[0] in "\"'":
        content = codecs.escape_decode(token[1:-1].encode(errors="surrogateescape"))[0]
        return content.decode(errors="replace")
    with contextlib.suppress(ValueError):
        return int(token)
    with contextlib.suppress(ValueError):
        return float(token.rstrip("fF"))
    return _TRUTHS.get(token, token)


def quoted(text: str) -> str:
    return '"' + codecs.escape_encode(text.encode())[0].decode().replace('"', '\\"') + '"'


def parse(text: str) -> Message:
    """Raises ValueError, with the number of the line."""
    return _Parser(text).message(closer="", depth=0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (match for match in _TOKEN.finditer(text) if match[1])
        self._next = next(self._tokens, None)
        self._position = 0

    def message(self, closer: str, depth: int) -> Message:
        if depth > limits.MAX_NESTING:
            raise self._error("it is nested too deeply")
        message = Message()
        while not self._skip(closer):
            name = self._take()
            if not name.isidentifier():
                raise self._error(f"a field's name should come, not {name!a}")
            self._skip(":")
            if self._skip("["):
                while not self._skip("]"):
                    message.fields.append((name, self._value(depth)))
                    self._skip(",")
            else:
                message.fields.append((name, self._value(depth)))
            self._skip(",")
            self._skip(";")
        return message

    def _value(self, depth: int) -> Message | str:
        token = self._take()
        if token in _CLOSERS:
            return self.message(_CLOSERS[token], depth + 1)
        if len(token) == 1 and not token.isalnum():
            raise self._error(f"a value should come, not {token!a}")
        try:
            value_of(token)
        except ValueError as error:
            raise self._error(str(error)) from error
        return token

    def _skip(self, token: str) -> bool:
        """The empty token is the end of the text."""
        if not self._next:
            return not token
        return self._next[1] == token and bool(self._take())

    def _take(self) -> str:
        if not (match := self._next):
            raise self._error("the text ends before a brace is closed")
        self._position, self._next = match.start(), next(self._tokens, None)
        return match[1]

    def _error(self, what: str) -> ValueError:
        line = self._text.count("\n", 0, self._position) + 1
        return ValueError(f"line {line}: {what}")
