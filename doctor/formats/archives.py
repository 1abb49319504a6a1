"""Unpacks a model that came as an archive."""

import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from doctor import limits
from doctor.errors import UnreadableModel


def unpack(path: Path, into: Path) -> None:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check(path, {member.filename: member.file_size for member in archive.infolist()})
                archive.extractall(into)
        else:
            with tarfile.open(path) as tar:
                files = [member for member in tar if member.isfile()]
                _check(path, {member.name: member.size for member in files})
                tar.extractall(into, files, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UnreadableModel(f"{path} is a damaged or truncated archive: {error}") from error


def _check(path: Path, sizes: dict[str, int]) -> None:
    if sum(sizes.values()) > limits.MAX_UNPACKED_BYTES:
        raise UnreadableModel(f"{path} unpacks to more than the limit of {limits.MAX_UNPACKED_BYTES >> 30} GiB")
    for name in sizes:
        # Read as on Windows, where a drive or a backslash leads outside too.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise UnreadableModel(f"{path} has a member that points outside the archive: {name}")
