"""Keras models: opened with no stored code, run in inference mode, and traced to a graph."""

from __future__ import annotations

import contextlib
import json
import re
import traceback
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import tensorflow as tf

from .tf_graphs import as_text, dtype_name
from .tf_keras_files import cause_of, flip_kernels, in_few_words, load
from .tf_keras_objects import Objects, known_as_keras, load_code


class _Opened(NamedTuple):
    keras: Any
    model: Any
    # By layer name.
    tensors: dict[str, Any]
    has_code: bool


_AUTOMATIC_NAME = re.compile(r"(keras_tensor|input_layer|input|output)(_\d+)?")
_models: dict[str, _Opened] = {}
_traces: dict[str, Any] = {}


def open_keras(
    path: str,
    architecture: str,
    generation: int,
    is_old: bool,
    flips_kernels: bool,
    code: str | None,
    inputs: list[str],
    outputs: list[str],
) -> dict[str, Any]:
    """`path` has the weights, and `code` is the user's file of custom objects. Inputs and outputs are layer names."""
    keras = _library(generation)
    config = json.loads(architecture)
    with known_as_keras(keras) if code else contextlib.nullcontext():
        try:
            own = load_code(code) if code else {}
        except (Exception, SystemExit) as error:
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == code]
            return {
                "code_error": f"{type(error).__name__}: {cause_of(error)}" + (f" (line {lines[-1]})" if lines else "")
            }
        with in_few_words():
            objects = Objects(keras, config, own, is_old)
            if objects.missing:
                return {"missing": objects.missing}
            model = _functional(keras, load(keras, Path(path), config, objects.custom), config)
            if flips_kernels:
                flip_kernels(model)
            tensors, own_inputs, own_outputs = _named_tensors(model)
            own_inputs, own_outputs = _as_asked(own_inputs, inputs, tensors), _as_asked(own_outputs, outputs, tensors)
            tensors = {**tensors, **own_inputs, **own_outputs}
            if set(inputs + outputs) - set(tensors):
                return {"layers": list(tensors)}
            fed = own_inputs if set(inputs) <= set(own_inputs) else {name: tensors[name] for name in inputs}
            fetched = {name: tensors[name] for name in outputs or own_outputs}
            model = keras.Model(list(fed.values()), list(fetched.values()))
    _models[path] = _Opened(keras, model, {name: t for name, t in tensors.items() if name not in fed}, bool(code))
    return {
        "inputs": [_port(name, tensor) for name, tensor in fed.items()],
        "outputs": [_port(name, tensor) for name, tensor in fetched.items()],
        "bounds": _bounds(model, fed),
        "library": f"{keras.__name__} {keras.__version__}",
        "formulas": objects.formulas,
        "supplied": list(objects.supplied),
    }


def _library(generation: int) -> Any:
    """Left as it is, each would hide the frames that tell which step of loading failed."""
    if generation == 3:
        import keras

        keras.config.disable_traceback_filtering()
        return keras
    import tf_keras

    tf.debugging.disable_traceback_filtering()
    return tf_keras


def _functional(keras: Any, model: Any, config: dict[str, Any]) -> Any:
    # A Sequential keeps its named input layer in a functional twin.
    model = getattr(model, "_functional", None) or model
    if getattr(model, "inputs", None):
        return model
    shape = (config.get("build_config") or {}).get("input_shape")
    if not shape or not all(size is None or isinstance(size, int) for size in shape):
        raise ValueError("it was saved before it was built, or has no single input whose shape it records")
    given = keras.Input(shape[1:], name="input")
    return keras.Model(given, model(given))


def _layer_of(tensor: Any) -> Any:
    return tensor._keras_history[0]


