"""The worker processes and scratch files of one run."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from doctor import limits
from doctor.errors import RuntimeFailure
from doctor.runtimes.environments import python_for
from doctor.targets import Target

log = logging.getLogger("doctor")
Progress = Callable[[str], None]

_START = Path(__file__).parent.parent / "workers" / "start.py"
_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "CUDA_VISIBLE_DEVICES": "-1",
    "OPENBLAS_NUM_THREADS": "1",
    "KERAS_BACKEND": "tensorflow",
    "MODEL_DOCTOR_MEMORY_SHARE": str(limits.WORKER_MEMORY_SHARE),
}


class Worker:
    """A runtime in a process of its own, started again after a crash."""

    def __init__(self, python: Path, name: str, scratch: Path) -> None:
        self._command = [str(python), "-B", str(_START), name]
        self._scratch = scratch
        self._noise = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self.starts = 0
        self._running()

    def call(self, function: str, *, seconds: float = limits.CALL_SECONDS, **arguments: Any) -> Any:
        from doctor.workers.messages import receive, send

        process = self._running()
        assert process.stdin and process.stdout
        alarm = threading.Timer(seconds, process.kill)
        alarm.daemon = True
        alarm.start()
        try:
            send(process.stdin, {"call": function, "arguments": arguments, "seconds": seconds})
            reply = receive(process.stdout)
        except (EOFError, BrokenPipeError):
            raise self._death(process, seconds, alarm) from None
        finally:
            alarm.cancel()
        self._take_noise()
        if "error" in reply:
            raise RuntimeFailure(" ".join(reply["error"].replace(f"{self._scratch}{os.sep}", "").split()))
        return reply["result"]

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with contextlib.suppress(OSError), process:
                process.wait()

    def close(self) -> None:
        self.stop()
        self._noise.close()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            self.starts += 1
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._noise,
                cwd=self._scratch,
                env=os.environ | _ENVIRONMENT | {"TMPDIR": str(self._scratch), "KERAS_HOME": str(self._scratch)},
            )
        return self._process

    def _death(self, process: subprocess.Popen[bytes], seconds: float, alarm: threading.Timer) -> RuntimeFailure:
        code = process.wait()
        self.stop()
        last_words = (self._take_noise().strip().splitlines() or [""])[-1][:300]
        alarm.join(0.05)
        if not alarm.is_alive():
            return RuntimeFailure(f"no answer in {seconds:.0f} s", "timeout")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return RuntimeFailure(f"the runtime crashed ({cause}) {last_words}".strip(), "crash")

    def _take_noise(self) -> str:
        self._noise.seek(0)
        noise = self._noise.read().decode(errors="replace")
        if noise:
            self._noise.seek(0)
            self._noise.truncate()
            log.debug("%s: %s", self._command[-1], noise.rstrip())
        return noise


class Session:
    """Starts each worker once, and leaves nothing behind."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress: Progress = progress or log.info
        self._scratch = tempfile.TemporaryDirectory(prefix="model-doctor-", ignore_cleanup_errors=True)
        self._workers: dict[tuple[Path, str], Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()
        self._scratch.cleanup()

    def folder(self) -> Path:
        """A new, empty scratch folder."""
        return Path(tempfile.mkdtemp(dir=self._scratch.name, prefix=""))

    def worker(self, name: str, python: Path = Path(sys.executable)) -> Worker:
        if (python, name) not in self._workers:
            self._workers[python, name] = Worker(python, name, Path(self._scratch.name))
        return self._workers[python, name]

    def runtime(self, target: Target) -> Worker:
        return self.worker(target.runtime, python_for(target, log.warning))
