"""Ends a worker whose call takes too long."""

import contextlib
import subprocess
import threading

from doctor import limits


class Alarm:
    """Time that the worker spent waiting for a processor does not count, up to the `latest` second."""

    def __init__(self, process: subprocess.Popen[bytes], seconds: float, used_before: float) -> None:
        self.latest = seconds * limits.BUSY_ALLOWANCE
        self.has_rung = False
        self._cancelled = threading.Event()
        threading.Thread(target=self._watch, args=(process, seconds, used_before), daemon=True).start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _watch(self, process: subprocess.Popen[bytes], seconds: float, used_before: float) -> None:
        waited, remaining = 0.0, seconds
        while remaining > 0:
            if self._cancelled.wait(remaining):
                return
            waited += remaining
            used = _processor_seconds(process.pid) - used_before
            remaining = min(seconds - used, self.latest - waited)
        self.has_rung = True
        process.kill()


def _processor_seconds(pid: int) -> float:
    import psutil

    with contextlib.suppress(psutil.Error):
        # On Windows an environment's python.exe only starts the real one.
        family = [worker := psutil.Process(pid), *worker.children(recursive=True)]
        return float(sum(times.user + times.system for times in map(psutil.Process.cpu_times, family)))
    return 0.0
