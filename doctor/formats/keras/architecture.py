"""Reads a Keras architecture from JSON or YAML, without its training settings, and tells which Keras wrote it."""

import json
import re
from typing import Any

from doctor import limits
from doctor.workers.keras_names import entries

_MOST_VALUES = 20 * limits.MAX_NODES
_TAGS = "tag:yaml.org,2002:"
_KERAS_1_SETTINGS = {"init", "nb_filter", "border_mode"}
# Only Keras 3 writes these.
_KERAS_3_MARKS = re.compile(r'"(batch_shape|DTypePolicy|FloatDTypePolicy)"')


def looks_like_architecture(head: bytes) -> bool:
    text = head.decode("utf-8-sig", errors="replace")
    begins_right = re.match(r'\s*("?\{|(backend|class_name|config):)', text)
    return bool(begins_right and "class_name" in text and "config" in text and "modelTopology" not in text)


def parse_architecture(content: bytes | str) -> dict[str, Any]:
    text = content.decode("utf-8-sig") if isinstance(content, bytes) else content
    config = json.loads(text) if text.lstrip().startswith(("{", '"')) else _parse_yaml(text)
    # `json.dump(model.to_json(), file)` is a common slip, which encodes it twice.
    config = json.loads(config) if isinstance(config, str) else config
    if "class_name" not in config or "config" not in config:
        raise ValueError("it describes no model")
    for entry in entries(config):
        entry.pop("compile_config", None)
        # Until 2.2.3, a Sequential was only the list of its layers.
        if entry["class_name"] == "Sequential" and isinstance(entry["config"], list):
            entry["config"] = {"name": entry.get("name", "sequential"), "layers": entry["config"]}
    return dict(config)


def version_of(config: dict[str, Any], stated: str | None) -> str:
    version = str(config.get("keras_version") or stated)
    if re.match(r"[0-3]\.", version):
        return version
    if _KERAS_3_MARKS.search(json.dumps(config)):
        return "3"
    settings = [entry["config"] for entry in entries(config) if isinstance(entry.get("config"), dict)]
    return "1" if any(_KERAS_1_SETTINGS & own.keys() for own in settings) else "2"


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Keras wrote a few of Python's own types. Every other tag is refused."""

    for kind, standard in (("tuple", "seq"), ("long", "int"), ("str", "str"), ("unicode", "str")):
        Loader.add_constructor(f"{_TAGS}python/{kind}", Loader.yaml_constructors[_TAGS + standard])
    try:
        config = yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())[:200]) from error
    # Written out and read again, so that no two layers share a value. Aliases can make that text endless.
    pieces = []
    for count, piece in enumerate(json.JSONEncoder().iterencode(config)):
        if count > _MOST_VALUES:
            raise ValueError("it is too large")
        pieces.append(piece)
    return json.loads("".join(pieces))