def _named_tensors(model: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Every layer's result, then the inputs and the outputs among them."""
    tensors = {
        layer.name: tf.nest.flatten(layer._inbound_nodes[-1].outputs)[0]
        for layer in model.layers
        if layer._inbound_nodes
    }
    inputs = {_layer_of(tensor).name: tensor for tensor in model.inputs}
    outputs: dict[str, Any] = {}
    for tensor in model.outputs:
        name = _layer_of(tensor).name
        outputs[f"{name}:{len(outputs)}" if name in outputs else name] = tensor
    return {**tensors, **inputs, **outputs}, inputs, outputs


def _as_asked(edges: dict[str, Any], asked: list[str], known: dict[str, Any]) -> dict[str, Any]:
    """Each release and each session numbers unnamed tensors anew, so any such name means a model's only one."""
    if len(edges) == len(asked) == 1 and asked[0] not in known and _AUTOMATIC_NAME.fullmatch(asked[0]):
        return dict(zip(asked, edges.values()))
    return edges


def _port(name: str, tensor: Any) -> list[Any]:
    return [name, dtype_name(tensor.dtype), list(tensor.shape)]


def _bounds(model: Any, fed: dict[str, Any]) -> dict[str, int]:
    """For an input that an Embedding reads, the size of its table."""
    bounds: dict[str, int] = {}
    for layer in model.layers:
        first = layer
        while getattr(first, "layers", None):
            first = next((inner for inner in first.layers if type(inner).__name__ != "InputLayer"), None)
        first = getattr(first, "layer", first)
        if type(first).__name__ == "Embedding":
            for node in layer._inbound_nodes:
                for name in {_layer_of(tensor).name for tensor in tf.nest.flatten(node.input_tensors)} & set(fed):
                    bounds[name] = min(first.input_dim, bounds.get(name, first.input_dim))
    return bounds


@contextlib.contextmanager
def _using(path: str) -> Iterator[_Opened]:
    """From a fresh state."""
    opened = _models[path]
    for layer in opened.model._flatten_layers():
        if getattr(layer, "stateful", False) and hasattr(layer, "cell"):
            layer.reset_states()
    try:
        with known_as_keras(opened.keras) if opened.has_code else contextlib.nullcontext():
            yield opened
    except Exception as error:
        raise RuntimeError(cause_of(error)) from error


def _call(model: Any, arrays: Any) -> list[Any]:
    return list(tf.nest.flatten(model(list(arrays) if len(arrays) > 1 else arrays[0], training=False)))


def _traced(path: str) -> Any:
    if path not in _traces:
        _, model, _, has_code = _models[path]
        specs = [tf.TensorSpec(given.shape, given.dtype, f"input_{index}") for index, given in enumerate(model.inputs)]
        function = tf.function(lambda *arrays: _call(model, arrays), autograph=has_code)
        _traces[path] = function.get_concrete_function(*specs)
    return _traces[path]


@contextlib.contextmanager
def _unoptimised() -> Iterator[None]:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def evaluate_keras(path: str, feeds: list[list[Any]]) -> list[Any]:
    """Eagerly, unless there is a recurrent layer, each of whose steps would take a millisecond or more."""
    results = []
    with _using(path) as opened, _unoptimised():
        is_recurrent = any(hasattr(layer, "cell") for layer in opened.model._flatten_layers())
        for feed in feeds:
            arrays = list(map(tf.constant, feed))
            values = _traced(path)(*arrays) if is_recurrent else _call(opened.model, arrays)
            results.append([as_text(value.numpy()) for value in values])
    return results


def keras_tensors(path: str, feed: list[Any]) -> list[Any]:
    with _using(path) as (keras, model, tensors, _):
        names = {layer.name for layer in model.layers}
        inner = {name: tensor for name, tensor in tensors.items() if name in names}
        values = _call(keras.Model(model.inputs, list(inner.values())), list(map(tf.constant, feed)))
    found = []
    for (name, tensor), value in zip(inner.items(), values):
        layer, call, _ = tensor._keras_history
        reads = [_layer_of(read).name for read in tf.nest.flatten(layer._inbound_nodes[call].input_tensors)]
        found.append([name, type(layer).__name__, value.numpy(), reads])
    return found


def trace_keras(path: str) -> dict[str, Any]:
    with _using(path) as opened:
        model, traced = opened.model, _traced(path)
    variables = {id(variable.handle): variable for variable in traced.graph.variables}
    lookups = [layer.lookup_table for layer in model._flatten_layers() if hasattr(layer, "lookup_table")]
    by_handle = {id(table.resource_handle): table for table in lookups if hasattr(table, "resource_handle")}
    values, tables = {}, {}
    for outer, inner in traced.graph.captures:
        if id(outer) in by_handle:
            tables[inner.op.name] = [as_text(column.numpy()) for column in by_handle[id(outer)].export()]
        else:
            values[inner.op.name] = as_text(variables.get(id(outer), outer).numpy())
    return {
        "graph": traced.graph.as_graph_def().SerializeToString(),
        "inputs": [tensor.name for tensor in traced.inputs[: len(model.inputs)]],
        "outputs": [tensor.name for tensor in traced.outputs],
        "values": values,
        "tables": tables,
    }
