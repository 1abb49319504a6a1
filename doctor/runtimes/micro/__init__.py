"""TFLite Micro, built for this machine. Its wheels have dates for versions, so a release is `micro@2026.10.23`."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from doctor.runtimes.base import NUMPY_2, WORKERS, Runtime
from doctor.runtimes.micro.operators import RESOLVER_METHODS
from doctor.targets import Target, Version

_HERE = Path(__file__).parent
_WHEEL_VERSION = re.compile(r"0\.dev([0-9]{4})([0-9]{2})([0-9]{2})[0-9]{6}")


class TFLiteMicro(Runtime):
    name = "micro"
    title = "TFLite Micro"
    backend = "doctor_fixers.backends.micro.backend:MicroBackend"
    written_format = "tflite"
    worker = WORKERS / "run_micro.py"
    snippets = {"run.py": _HERE / "run.py.jinja", "run.cpp": _HERE / "run.cpp.jinja"}
    distributions = ("tflite-micro",)
    releases = ("2026.10.23",)
    signature = r"TFLM|TFLite Micro|tensorflow/lite/micro|AllocateTensors\(\)|\(number \d+f?\) failed to"
    changes_output_types = True
    needs_fixed_sizes = True

    def formats(self, version: Version) -> tuple[str, ...]:
        return ("tflite",)

    def installed_version(self) -> str | None:
        found = _WHEEL_VERSION.fullmatch(super().installed_version() or "")
        return found and ".".join(str(int(part)) for part in found.groups())

    def requirements(self, target: Target) -> list[str]:
        """The last wheel of that day or month."""
        stamp = "".join(f"{part:02}" for part in target.version)
        return [f"tflite-micro>=0.dev{stamp:0<14},<=0.dev{stamp:9<14}", NUMPY_2]

    def has_true_latency(self) -> bool:
        return False

    def measure(self, call: Callable[..., Any], model: Path) -> dict[str, Any]:
        from doctor.formats.tflite import read_tflite
        from doctor.runtimes.micro.memory import edge_tensors, peak_tensors

        source, found = read_tflite(model), call("measure", model=str(model))
        operators = sorted({operator.name for operator in source.operators()})
        return {
            "arena_bytes": found.pop("arena_bytes"),
            "micro": {
                "flash_bytes": model.stat().st_size,
                "peak_tensors": peak_tensors(source),
                "resolver": {name: RESOLVER_METHODS.get(name) for name in operators},
                "resource_variables": sum(operator.name == "VAR_HANDLE" for operator in source.operators()),
                **edge_tensors(source),
                **found,
            },
        }

    def notes(self, manifest: Mapping[str, Any]) -> dict[str, str]:
        own = manifest["micro"]
        return {
            "flash": f"{own['flash_bytes']:,} bytes, and the kernels of {len(own['resolver'])} kinds of operator",
            "RAM": f"an arena of {manifest['arena_bytes']:,} bytes on this 64-bit machine, "
            f"with {own['tensor_bytes']:,} for tensors",
            "peak": ", ".join(f"`{each['name']}` {each['bytes']:,} bytes" for each in own["peak_tensors"]),
        }

    def companions(self, model: Path) -> dict[str, str]:
        from doctor.runtimes.micro.memory import c_array

        return {"model_data.cpp": c_array(model)}
