"""Adds nodes to a GraphDef, with constants and attributes in the forms that OpenCV reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from doctor.formats.tensorflow_protos import NodeDef
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const

PREFIX = "detector/"


class Nodes:
    def __init__(self, proto: Any) -> None:
        self.proto = proto

    def add(self, op: str, *inputs: Any, name: str = "", **attrs: Any) -> str:
        operands = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        node = become(add_node(self.proto, name or f"{PREFIX}{op}_{len(self.proto.node)}"), op, operands)
        for key, content in attrs.items():
            if isinstance(content, np.ndarray):
                node.attr[key].CopyFrom(become_const(NodeDef(), content).attr["value"])
            else:
                field = {bool: "b", int: "i", float: "f", str: "s"}[type(content)]
                setattr(node.attr[key], field, content.encode() if field == "s" else content)
        return str(node.name)

    def typed(self, op: str, *inputs: Any, **attrs: Any) -> str:
        """A node that TensorFlow will see too."""
        name = self.add(op, *inputs, **attrs)
        self.proto.node[-1].attr["T"].CopyFrom(become(NodeDef(), op, T="float32").attr["T"])
        return name

    def joined(self, parts: Sequence[Any], axis: int = -1) -> str:
        return self.add("ConcatV2", *parts, np.int32(axis)) if len(parts) > 1 else str(parts[0])

    def constant(self, content: Any) -> str:
        array = np.asarray(content)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
        node = become_const(add_node(self.proto, f"{PREFIX}constant_{len(self.proto.node)}"), array)
        if array.dtype == np.int32 and not array.ndim:
            # OpenCV reads an axis from this field alone.
            node.attr["value"].tensor.ClearField("tensor_content")
            node.attr["value"].tensor.int_val.append(array.item())
        return str(node.name)
