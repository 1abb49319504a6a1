"""The device that WebGPU runs on: this machine's GPU, or else Mesa's lavapipe, which computes on the CPU."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from doctor.errors import UnavailableTarget
from doctor.runtimes.base import WORKERS, Runtime
from doctor.runtimes.environments import cache_folder

_CHANNEL = "conda-forge"
# Distributions' older builds lack features that LiteRT asks for, so a system's own lavapipe is not used.
_PACKAGES = ("mesa-lavapipe >=26", "libvulkan-loader")
# Vulkan's own ways to name a driver.
_CHOICES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_LISTING_SECONDS = 60


@dataclass(frozen=True)
class Device:
    """`variables` are what a process needs in its environment to find it."""

    name: str
    is_software: bool
    variables: Mapping[str, str] = field(default_factory=dict)


class GpuRuntime(Runtime):
    """A runtime that computes through Dawn, which uses Vulkan on Linux."""

    def is_ready(self) -> bool:
        return bool(_own_device() or _driver_in(cache_folder() / "lavapipe"))

    def environment(self) -> Mapping[str, str]:
        return device().variables

    def has_true_latency(self) -> bool:
        return not device().is_software

    def notes(self, manifest: Mapping[str, Any]) -> dict[str, str]:
        kind = ", a software GPU whose speed says nothing" if device().is_software else ""
        return {"device": device().name + kind}


def device() -> Device:
    """Installs lavapipe on first use."""
    return _own_device() or _lavapipe(cache_folder() / "lavapipe")


@cache
def _own_device() -> Device | None:
    if sys.platform != "linux":
        return Device("this machine's GPU", is_software=False)
    listed = _devices({})
    if gpus := [each for each in listed if not each.is_software]:
        return gpus[0]
    if chosen := next((name for name in _CHOICES if os.environ.get(name)), None):
        if not listed:
            raise UnavailableTarget(f"the Vulkan driver that {chosen} names has no device; unset it to use lavapipe")
        return listed[0]
    return None


def _devices(variables: Mapping[str, str]) -> list[Device]:
    command = [sys.executable, "-I", "-S", str(WORKERS / "list_vulkan.py")]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_LISTING_SECONDS, env={**os.environ, **variables})
    except subprocess.TimeoutExpired:
        return []
    lines = (line.partition(" ") for line in done.stdout.decode(errors="replace").splitlines())
    return [Device(name, kind == "software") for kind, _, name in lines if kind in ("gpu", "software")]


@cache
def _lavapipe(home: Path) -> Device:
    if not _driver_in(home):
        import filelock

        home.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{home}.lock"):
            if not _driver_in(home):
                message = "no GPU was found; installing Mesa's lavapipe from conda-forge into %s (first use only)"
                logging.getLogger("doctor").warning(message, home)
                _install(home)
    return Device("Mesa's lavapipe", is_software=True, variables=_variables(home))


def _driver_in(home: Path) -> Path | None:
    return next(home.glob("share/vulkan/icd.d/lvp_icd*.json"), None) if (home / "ready").exists() else None


def _variables(home: Path) -> dict[str, str]:
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(home / "lib"), os.environ.get("LD_LIBRARY_PATH")])),
        "VK_DRIVER_FILES": str(_driver_in(home)),
        "MESA_SHADER_CACHE_DIR": str(home / "shaders"),
    }


def _install(home: Path) -> None:
    import asyncio

    import rattler

    async def install() -> None:
        gateway, system = rattler.Gateway(cache_dir=downloads), rattler.VirtualPackage.detect()
        records = await rattler.solve([_CHANNEL], _PACKAGES, gateway, virtual_packages=system)
        await rattler.install(records, home, cache_dir=downloads, execute_link_scripts=False, show_progress=False)

    downloads = home / "downloads"
    shutil.rmtree(home, ignore_errors=True)
    try:
        # In a thread of its own, because a notebook's thread already runs an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, install()).result()
    # Rattler's errors have no common base.
    except Exception as error:
        shutil.rmtree(home, ignore_errors=True)
        raise _unavailable(" ".join(str(error).split())[:200]) from error
    shutil.rmtree(downloads, ignore_errors=True)
    (home / "ready").touch()
    if not _devices(_variables(home)):
        shutil.rmtree(home, ignore_errors=True)
        raise _unavailable("it does not start on this machine")


def _unavailable(reason: str) -> UnavailableTarget:
    return UnavailableTarget(
        f"there is no GPU with a Vulkan driver, and Mesa's lavapipe cannot be installed from conda-forge ({reason}). "
        "Name a driver in VK_DRIVER_FILES, or use `check --static`, which needs none"
    )
