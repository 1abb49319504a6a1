"""What a family of formats tells the rest of the program. A pack registers one with `registry.add_reader`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from doctor import registry

HEAD_BYTES = 65536


@dataclass(frozen=True)
class Reader:
    family: str
    # The title of each format, by the name that `Source.format` and `Runtime.formats` use.
    formats: Mapping[str, str]
    # Whether a path is this family's, given its first bytes. A folder has none.
    claims: Callable[[Path, bytes], bool]
    # `module:function` that takes the path and the hints, and gives a Source. Imported when such a file turns up.
    read: str
    # `module:Class` of its Subject. Imported when the model has to be run.
    subject: str
    # The runtime that gives the reference. It is started early, since it takes a while to import.
    framework: str | None = None
    # In a folder of models, a file with such an extension counts even if it is broken.
    suffixes: Sequence[str] = ()
    # The formats that go with a --config.
    configured: Sequence[str] = ()
    # A format with no signature of its own is asked last, so that it does not take another's file.
    is_asked_last: bool = False


def format_title(format: str) -> str:
    return next(reader.formats[format] for reader in registry.readers().values() if format in reader.formats)
