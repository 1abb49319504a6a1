"""TensorFlow's messages, from a private descriptor pool: importing any of its own `_pb2` modules imports all of it."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_HERE = Path(__file__).parent
_pool = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((_HERE / "tensorflow.desc").read_bytes()).file:
    _pool.Add(_file)


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


GraphDef, NodeDef, MetaGraphDef, SavedModel = map(_message, ("GraphDef", "NodeDef", "MetaGraphDef", "SavedModel"))
AttrValue = _message("AttrValue")
_RENAMED = {"float": "float32", "double": "float64", "half": "float16", "string": "str"}
DTYPES = {
    value.number: _RENAMED.get(name, name)
    for value in _pool.FindEnumTypeByName("tensorflow.DataType").values
    if (name := value.name[3:].lower().removesuffix("_ref")) != "invalid"
}
DTYPE_CODES = {name: code for code, name in sorted(DTYPES.items(), reverse=True)}


@cache
def registered_operators() -> frozenset[str]:
    return frozenset(json.loads((_HERE / "tensorflow_operators.json").read_bytes())["operators"].split())
