"""Holds each layer of a quantised model against the reference, on the reference's own inputs to it.

Along the whole model, roundings that tip the other way add up to noise that can hide a wrong layer. Here they cannot.
"""

import shutil
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from doctor.ports import Arrays
from doctor.proof.agreement import error_between
from doctor_fixers.engine.backend import Backend
from doctor_fixers.engine.probe import Known
from doctor_fixers.engine.search import Stuck
from doctor_fixers.onnx.build import Results, rebuild, remake
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value

# For a float tensor: two steps of eight bits, since a layer may round both its input and its result.
_FLOAT_STEPS = 2 / 127


def check_layers(
    backend: Backend,
    graph: Graph,
    feed: Arrays,
    codes: Arrays,
    expected: Arrays,
    settle: Callable[[Graph, Known], Graph],
) -> str | None:
    """The first layer that is more than a step off, "" if none is, or None if that cannot be told.

    `codes` are the reference's rounded tensors by name, and `settle` lowers a graph as the candidate was lowered.
    """
    if any(value.name not in feed for value in graph.inputs):
        return None
    cut, fed, wanted = _cut(graph, feed, codes, expected)
    if len(cut.inputs) == len(graph.inputs):
        return None
    try:
        adapted, bindings = backend.adapt(cut)
        known = {value: port.apply(fed[port.source]) for value, port in zip(adapted.inputs, bindings, strict=True)}
        candidate = backend.candidate(settle(adapted, known), bindings)
    except Decline, Stuck:
        return None
    try:
        [got] = candidate.run(backend.worker, [fed])[0]
    finally:
        shutil.rmtree(candidate.folder)
    for result, (name, want) in zip(got.values(), wanted, strict=True):
        if result.size != want.size:
            return None
        if not _is_within_a_step(result.reshape(want.shape), want):
            return name
    return ""


def _is_within_a_step(got: np.ndarray, want: np.ndarray) -> bool:
    if want.dtype.kind in "iu":
        return bool(np.abs(got.astype(np.float64) - want).max(initial=0) <= 1)
    return error_between(got, want) <= _FLOAT_STEPS


def _cut(
    graph: Graph, feed: Arrays, codes: Arrays, expected: Arrays
) -> tuple[Graph, Arrays, list[tuple[str, np.ndarray]]]:
    """Each rounded tensor becomes an output, and those who read it get an input with the reference's values."""
    fed, inputs, outputs, wanted = dict(feed), list[Value](), list[Value](), list[tuple[str, np.ndarray]]()

    def rewrite(node: Node) -> Results:
        results = remake(node)
        for place, (old, new) in enumerate(zip(node.outputs, list(results), strict=False)):
            array = codes.get(old.name)
            if array is not None and new.const is None and (new.dtype, new.shape) == (array.dtype, array.shape):
                outputs.append(new)
                wanted.append((node.origin, array))
                inputs.append(Value(array.dtype, array.shape, f"reference_{len(inputs)}"))
                results[place], fed[inputs[-1].name] = inputs[-1], array
        return results

    pinned = [Value(value.dtype, feed[value.name].shape, value.name) for value in graph.inputs]
    cut = rebuild(graph, rewrite, pinned)
    for name, value in zip(graph.names, cut.outputs, strict=True):
        if name in expected and value.node and value.is_float:
            outputs.append(value)
            wanted.append((name, expected[name]))
    return replace(cut, inputs=[*pinned, *inputs], outputs=outputs, names=()), fed, wanted
