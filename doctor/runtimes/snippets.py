"""The calling code that goes with a model. Names from the model enter it as escaped literals, never in a comment."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from doctor.targets import Target

_SHARED = Path(__file__).parent / "templates"


def _cpp_string(text: str) -> str:
    # Octal escapes end after three digits, and `?` could start a trigraph.
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'


@cache
def _template(path: Path) -> jinja2.Template:
    """It may extend `python.jinja`, which has all that is the same in every runtime."""
    loader = jinja2.FileSystemLoader([path.parent, _SHARED])
    environment = jinja2.Environment(loader=loader, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"py": ascii, "cpp": _cpp_string, "js": json.dumps}
    return environment.get_template(path.name)


def _as_fed(port: Mapping[str, Any], key: str) -> list[int | None]:
    shape = port[key]
    return list(port.get("reshape") or [shape[axis] for axis in port.get("transpose") or range(len(shape))])


def snippets(target: Target, interface: Mapping[str, Any]) -> dict[str, str]:
    """The text of each file. `interface` has the manifest's `model`, `inputs`, `outputs` and what goes with them."""
    inputs = [
        port | {"fed_example": _as_fed(port, "example_shape"), "fed_shape": _as_fed(port, "source_shape")}
        for port in interface["inputs"]
        if port["name"] is not None
    ]
    states = interface.get("states", [])
    fetched = [port["name"] for port in interface["outputs"]] + [state["next"] for state in states]
    context = {**interface, "inputs": inputs, "states": states, "fetched": list(dict.fromkeys(fetched))}
    context["settings"] = {port["source"]: port["only_value"] for port in interface["inputs"] if "only_value" in port}
    return {name: _template(path).render(context, target=target) for name, path in target.home.snippets.items()}
