"""The worker processes and scratch files of one run."""

import atexit
import contextlib
import gc
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from doctor import limits, registry
from doctor.errors import RuntimeFailure, UnavailableTarget
from doctor.runtimes.alarm import Alarm
from doctor.runtimes.base import WORKERS, worker_command
from doctor.targets import Target, parse_version, target_of

log = logging.getLogger("doctor")
Progress = Callable[[str], None]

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

    def __init__(self, command: list[str], scratch: Path, target: Target | None = None) -> None:
        self._command = command
        self._unchecked = target
        self._scratch = scratch
        self._variables = {**_ENVIRONMENT, **(target.home.environment() if target else {})}
        self._noise = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self.starts = 0
        # The time that its calls took, without any spent waiting for a processor.
        self.seconds_worked = 0.0
        self._processor_seconds = 0.0
        self.most_seconds = limits.CALL_SECONDS
        self._running()

    def call(self, function: str, *, seconds: float = limits.CALL_SECONDS, **arguments: Any) -> Any:
        if self._unchecked:
            self._check_release(self._unchecked)
            self._unchecked = None
        # On Windows, OpenCV and LiteRT cannot open a path with letters outside ASCII, as a user's TEMP may have.
        for key in ("model", "config"):
            if isinstance(path := arguments.get(key), str):
                arguments[key] = path.removeprefix(f"{self._scratch}{os.sep}")
        return self._call(function, min(seconds, self.most_seconds), arguments)

    def _check_release(self, target: Target) -> None:
        """A verdict is worth nothing if it came from another release than the one that it names."""
        try:
            found = self._call("version", limits.CALL_SECONDS, {})
        except RuntimeFailure as failure:
            raise UnavailableTarget(f"{self._command[0]} cannot import {target.title}: {failure}") from failure
        if any(a != b for a, b in zip(parse_version(found), target.version[:3], strict=False)):
            advice = "check PYTHONPATH" if target.is_installed else "delete that environment, and run again"
            raise UnavailableTarget(f"{self._command[0]} imports release {found}, not {target.title}; {advice}")

    def _call(self, function: str, seconds: float, arguments: dict[str, Any]) -> Any:
        from doctor.workers.messages import receive, send

        process = self._running()
        assert process.stdin and process.stdout
        alarm, start = Alarm(process, seconds, self._processor_seconds), time.monotonic()
        try:
            send(process.stdin, {"call": function, "arguments": arguments, "seconds": alarm.latest})
            reply = receive(process.stdout)
        # Writing to a dead process is a broken pipe, or on Windows an invalid argument.
        except EOFError, OSError:
            raise self._death(process, seconds, alarm) from None
        finally:
            alarm.cancel()
        used = reply.get("processor_seconds", math.inf) - self._processor_seconds
        self.seconds_worked += min(used, time.monotonic() - start)
        self._processor_seconds = reply.get("processor_seconds", 0.0)
        self._take_noise()
        if "error" in reply:
            message = " ".join(reply["error"].replace(f"{self._scratch}{os.sep}", "").split())
            on_cpu = reply.get("on_cpu", ())
            raise RuntimeFailure(message, "partly on the CPU" if on_cpu else "refused", on_cpu)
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
            self._processor_seconds = 0.0
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._noise,
                cwd=self._scratch,
                env=os.environ | self._variables | {"TMPDIR": str(self._scratch), "KERAS_HOME": str(self._scratch)},
            )
        return self._process

    def _death(self, process: subprocess.Popen[bytes], seconds: float, alarm: Alarm) -> RuntimeFailure:
        code = process.wait()
        self.stop()
        last_words = (self._take_noise().strip().splitlines() or [""])[-1][:300]
        if alarm.has_rung:
            self.seconds_worked += seconds
            return RuntimeFailure(f"no answer in {seconds:.0f} s", "timeout")
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return RuntimeFailure(f"the runtime crashed ({cause}) {last_words}".strip(), "crash")

    def _take_noise(self) -> str:
        self._noise.seek(0)
        noise = self._noise.read().decode(errors="replace")
        if noise:
            self._noise.seek(0)
            self._noise.truncate()
            log.debug("%s: %s", Path(self._command[-1]).stem, noise.rstrip())
        return noise


def _remove_late(folder: str) -> None:
    """Windows deletes no file that is still mapped, and no folder that a dying worker is in."""
    gc.collect()
    for pause in (0, 0.1, 0.5):
        if Path(folder).exists():
            time.sleep(pause)
            shutil.rmtree(folder, ignore_errors=True)


class Session:
    """Starts each worker once, and leaves nothing behind."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress: Progress = progress or log.info
        self._scratch = tempfile.TemporaryDirectory(prefix="model-doctor-", ignore_cleanup_errors=True)
        self._workers: dict[tuple[str, ...], Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()
        self._scratch.cleanup()
        if Path(self._scratch.name).exists():
            atexit.register(_remove_late, self._scratch.name)

    def folder(self) -> Path:
        """A new, empty scratch folder."""
        return Path(tempfile.mkdtemp(dir=self._scratch.name, prefix=""))

    @contextlib.contextmanager
    def impatient(self, seconds: float) -> Iterator[None]:
        """For inputs of our own making, on which a model may loop or grow without end."""
        workers = list(self._workers.values())
        for worker in workers:
            worker.most_seconds = seconds
        try:
            yield
        finally:
            for worker in workers:
                worker.most_seconds = limits.CALL_SECONDS

    def clock(self) -> float:
        """Seconds of work so far, ours and the workers'. By it, a busy machine changes no verdict."""
        return time.thread_time() + sum(worker.seconds_worked for worker in self._workers.values())

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self._scratch.name)

    def runtime(self, target: Target) -> Worker:
        return self._started(target.home.command(target), target)

    def worker(self, name: str) -> Worker:
        """The runtime of this name at its default release, as a source's reference needs it."""
        return self.runtime(target_of(registry.runtimes()[name]))

    def tool(self, name: str, python: Path | None = None) -> Worker:
        """A worker of `doctor/workers` that is no runtime, such as a quantiser."""
        script = WORKERS / f"run_{name}.py"
        return self._started(worker_command(python or Path(sys.executable), script, isolated=bool(python)))

    def _started(self, command: list[str], target: Target | None = None) -> Worker:
        if tuple(command) not in self._workers:
            self._workers[tuple(command)] = Worker(command, Path(self._scratch.name), target)
        return self._workers[tuple(command)]
