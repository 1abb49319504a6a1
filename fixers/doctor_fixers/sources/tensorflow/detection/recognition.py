"""Finds a detector's suppression stages, and learns what each computes by running it on made-up boxes.

The Object Detection API writes some sixty nodes for each class, and has changed their order over the years. A name
only suggests a stage: it counts once our operator gives what TensorFlow gives.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from doctor.errors import Unrepairable, contained
from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, node_of, stored
from doctor.ports import Arrays, Port
from doctor.proof.agreement import error_between
from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.onnx import graph as onnx_graph
from doctor_fixers.onnx.graph import Decline, Value
from doctor_fixers.sources.tensorflow.convert.suppression_site import Clipping, SuppressionSite
from doctor_fixers.sources.tensorflow.detection.scopes import Scope, Tracer, in_order, scopes
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_COMBINED = "CombinedNonMaxSuppression"
_CLIPPINGS: tuple[Clipping, ...] = ("after", "before")
_WINDOW = np.array([0.05, 0.1, 0.8, 0.9], np.float32)
_ROUNDING = 1e-5


def find_sites(network: Network, feed: Arrays, session: Session) -> list[SuppressionSite]:
    """Empty unless every suggested stage is understood."""
    graph = GraphIndex(network.proto)
    combined = [Scope.of(n.name, [n], graph, network.outputs.values()) for n in network.proto.node if n.op == _COMBINED]
    if not (found := in_order([*scopes(network, "BatchMultiClassNonMaxSuppression"), *combined], graph)):
        return []
    session.progress("reading the detector's suppression")
    try:
        with contained(), contextlib.suppress(Decline):
            trace = Tracer(network, feed, session.worker("tensorflow"))
            values = trace(name for scope in found for name in (*scope.inputs, *scope.outputs))
            return [_understood(scope, graph, values, trace, session) for scope in found]
    except Unrepairable:
        pass
    return []


def _understood(scope: Scope, graph: GraphIndex, values: Arrays, trace: Tracer, session: Session) -> SuppressionSite:
    if not (total := next((values[name].shape[1] for name in scope.outputs if values[name].ndim > 1), 0)):
        raise Decline("it gives no rows")
    is_combined = scope.nodes[0].op == _COMBINED
    guesses = list((_combined if is_combined else _per_class)(scope, graph, values, total))
    trials = [_made_up(guesses[0], values, is_crowded) for is_crowded in (True, False)]
    wanted = [trace(scope.outputs, {guesses[0].inputs[role].name: v for role, v in t.items()}) for t in trials]
    for guess in guesses:
        got = [_run(guess, trial, session) for trial in trials]
        roles = [next((role for role in got[0] if _agree(got, role, wanted, name)), "") for name in scope.outputs]
        if all(roles):
            ports = [_port(name, values) for name in scope.outputs]
            return replace(guess, outputs=list(zip(roles, ports, strict=True)))
    raise Decline("it computes something else")


def _agree(got: list[Arrays], role: str, wanted: list[Arrays], name: str) -> bool:
    pairs = [(ours[role], theirs[name]) for ours, theirs in zip(got, wanted, strict=True)]
    return all(ours.shape == theirs.shape and error_between(ours, theirs) < _ROUNDING for ours, theirs in pairs)


def _port(name: str, values: Arrays) -> Port:
    return Port(name, values[name].dtype.name, (None, *values[name].shape[1:]))


def _combined(scope: Scope, graph: GraphIndex, values: Arrays, total: int) -> Iterator[SuppressionSite]:
    boxes, scores, per_class, _, overlap, threshold = data_inputs(node := scope.nodes[0])
    if any(source.op == "Placeholder" for source in graph.upstream(data_inputs(node)[2:])):
        raise Decline("its settings are not constants")
    inputs = {"boxes": _port(boxes, values), "scores": _port(scores, values)}
    is_clipped = "clip_boxes" not in node.attr or attr(node, "clip_boxes").b
    settings = int(values[per_class]), total, float(values[overlap]), float(values[threshold])
    yield SuppressionSite(scope.name, inputs, *settings, "only" if is_clipped else "never")


def _per_class(scope: Scope, graph: GraphIndex, values: Arrays, total: int) -> Iterator[SuppressionSite]:
    node = next((node for node in scope.nodes if node.op.startswith("NonMaxSuppression")), None)
    if node is None:
        raise Decline("it suppresses nothing")
    operands = data_inputs(node)
    overlap = _setting(graph, operands[3]) if len(operands) > 3 else attr(node, "iou_threshold").f
    # Before TensorFlow 1.9 the scores were filtered by a node of their own.
    filters = [n.input[1] for n in scope.nodes if n.op == "Greater" and "/FilterGreaterThan" in n.name]
    threshold = max((_setting(graph, name) for name in (*operands[4:5], *filters[:1])), default=-np.inf)
    inputs = _roles(scope, _sources(node, graph, scope), values)
    site = SuppressionSite(scope.name, inputs, int(_setting(graph, operands[2])), total, overlap, threshold)
    if "window" not in inputs:
        yield site
    for clipping, reframed in itertools.product(_CLIPPINGS, (False, True)):
        yield replace(site, clipping=clipping, reframed=reframed)


def _setting(graph: GraphIndex, name: str) -> float:
    """A constant, or the one that a count is capped by."""
    node = graph.nodes[node_of(name)]
    if (value := stored(graph, node.input[0] if node.op == "Minimum" else name)) is None or value.size != 1:
        raise Decline("its settings are not constants")
    return float(value.item())


def _sources(node: Any, graph: GraphIndex, scope: Scope) -> set[str]:
    """The scope's inputs whose values, and not only sizes, reach this node's scores."""
    # A loop's counter, which comes through a Switch, depends on all that the loop reads.
    sizes = {f"{n.name}:{port}" for n in scope.nodes if n.op in ("Shape", "Switch") for port in (0, 1)}
    reached = graph.upstream(node.input[1:2], {*scope.inputs, *sizes}, control=False)
    return {name for inner in reached for name in data_inputs(inner)} & set(scope.inputs)


def _roles(scope: Scope, scored: set[str], values: Arrays) -> dict[str, Port]:
    floats = [name for name in scope.inputs if values[name].dtype == np.float32]
    boxes = next((name for name in floats if values[name].ndim == 4 and values[name].shape[3] == 4), None)
    scores = next((name for name in floats if values[name].ndim == 3 and name in scored), None)
    if not (boxes and scores):
        raise Decline("its boxes and scores are not known")
    roles, (batch, count) = {"boxes": boxes, "scores": scores}, values[scores].shape[:2]
    for name in (name for name in scope.inputs if name not in (boxes, scores)):
        shape = values[name].shape
        if name in floats and shape[:2] == (batch, count):
            roles[name] = name
        elif name in floats and shape in ((4,), (batch, 4)):
            roles["window"] = name
        elif values[name].dtype == np.int32 and shape == (batch,):
            roles["valid"] = name
    return {role: _port(name, values) for role, name in roles.items()}


def _made_up(site: SuppressionSite, values: Arrays, is_crowded: bool) -> Arrays:
    """Boxes that overlap and leave the window. Either one class would fill every row, or rows stay empty."""
    rng = np.random.default_rng(0)
    made = {role: rng.random(values[port.name].shape, np.float32) for role, port in site.inputs.items()}
    scores, floor = made["scores"], max(site.threshold, 0.0)
    spots = rng.uniform(-0.2, 1.2, (max(2, min(scores.shape[1] // 3, site.total)), 2))
    centres = spots[rng.integers(len(spots), size=made["boxes"].shape[:3])]
    reach = 0.05 + 0.04 * made["boxes"]
    made["boxes"] = np.concatenate([centres - reach[..., :2], centres + reach[..., 2:]], 3, dtype=np.float32)
    if is_crowded:
        scores[..., 0] += 1
    is_found = is_crowded or rng.random(scores.shape) < min(0.5, site.total / 2 / scores[0].size)
    made["scores"] = np.where(is_found, floor + scores, floor * (0.9 + scores / 11)).astype(np.float32)
    if "window" in made:
        made["window"] = np.resize(_WINDOW, made["window"].shape)
    if "valid" in made:
        made["valid"] = np.full(made["valid"].shape, scores.shape[1] - scores.shape[1] // 4, np.int32)
    return made


def _run(site: SuppressionSite, arrays: Arrays, session: Session) -> Arrays:
    given = {role: Value(array.dtype, array.shape, f"x{n}") for n, (role, array) in enumerate(arrays.items())}
    results = site.compute(given)
    graph = onnx_graph.Graph(list(given.values()), list(results.values()))
    known = evaluate(session, graph, {given[role]: array for role, array in arrays.items()}, graph.outputs)
    return {role: known[value] for role, value in results.items()}
