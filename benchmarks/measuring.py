"""Wall time and peak memory of a command with all its workers."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

CLI = str(Path(sys.executable).with_name("model-doctor"))


def _resident(process: psutil.Process) -> int:
    """Pages of mapped files are left out: they are the page cache, which the system takes back at will."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def measure(command: Sequence[Any]) -> tuple[float, float, int]:
    """Seconds, the peak of all its processes together in MB, and the exit status."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, _resident(process))
        time.sleep(0.02)
    return time.perf_counter() - start, peak / 1e6, process.returncode


def median_seconds(command: Sequence[Any], runs: int = 7) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(runs))
