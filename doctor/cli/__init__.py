"""The command line. It parses, prints and sets the exit status; the API does the work."""

import gc
import os
import signal
import sys

from doctor.cli.commands import app


def main() -> None:
    # We do no large matrix products ourselves, and idle BLAS threads would spin against the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A large graph is millions of small objects, which the default collector would walk again and again.
    gc.set_threshold(200_000, 20, 20)
    # Unwinding stops the workers and removes the scratch files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="model-doctor")
