"""Text from a model stays text."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from typing import Any

# Control characters, and the marks that reverse the direction of writing.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NOISE = re.compile(
    r"(?:OpenCV\([\d.]+\) )?(?:/io/|/onnxruntime_src/|/Users/\w+/|[A-Z]:\\a\\)\S+?\.(?:cpp|hpp|cc|h):\d+:? (?:error: )?"
    r"|\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:"
)
# TFLiteConverter joins the names of all the nodes that it fused.
_LONG_NAME = re.compile(r"(\S{50})\S{20,}(\S{50})")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def brief(message: str, most: int = 420) -> str:
    """A runtime's message without the paths of the machine that built it. The end usually has the cause."""
    message = _LONG_NAME.sub(r"\1...\2", _NOISE.sub("", message))
    return message if len(message) <= most else f"{message[: most // 2]} ... {message[-most // 2 :]}"


def command(*words: str) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def listed(names: tuple[str, ...] | list[str], most: int = 3) -> str:
    shown = ", ".join(f"`{name}`" for name in names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"


def verified(checked: Mapping[str, Any]) -> str:
    repairs = ", ".join(step["fixer"] for step in checked["reference_repairs"])
    text = f"matches {checked['reference']}" + (f" (after {repairs})" if repairs else "")
    text += f" on {checked['samples']} new inputs"
    text += f" and {count} edge inputs" if (count := checked.get("edge_samples")) else ""
    text += f", and over {count} steps of generation" if (count := checked.get("generated_steps")) else ""
    text += f", error {max(checked['errors'].values(), default=0):.1e}"
    text += f" ({checked['float16_error']:.1e} in float16)" if "float16_error" in checked else ""
    if checked.get("tolerance_is_measured"):
        text += f"; the source's own rounding allows {checked['tolerance']:.2g}"
    return text + (", and each layer is within a step" if checked.get("layers_checked") else "")
