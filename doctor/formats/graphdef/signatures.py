"""Chooses the signature of a SavedModel that is meant for inference."""

import re
from collections.abc import Mapping
from typing import Any

from doctor.formats.graphdef.graph import GraphIndex

_DEFAULTS = ("serving_default", "default")
_CHANGES_STATE = re.compile(r"^Assign|Apply|^ResourceScatter|^Save|^Restore|^LookupTable(Import|Insert)")
_INFERENCE_NAME = re.compile(r"infer|predict|serv|classif|regress|call|forward", re.IGNORECASE)


def rank_signatures(proto: Any, signatures: Mapping[str, Any]) -> list[str]:
    """The likeliest first. If there is a default, it is the only one."""
    if defaults := [key for key in _DEFAULTS if key in signatures]:
        return defaults[:1]
    graph = GraphIndex(proto)

    def unlikelihood(key: str) -> tuple[bool, bool, bool, str]:
        signature = signatures[key]
        nodes = graph.upstream(info.name for info in signature.outputs.values())
        nodes += [node for function in graph.functions_of(nodes).values() for node in function.node_def]
        changes_state = any(_CHANGES_STATE.search(node.op) for node in nodes)
        return not signature.inputs, changes_state, not _INFERENCE_NAME.search(key), key

    return sorted(signatures, key=unlikelihood)
