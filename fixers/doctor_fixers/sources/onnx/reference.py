"""The reference for a graph that ONNX Runtime cannot run whole: ONNX's own implementation runs the nodes that it lacks.

Our lowering of such a node is what gets delivered, so it must not also be what that is held against.
"""

import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from doctor.errors import RuntimeFailure
from doctor.ports import Arrays
from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Evaluator
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.infer import single


class MixedReference:
    """`lacking` are the names of the nodes that ONNX Runtime cannot run."""

    def __init__(self, graph: Graph, lacking: Collection[str], session: Session) -> None:
        self._graph, self._session = graph, session
        self._lacking = [node for node in graph.nodes if node.origin in lacking]
        # For each of those nodes, and last for the outputs: what computes the values that it needs.
        self._stages: list[tuple[list[Value], list[Value], Evaluator] | None] = []
        have = list(graph.inputs)
        for node in (*self._lacking, None):
            needed = [v for v in (node.variables if node else graph.outputs) if v.const is None and v not in have]
            self._stages.append(self._stage(have, list(dict.fromkeys(needed))) if needed else None)
            have = [*have, *needed, *(node.outputs if node else ())]

    def __call__(self, feed: Arrays) -> Arrays:
        known = {value: feed[value.name] for value in self._graph.inputs}
        for node, stage in zip((*self._lacking, None), self._stages, strict=True):
            if stage:
                given, needed, evaluator = stage
                fed = dict(zip(evaluator.inputs, (known[value] for value in given), strict=True))
                known |= zip(needed, evaluator(fed), strict=True)
            if node:
                known |= zip(node.outputs, _by_onnx(node, known), strict=False)
        outputs = zip(self._graph.names, self._graph.outputs, strict=True)
        return {name: known[value] if value.const is None else value.const for name, value in outputs}

    def _stage(self, have: list[Value], needed: list[Value]) -> tuple[list[Value], list[Value], Evaluator]:
        piece = replace(self._graph.giving(needed), inputs=have)
        given = [value for value in dict.fromkeys(have) if value in piece.users]
        inputs = [Value(value.dtype, value.shape, f"x{place}", value.declared) for place, value in enumerate(given)]
        return given, needed, Evaluator(self._session, rebuild(replace(piece, inputs=given), inputs=inputs))


def _by_onnx(node: Node, known: dict[Value, np.ndarray]) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator

    feeds = {f"i{place}": known.get(value, value.const) for place, value in enumerate(node.inputs) if value}
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(single(node, len(node.outputs))).run(None, feeds)
            return [np.asarray(result, value.dtype) for result, value in zip(results, node.outputs, strict=False)]
    except Exception as error:  # The reference operators raise anything at all for what they lack.
        raise RuntimeFailure(f"ONNX's reference cannot run `{node.origin}`: {error}") from error
