"""What an input is for, as far as its name and size tell."""

import math
import re
from collections.abc import Mapping

from doctor.hints import Shape
from doctor.ports import Port

_MASK = re.compile(r"mask", re.IGNORECASE)
_LENGTH = re.compile(r"len(s|gths?)?(\b|_)", re.IGNORECASE)
_RATE = re.compile(r"(^|_|/)(sr|rate)\b", re.IGNORECASE)
_SEGMENT = re.compile(r"type_ids|segment", re.IGNORECASE)
MOST_SETTINGS = 8


def is_mask(port: Port) -> bool:
    return bool(_MASK.search(port.name))


def is_length(port: Port) -> bool:
    return bool(_LENGTH.search(port.name))


def is_rate(port: Port) -> bool:
    return bool(_RATE.search(port.name))


def is_segment(port: Port) -> bool:
    return bool(_SEGMENT.search(port.name))


def is_setting(port: Port, shapes: Mapping[str, Shape]) -> bool:
    """A few numbers beside the real input: a rate, a length, a threshold. Most other values would be invalid."""
    shape = shapes[port.name]
    has_larger = any(math.prod(other) > MOST_SETTINGS for other in shapes.values())
    return len(shape) < 2 and math.prod(shape) <= MOST_SETTINGS and has_larger
