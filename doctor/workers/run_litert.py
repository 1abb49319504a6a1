"""LiteRT, or the TensorFlow Lite interpreters that came before it."""

from __future__ import annotations

import importlib
import importlib.util
import re
from typing import Any

from .calls import run_all

_HOMES = {
    "ai_edge_litert": "ai_edge_litert.interpreter",
    "tflite_runtime": "tflite_runtime.interpreter",
    "tensorflow": "tensorflow.lite.python.interpreter",
}
_package = next((name for name in _HOMES if importlib.util.find_spec(name)), "ai_edge_litert")
lite = importlib.import_module(_HOMES[_package])
_NO_DELEGATE = lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
_STATEFUL = re.compile("LSTM|RNN|SVDF|VAR_HANDLE|CALL_ONCE")
_kept: dict[tuple[str, Any], Any] = {}


def version() -> str:
    return str(importlib.import_module(_package).__version__)


def run(
    model: str,
    feeds: list[dict[str, Any]],
    outputs: list[str],
    states: list[dict[str, Any]] | None = None,
    rounds: int = 1,
    optimise: bool = True,
    reference_kernels: bool = False,
    keep: bool = False,
) -> dict[str, Any]:
    """With `keep`, a model that has no variables stays loaded for the next call."""

    def load() -> Any:
        return lite.Interpreter(model_path=model, experimental_op_resolver_type=resolver)

    def call(interpreter: Any, count: int) -> dict[str, Any]:
        predict = _by_signature(interpreter, fed, outputs) or _by_tensor_name(interpreter, outputs)
        return run_all(predict, feeds, outputs, states, count)

    resolver = lite.OpResolverType.AUTO if optimise else _NO_DELEGATE
    resolver = lite.OpResolverType.BUILTIN_REF if reference_kernels else resolver
    fed = set(feeds[0] if feeds else ()) | {state["name"] for state in states or []}
    # Taken out, so that one which fails is not used again.
    kept = _kept.pop((model, resolver), None)
    interpreter = kept or load()
    if not feeds:
        interpreter.allocate_tensors()
    if not kept and (keep or rounds > 1) and _has_variables(interpreter):
        # Only a fresh load resets resource variables.
        replies = [call(load() if turn else interpreter, 1) for turn in range(rounds)]
        return {key: [entry for reply in replies for entry in reply[key]] for key in replies[0]}
    reply = call(interpreter, rounds)
    if keep:
        _kept.clear()
        _kept[model, resolver] = interpreter
    return reply


def profile(model: str, feed: dict[str, Any], outputs: list[str], calls: int) -> dict[str, Any]:
    from .tflite_timing import time_operators

    def loaded(**options: Any) -> Any:
        interpreter = lite.Interpreter(model_path=model, **options)
        (_by_signature(interpreter, set(feed), outputs) or _by_tensor_name(interpreter, outputs))(feed)
        return interpreter

    whole = loaded(experimental_op_resolver_type=_NO_DELEGATE, experimental_preserve_all_tensors=True)
    partitions = sum(operator["op_name"] == "DELEGATE" for operator in loaded()._get_ops_details())
    return {"partitions": partitions, **time_operators(model, whole, lite.Interpreter, calls)}


def _has_variables(interpreter: Any) -> bool:
    return any(_STATEFUL.search(operator["op_name"]) for operator in interpreter._get_ops_details())


def _by_signature(interpreter: Any, fed: set[str], outputs: list[str]) -> Any:
    for key, signature in list(interpreter.get_signature_list().items())[:1]:
        if fed == set(signature["inputs"]) and set(outputs) <= set(signature["outputs"]):
            runner = interpreter.get_signature_runner(key)
            return lambda feed: list(map(runner(**feed).get, outputs))
    return None


def _name(tensor: dict[str, Any]) -> str:
    return tensor["name"] or f"tensor_{tensor['index']}"


def _by_tensor_name(interpreter: Any, outputs: list[str]) -> Any:
    def predict(feed: dict[str, Any]) -> list[Any]:
        inputs = {_name(tensor): tensor for tensor in interpreter.get_input_details()}
        for name, value in feed.items():
            if list(inputs[name]["shape"]) != list(value.shape):
                interpreter.resize_tensor_input(inputs[name]["index"], value.shape)
        interpreter.allocate_tensors()
        for name, value in feed.items():
            interpreter.set_tensor(inputs[name]["index"], value)
        interpreter.invoke()
        index = {_name(tensor): tensor["index"] for tensor in interpreter.get_output_details()}
        return [interpreter.get_tensor(index[name]) for name in outputs]

    return predict
