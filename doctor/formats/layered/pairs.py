"""Recognises the four kinds of file by their content, and finds the other file of a pair."""

import codecs
import os
import re
import struct
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from doctor.errors import UnreadableModel, UsageError
from doctor.formats import wire
from doctor.formats.reader import HEAD_BYTES
from doctor.formats.sniff import mapped

TEXT, WEIGHTS = "text", "weights"
SUFFIXES = {"caffe": {TEXT: ".prototxt", WEIGHTS: ".caffemodel"}, "darknet": {TEXT: ".cfg", WEIGHTS: ".weights"}}
MISSING_HALF = "FILE014"
_TEXTS = {
    "caffe": re.compile(r"^(?:[^#\n]*[\s}\"])?layers?\s*:?\s*[{<]", re.MULTILINE),
    "darknet": re.compile(r"^\s*\[\s*(net|network)\s*\]", re.MULTILINE),
}
# The fields of Caffe's NetParameter, and of them the two lists of layers.
_NET_FIELDS = {1, 2, 3, 4, 5, 6, 7, 8, 100}
OLD_LAYERS, LAYERS = 2, 100
OLD_NAME, _OLD_TYPE = 4, 5
_MOST_DARKNET_REVISION = 100


def decoded(content: bytes) -> str:
    """Text as Windows editors save it too. Bytes that are no UTF-8 survive, since layers are found by name."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    return content.decode("utf-8-sig", errors="surrogateescape")


def role_of(family: str, path: Path, head: bytes) -> str | None:
    """Whether the file, which starts with `head`, is this family's text, its weights, or neither."""
    text = decoded(head)
    if not re.search(r"[\x00-\x08\x0e-\x1f]", text):
        is_graph = re.search(r"^\s*node\s*:?\s*[{<]", text, re.MULTILINE)
        return TEXT if _TEXTS[family].search(text) and not is_graph else None
    is_weights = _is_caffemodel(path) if family == "caffe" else _is_darknet_weights(path, head)
    return WEIGHTS if is_weights else None


def claims_caffe(path: Path, head: bytes) -> bool:
    return bool(role_of("caffe", path, head))


def claims_darknet(path: Path, head: bytes) -> bool:
    return bool(role_of("darknet", path, head))


def _is_darknet_weights(path: Path, head: bytes) -> bool:
    """The header is a version, and every release has written 0.1 or 0.2. Zeros could start any file."""
    if len(head) < 20 or head[4:8] == b"TFL3":
        return False
    major, minor, revision = struct.unpack_from("<3I", head)
    is_known = minor in (1, 2) or (minor == 0 and path.suffix.lower() == SUFFIXES["darknet"][WEIGHTS])
    return major == 0 and is_known and revision < _MOST_DARKNET_REVISION


def _is_caffemodel(path: Path) -> bool:
    content = mapped(path)
    try:
        for field in wire.fields(content, 0, len(content)):
            if field.number not in _NET_FIELDS:
                return False
            if field.number == LAYERS:
                return field.kind == wire.DELIMITED
            if field.number == OLD_LAYERS:
                return field.kind == wire.DELIMITED and _is_old_layer(content, field)
    except ValueError:
        return False
    return False


def _is_old_layer(content: wire.Buffer, field: wire.Field) -> bool:
    """TensorFlow's files have a second field too, but with no number for a type in it."""
    present = {(each.number, each.kind) for each in wire.fields(content, field.body, field.end)}
    return {(OLD_NAME, wire.DELIMITED), (_OLD_TYPE, wire.VARINT)} <= present


def role_in(family: str, path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return role_of(family, path, head) if head else None


def find_pair(
    family: str, path: Path, config: Path | str | None, fits: Callable[[Path, Path], bool]
) -> tuple[Path, Path]:
    """The weights and the text. `fits` tells whether two such files belong together."""
    role = role_in(family, path)
    missing = TEXT if role == WEIGHTS else WEIGHTS

    def ordered(other: Path) -> tuple[Path, Path]:
        return (path, other) if role == WEIGHTS else (other, path)

    suffix = SUFFIXES[family][missing]
    if config:
        if role_in(family, Path(config)) != missing:
            raise UsageError(f"--config {config} is not the {suffix} file that {path} needs")
        return ordered(Path(config))
    neighbours = list(_neighbours(family, path, missing))
    namesakes = [other for other in neighbours if other.stem.lower() == path.stem.lower()]
    found = namesakes or neighbours
    if len(found) > 1:
        found = _likeliest(path, [other for other in found if fits(*ordered(other))])
    if len(found) == 1:
        return ordered(found[0])
    if found:
        problem = f"several fit it ({', '.join(other.name for other in found)})"
    else:
        problem = "none beside it fits" if neighbours else "there is none beside it"
    raise UnreadableModel(f"{path} needs its {suffix} file, and {problem}; name it with --config", MISSING_HALF)


def _neighbours(family: str, path: Path, role: str) -> Iterator[Path]:
    """Darknet's own layout keeps the text in a folder `cfg`, and the weights beside it or in a folder of their own."""
    home = path.absolute().parent
    folders = [path.parent]
    if family == "darknet" and role == TEXT:
        folders += [home / "cfg", home.parent / "cfg"]
    for folder in filter(Path.is_dir, folders):
        files = [file for file in sorted(folder.iterdir()) if file.is_file() and os.access(file, os.R_OK)]
        if found := [file for file in files if role_in(family, file) == role]:
            yield from found
            return


def _likeliest(path: Path, others: list[Path]) -> list[Path]:
    """A text for deployment comes before one for training; then, the name most like this file's."""
    others = [other for other in others if "deploy" in other.stem.lower()] or others
    others = [other for other in others if "train" not in other.stem.lower()] or others
    likeness = {other: SequenceMatcher(a=path.stem.lower(), b=other.stem.lower()).ratio() for other in others}
    return [other for other in others if likeness[other] == max(likeness.values())]
