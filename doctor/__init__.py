"""Find out why a model will not load, repair it, and prove the repair in the runtime."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime reads this when it is imported, and every worker inherits it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from doctor.api import check, compare, convert, explain, fix, inspect, profile, quantize
    from doctor.batch import check_all
    from doctor.errors import DoctorError

__all__ = [
    "DoctorError",
    "check",
    "check_all",
    "compare",
    "convert",
    "explain",
    "fix",
    "inspect",
    "profile",
    "quantize",
]
_HOMES = dict.fromkeys(__all__, "api") | {"DoctorError": "errors", "check_all": "batch"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` loads nothing heavy.
    if name not in _HOMES:
        raise AttributeError(f"module 'doctor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"doctor.{_HOMES[name]}"), name)
