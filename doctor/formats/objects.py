"""Saves a model that is in memory, so that the rest of the pipeline sees a file. It imports no framework: the object
brings its own."""

import sys
from pathlib import Path
from typing import Any

from doctor.errors import UsageError
from doctor.hints import Hints


def save_object(model: Any, hints: Hints, folder: Path) -> Path:
    """An ONNX ModelProto, a GraphDef, a session, a `tf.function` with an input signature, or a Keras model."""
    tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    if tf and isinstance(model, tf.compat.v1.Session):
        if not hints.outputs:
            raise UsageError("a session needs `outputs`, to say which part of its graph is the model")
        nodes = [name.rpartition(":")[0] or name for name in hints.outputs]
        model = tf.compat.v1.graph_util.convert_variables_to_constants(model, model.graph_def, nodes)
    if hasattr(model, "SerializeToString"):
        (folder / "model").write_bytes(model.SerializeToString())
        return folder / "model"
    if keras and isinstance(model, keras.Model):
        model.save(folder / "model.keras")
        return folder / "model.keras"
    if tf and isinstance(model, tf.types.experimental.PolymorphicFunction):
        if model.input_signature is None:
            raise UsageError("a tf.function needs an `input_signature`; or pass its concrete function")
        model = model.get_concrete_function()
    if tf and isinstance(model, tf.types.experimental.ConcreteFunction):
        holder = tf.Module()
        holder.weights = list(model.variables)
        tf.saved_model.save(holder, str(folder / "model"), signatures=model)
        return folder / "model"
    raise UsageError(f"a {type(model).__name__} is not a model that can be read; pass a path")
