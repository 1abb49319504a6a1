"""run.py and run.cpp. Every name from the model enters them as an escaped literal, and never in a comment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from doctor.targets import Target


def _cpp_string(text: str) -> str:
    # Octal escapes end after three digits, and `?` could start a trigraph.
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'


def templates(autoescape: bool = False) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=autoescape, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"py": ascii, "cpp": _cpp_string}
    return environment


def _fed_shape(port: Mapping[str, Any]) -> list[int]:
    shape = port["example_shape"]
    return list(port.get("reshape") or [shape[axis] for axis in port.get("transpose") or range(len(shape))])


def snippets(target: Target, manifest: Mapping[str, Any]) -> dict[str, str]:
    inputs = [port | {"fed_shape": _fed_shape(port)} for port in manifest["inputs"] if port["name"] is not None]
    states = manifest.get("states", [])
    fetched = list(dict.fromkeys([port["name"] for port in manifest["outputs"]] + [state["next"] for state in states]))
    context = {**manifest, "inputs": inputs, "states": states, "fetched": fetched, "kind": target.runtime}
    context |= {"is_tensorflow_lite": target.is_tensorflow_lite, "version": target.version}
    names = ("run.py", "run.cpp") if target.runtime == "opencv" else ("run.py",)
    environment = templates()
    return {name: environment.get_template(f"{name}.jinja").render(context) for name in names}
