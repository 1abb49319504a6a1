"""Cached environments, made by uv, that hold one release of one runtime."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from doctor.errors import UnavailableTarget
from doctor.targets import Target

_PYTHONS = ("3.13", "3.12", "3.11", "3.10", "3.9", "3.8", "3.7")
_READY = "ready"
_OTHER_RELEASES = ("UV_OVERRIDE", "UV_CONSTRAINT", "UV_PROJECT", "UV_WORKING_DIR")


def cache_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("MODEL_DOCTOR_CACHE") or platformdirs.user_cache_dir("model-doctor")).absolute()


def cached_labels() -> list[str]:
    return sorted(marker.parent.name for marker in cache_folder().glob(f"envs/*/{_READY}"))


def _name(target: Target) -> str:
    return f"{target.series}@{target.release}"


def is_at_hand(target: Target) -> bool:
    return (target.is_installed or _name(target) in cached_labels()) and target.home.is_ready()


def python_for(target: Target, announce: Callable[[str], None]) -> Path:
    """The interpreter that has the target's runtime. Installs it on first use."""
    if target.python:
        return target.python
    if target.is_installed:
        return Path(sys.executable)
    return environment(_name(target), target.home.requirements(target), announce, target.home.bare_requirements(target))


def environment(name: str, wheels: list[str], announce: Callable[[str], None], bare: Sequence[str] = ()) -> Path:
    home = cache_folder() / "envs" / name
    if not _is_ready(home):
        import filelock

        home.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{home}.lock"):
            if not _is_ready(home):
                announce(f"installing {wheels[0]} into {home} (first use only)")
                _install(home, wheels, bare)
    return _interpreter(home)


def _is_ready(home: Path) -> bool:
    """The interpreter is a link, which breaks when the Python that it was made from goes."""
    return (home / _READY).exists() and _interpreter(home).exists()


def _interpreter(home: Path) -> Path:
    return home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _install(home: Path, wheels: list[str], bare: Sequence[str]) -> None:
    try:
        _uv(home, "venv", "--clear", "--no-project", "--python", _base_python(home, wheels), str(home))
        install = ("pip", "install", "--compile-bytecode", "--only-binary", ":all:")
        _uv(home, *install, "--python", str(_interpreter(home)), *wheels)
        if bare:
            _uv(home, *install, "--no-deps", "--python", str(_interpreter(home)), *bare)
    except subprocess.CalledProcessError as error:
        shutil.rmtree(home, ignore_errors=True)
        if lacking := re.search(r"No (?:interpreter|download) found for \D*(3\.\d+)", error.stderr):
            raise UnavailableTarget(
                f"{wheels[0]} has wheels only for Python {lacking[1]}, which uv cannot find or fetch; install that "
                "Python with pyenv or conda, and put it on the PATH"
            ) from error
        reason = " ".join(error.stderr.split())[:300]
        raise UnavailableTarget(f"cannot install {wheels[0]}; is the package index in reach? {reason}") from error
    (home / _READY).touch()


def _base_python(home: Path, wheels: list[str]) -> str:
    """A Python for which the release has a wheel: this one, one from pyenv, or one that uv finds or fetches."""
    running = f"{sys.version_info.major}.{sys.version_info.minor}"
    for version in dict.fromkeys((running, *_PYTHONS)):
        try:
            resolve = ("pip", "compile", "-", "--only-binary", ":all:", "--python", sys.executable)
            _uv(home, *resolve, "--python-version", version, stdin="\n".join(wheels))
        except subprocess.CalledProcessError as error:
            if "No solution found" in error.stderr and "network" not in error.stderr:
                continue
            raise
        pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
        local = sorted(pyenv.glob(f"versions/{version}.*/bin/python"))
        return sys.executable if version == running else str(local[-1]) if local else version
    raise UnavailableTarget(f"there is no wheel of {wheels[0]} for this machine")


def _uv(home: Path, *arguments: str, stdin: str = "") -> None:
    from uv import find_uv_bin

    # From the root, uv finds no project's settings, which could put another release in. The user's own index stays.
    command = [find_uv_bin(), "--quiet", *arguments]
    variables = {name: value for name, value in os.environ.items() if name not in _OTHER_RELEASES}
    subprocess.run(command, input=stdin, capture_output=True, text=True, check=True, cwd=home.anchor, env=variables)
