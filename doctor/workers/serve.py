"""The loop that answers calls, and the limits on the process."""

from __future__ import annotations

import faulthandler
import importlib
import os
import sys
import threading
import time
import traceback

from . import scripts
from .messages import receive, send


def serve(module_name: str) -> None:
    # Runtimes print to standard output, so replies take a private copy of it.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _limit_memory(float(os.environ["MODEL_DOCTOR_MEMORY_SHARE"]))
    threading.Thread(target=_leave_with, args=(os.getppid(),), daemon=True).start()
    module = importlib.import_module(module_name)
    while True:
        try:
            request = receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        # This timer needs no GIL, so it also ends a worker that hangs in native code after its parent was killed.
        faulthandler.dump_traceback_later(request["seconds"] + 5, exit=True)
        try:
            home = module if hasattr(module, request["call"]) else scripts
            reply = {"result": getattr(home, request["call"])(**request["arguments"])}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": str(error).strip() or type(error).__name__, "on_cpu": getattr(error, "on_cpu", [])}
        faulthandler.cancel_dump_traceback_later()
        send(replies, {**reply, "processor_seconds": time.process_time()})


def _limit_memory(share: float) -> None:
    if sys.platform == "linux":
        import resource

        allowed = int(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * share)
        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
