"""Keras models: loaded in safe mode, run in inference mode, and traced to a graph."""

from __future__ import annotations

import contextlib
import inspect
import json
from typing import Any

import tensorflow as tf

_models: dict[str, Any] = {}


def open_keras(path: str, inputs: list[str], outputs: list[str]) -> dict[str, Any]:
    """`path` is the caller's copy, which may be edited. Inputs and outputs are layer names."""
    import keras

    if path.endswith(".h5"):
        _drop_unknown_settings(path)
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    # A Sequential keeps its named input layer in a functional twin.
    twin = getattr(model, "_functional", None) or model
    if not getattr(twin, "inputs", None):
        raise ValueError("the model was saved before it was built, so its inputs are unknown")
    tensors = {layer.name: layer._inbound_nodes[-1].outputs[0] for layer in twin.layers if layer._inbound_nodes}
    own_inputs = {tensor._keras_history.operation.name: tensor for tensor in twin.inputs}
    own_outputs: dict[str, Any] = {}
    for tensor in twin.outputs:
        name = tensor._keras_history.operation.name
        own_outputs[f"{name}:{len(own_outputs)}" if name in own_outputs else name] = tensor
    tensors = {**tensors, **own_inputs, **own_outputs}
    if set(inputs + outputs) - set(tensors):
        return {"layers": list(tensors)}
    fed = own_inputs if set(inputs) <= set(own_inputs) else {name: tensors[name] for name in inputs}
    fetched = {name: tensors[name] for name in outputs or own_outputs}
    _models[path] = (
        keras.Model(list(fed.values()), list(fetched.values())),
        {name: t for name, t in tensors.items() if name not in fed},
    )
    return {
        side: [[name, t.dtype, t.shape] for name, t in edge.items()]
        for side, edge in (("inputs", fed), ("outputs", fetched))
    }


def _drop_unknown_settings(path: str) -> None:
    """Keras 2 stored settings that Keras 3's layers refuse, such as `groups` on a depthwise convolution."""
    import h5py
    import keras

    harmless = {
        "groups": 1,
        "time_major": False,
        "implementation": None,
        "kernel_initializer": None,
        "kernel_regularizer": None,
        "kernel_constraint": None,
    }

    def clean(entry: dict[str, Any]) -> dict[str, Any]:
        layer, settings = getattr(keras.layers, str(entry.get("class_name")), None), entry.get("config")
        if inspect.isclass(layer) and isinstance(settings, dict):
            taken = inspect.signature(layer.__init__).parameters
            for key, neutral in harmless.items():
                if key in settings and key not in taken and neutral in (None, settings[key]):
                    del settings[key]
            if layer is keras.layers.TimeDistributed:
                # Keras 3 reads the wrapped layer as it would read one of its own files.
                inner = settings["layer"]
                inner.setdefault("module", "keras.layers")
                inner["config"].pop("batch_input_shape", None)
                if inner["class_name"] == "BatchNormalization" and isinstance(inner["config"]["axis"], list):
                    [inner["config"]["axis"]] = inner["config"]["axis"]
        return entry

    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"], object_hook=clean))


def _call(model: Any, arrays: Any) -> list[Any]:
    return list(tf.nest.flatten(model(list(arrays) if len(arrays) > 1 else arrays[0], training=False)))


def _reset(model: Any) -> None:
    for layer in model._flatten_layers():
        if getattr(layer, "stateful", False):
            with contextlib.suppress(AttributeError):
                layer.reset_state()


def evaluate_keras(path: str, feeds: list[list[Any]]) -> list[Any]:
    model = _models[path][0]
    _reset(model)
    return [[value.numpy() for value in _call(model, list(map(tf.constant, feed)))] for feed in feeds]


def keras_tensors(path: str, feed: list[Any]) -> list[Any]:
    import keras

    model, tensors = _models[path]
    names = {layer.name for layer in model.layers}
    inner = {name: tensor for name, tensor in tensors.items() if name in names}
    values = _call(keras.Model(model.inputs, list(inner.values())), list(map(tf.constant, feed)))
    found = []
    for (name, tensor), value in zip(inner.items(), values):
        layer, call, _ = tensor._keras_history
        reads = [read._keras_history.operation.name for read in layer._inbound_nodes[call].input_tensors]
        found.append([name, type(layer).__name__, value.numpy(), reads])
    return found


def trace_keras(path: str) -> dict[str, Any]:
    model = _models[path][0]
    _reset(model)
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, f"input_{index}") for index, tensor in enumerate(model.inputs)]
    traced = tf.function(lambda *arrays: _call(model, arrays), autograph=False).get_concrete_function(*specs)
    variables = {id(variable.handle): variable for variable in traced.graph.variables}
    return {
        "graph": traced.graph.as_graph_def().SerializeToString(),
        "inputs": [tensor.name for tensor in traced.inputs[: len(specs)]],
        "outputs": [tensor.name for tensor in traced.outputs],
        "values": {inner.op.name: variables.get(id(outer), outer).numpy() for outer, inner in traced.graph.captures},
    }
