"""Entry point of a worker: `python start.py WORKER.py [--version]`."""

import importlib
import os
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # The worker's Python does not have model-doctor, so this folder is made a package of its own.
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    package = sys.modules["doctor_workers"] = types.ModuleType("doctor_workers")
    # A pack's worker joins the package, and so can import `.calls`.
    worker = Path(sys.argv[1])
    package.__path__ = [str(folder), str(worker.parent)]
    module = "doctor_workers." + worker.stem
    if "--version" in sys.argv:
        print(importlib.import_module(module).version())
    else:
        importlib.import_module("doctor_workers.serve").serve(module)
