"""Protobuf's wire format, for the two jobs that the library cannot do: skipping weights, and streaming them."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

Buffer = bytes | memoryview | mmap
VARINT, DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Truncated(ValueError):
    pass


class Field(NamedTuple):
    """The field is `buffer[start:end]`, and its value `buffer[body:end]`."""

    number: int
    kind: int
    start: int
    body: int
    end: int


def fields(buffer: Buffer, start: int, end: int) -> Iterator[Field]:
    """Raises Truncated when a field runs past the end, and ValueError for bytes that are no protobuf."""
    while start < end:
        key, body = _varint(buffer, start, end)
        number, kind = key >> 3, key & 7
        if kind == VARINT:
            stop = _varint(buffer, body, end)[1]
        elif kind == DELIMITED:
            length, body = _varint(buffer, body, end)
            stop = body + length
        elif kind in _FIXED_SIZES:
            stop = body + _FIXED_SIZES[kind]
        else:
            raise ValueError("not a protobuf field")
        if not number:
            raise ValueError("not a protobuf field")
        if stop > end:
            raise Truncated(f"{stop - end:,} bytes or more are missing")
        yield Field(number, kind, start, body, stop)
        start = stop


def varints(buffer: Buffer) -> list[int]:
    """The numbers of a packed field."""
    numbers, position = [], 0
    while position < len(buffer):
        number, position = _varint(buffer, position, len(buffer))
        numbers.append(number)
    return numbers


def header(number: int, length: int) -> bytes:
    """What stands before a delimited field's value."""
    return _encode(number << 3 | DELIMITED) + _encode(length)


def _encode(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode(value >> 7)


def _varint(buffer: Buffer, position: int, end: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= end:
            raise Truncated("it ends in the middle of a number")
        byte = buffer[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise ValueError("not a protobuf number")
