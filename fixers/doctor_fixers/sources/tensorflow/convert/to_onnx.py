"""TensorFlow to ONNX, through tf2onnx. What it cannot map, our lowerings do."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.graphdef.graph import node_of
from doctor.formats.onnx import read_onnx
from doctor.ports import Arrays, Port
from doctor.proof.batch import Batch
from doctor.proof.candidate import Step
from doctor.proof.evidence import Evidence
from doctor.proof.goal import Goal
from doctor.proof.judging import judge_call
from doctor.proof.trial import Culprit, Trial
from doctor.runtimes.session import Session
from doctor_fixers.engine.backend import backend_class
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.engine.route import Draft
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.onnx.build import rebuild
from doctor_fixers.onnx.graph import Decline, Graph, Value, constant
from doctor_fixers.onnx.layout import sink_transposes
from doctor_fixers.onnx.load import load
from doctor_fixers.sources.tensorflow.convert.complex_values import COMPLEX_OPS, split_complex
from doctor_fixers.sources.tensorflow.convert.exact_mappings import DOMAIN, MAPPINGS
from doctor_fixers.sources.tensorflow.convert.foreign import declare_foreign
from doctor_fixers.sources.tensorflow.convert.suppression_site import SuppressionSite, cut_out, put_back
from doctor_fixers.sources.tensorflow.convert.to_tflite import graph_through_tflite
from doctor_fixers.sources.tensorflow.convert.weights import without_weights
from doctor_fixers.sources.tensorflow.convert.words import without_strings
from doctor_fixers.sources.tensorflow.frozen.edit import every_node
from doctor_fixers.sources.tensorflow.frozen.interface import Network
from doctor_fixers.sources.tensorflow.frozen.prepare import Frozen, unregistered

_OPSET = 17
# tf2onnx lacks these, or maps only some of their uses.
_KEPT = dict.fromkeys(
    (
        *COMPLEX_OPS, "AdjustHue", "AdjustSaturation", "AudioSpectrogram", "CropAndResize", "DivNoNan", "Erfc",
        "ExtractImagePatches", "Mfcc", "ResizeArea", *MAPPINGS,
    ),
    DOMAIN,
)  # fmt: skip
# tf2onnx maps these with sizes that depend on the data, which only ONNX Runtime is sure to take.
_LOOSELY_SIZED = ("Bincount", "DenseBincount", "MatrixSetDiagV3")
_CONVERTED = Step("convert-to-onnx", "converted to ONNX with tf2onnx")
_THROUGH_TFLITE = Step("convert-through-tflite", "converted to ONNX by way of TFLiteConverter")


def _read(path: Path, inputs: Mapping[str, str], outputs: Mapping[str, str], weights: Arrays | None = None) -> Graph:
    """`inputs` and `outputs` map the source's names to the file's. The inputs in `weights` become constants."""
    source = read_onnx(path)
    graph = load(source.model, source.array)[0]
    # The bitwise operators, and scatters that take the largest, came after tf2onnx's opset.
    if any(node.op.startswith("Bitwise") or node.attr("reduction") in ("max", "min") for node in graph.nodes):
        graph = replace(graph, opsets={**graph.opsets, "": _OPSET + 1})
    if weights:
        graph = rebuild(
            graph, inputs=[constant(weights[v.name], name=v.name) if v.name in weights else v for v in graph.inputs]
        )
    keys, results = {name: key for key, name in inputs.items()}, dict(zip(graph.names, graph.outputs, strict=True))
    for value in graph.inputs:
        value.name, value.declared = keys.get(value.name, value.name), None
    try:
        return sink_transposes(
            split_complex(replace(graph, outputs=[results[name] for name in outputs.values()], names=list(outputs)))
        )
    except Decline as reason:
        raise Unrepairable(f"its complex values cannot be computed as pairs of reals: {reason}") from reason


def convert_graph(session: Session, proto: Any, inputs: list[str], outputs: list[str]) -> Graph:
    """A small graph that needs no preparing."""
    path, graph = session.folder() / "converted.onnx", proto.SerializeToString()
    session.worker("tensorflow").call(
        "to_onnx", graph=graph, inputs=inputs, outputs=outputs, path=str(path), opset=_OPSET, kept=_KEPT, fold=False
    )
    return _read(path, {name: name for name in inputs}, {name: name for name in outputs})


class OnnxDrafts:
    def __init__(self, frozen: Frozen, evidence: Evidence, goal: Goal, sites: Sequence[SuppressionSite] = ()) -> None:
        self._frozen, self._evidence, self._goal, self._sites = frozen, evidence, goal, sites
        self._session = evidence.subject.session
        self._is_loosely_sized = any(node.op in _LOOSELY_SIZED for node in every_node(frozen.network.proto))
        self._made: dict[tuple[bool, bool, bool], Draft | Unrepairable] = {}

    def offer(self, trial: Trial, pinned: bool) -> Draft | Culprit:
        is_open = any(port.shape != self._evidence.shapes[port.name] for port in self._evidence.subject.inputs)
        has_loop = any(node.op in ("While", "StatelessWhile") for node in self._frozen.network.proto.node)
        if trial.target.is_float_only and has_loop and is_open and not pinned:
            # The search would find this too, but only after unrolling the loop and trying each step.
            return Culprit("OpenCV 4 cannot size a loop's state at run time")
        try:
            return self._get(pinned, self._is_loosely_sized and not backend_class(trial.target).is_fully_dynamic)
        except Unrepairable as error:
            trial.note(f"conversion to ONNX{' at a fixed shape' * pinned}", str(error))
            return Culprit.of(error)

    def _get(self, pinned: bool, keeps_sizes: bool) -> Draft:
        """A pinned draft is the last resort, so it is checked against the reference, and converted again if need be."""
        best: tuple[float, Draft] | None = None
        failure = None
        is_open = any(port.shape != self._evidence.shapes[port.name] for port in self._evidence.subject.inputs)
        for way in [(False, False), (False, True)] if not pinned else [(False, False), (True, False), (True, True)]:
            if (key := (*way, keeps_sizes)) not in self._made:
                try:
                    self._made[key] = self._convert(*key)
                except Unrepairable as error:
                    self._made[key] = error
                except RuntimeFailure as error:
                    self._made[key] = Unrepairable(f"tf2onnx failed: {error}")
            if isinstance(draft := self._made[key], Unrepairable):
                failure = failure or draft
            elif (is_open and not pinned) or (error_size := self._error(draft)) <= self._evidence.tolerance:
                return draft
            elif not best or error_size < best[0]:
                best = error_size, draft
        if best:
            return best[1]
        raise failure or Unrepairable("tf2onnx failed")

    @cached_property
    def _without_weights(self) -> tuple[Network, Arrays]:
        return without_weights(self._frozen.network)

    def _convert(self, pinned: bool, fold: bool, keeps_sizes: bool) -> Draft:
        subject, shapes = self._evidence.subject, self._evidence.shapes
        ports = [
            Port(p.name, p.dtype, shapes[p.name] if pinned else p.shape or (None,) * len(shapes[p.name]))
            for p in subject.inputs
        ]
        # Folding needs the weights, and is the last resort for whatever else does.
        light, weights = (self._frozen.network, {}) if fold else self._without_weights
        network, path = (
            replace(self._frozen, network=light).with_shapes(ports).network,
            self._session.folder() / "converted.onnx",
        )
        network = cut_out(network, self._sites) if self._sites else network
        if any(node.op == "XlaCallModule" for node in every_node(network.proto)):
            whole = self._frozen.with_shapes(ports).network
            graph, steps = make_runnable(sink_transposes(graph_through_tflite(whole, self._session)), self._session)
            return Draft(graph, (*self._frozen.steps, _THROUGH_TFLITE, *steps), self._frozen.states, channels_last=True)
        if self._goal.custom_ops:
            declare_foreign(network, self._session.worker("tensorflow"), self._goal.custom_ops)
        elif error := unregistered(network):
            raise error
        network, ours = without_strings(network, self._session.worker("tensorflow"))
        kept = dict.fromkeys((*ours, *(_LOOSELY_SIZED if keeps_sizes else ())), DOMAIN)
        present = {node.name for node in network.proto.node}
        self._session.progress("converting to ONNX")
        self._session.worker("tensorflow").call(
            "to_onnx",
            graph=network.proto.SerializeToString(),
            inputs=[*network.inputs.values(), *(name for name in weights if node_of(name) in present)],
            outputs=list(dict.fromkeys(network.outputs.values())),
            path=str(path),
            opset=_OPSET,
            kept=_KEPT | kept | dict(self._goal.custom_ops),
            fold=fold,
        )
        graph, steps = _read(path, network.inputs, network.outputs, weights), []
        if self._sites:
            try:
                graph = put_back(graph, self._sites)
            except Decline as reason:
                raise Unrepairable(f"its suppression cannot be one operator: {reason}") from reason
        library = subject.hints.custom_op_library
        if not self._goal.custom_ops:
            graph, steps = make_runnable(graph, self._session)
        return Draft(
            sink_transposes(graph) if steps else graph,
            (*self._frozen.steps, _CONVERTED, *steps),
            self._frozen.states,
            channels_last=True,
            run_options={"library": str(Path(library).resolve())} if library else {},
        )

    def _error(self, draft: Draft) -> float:
        feed, expected = self._evidence.search.feeds[0], self._evidence.search.expected[0]
        if self._goal.custom_ops:
            return 0.0
        feed = feed | {state.name: np.zeros(state.shape, state.dtype) for state in draft.states}
        graph = rebuild(
            draft.graph, inputs=[Value(value.dtype, feed[value.name].shape, value.name) for value in draft.graph.inputs]
        )
        try:
            known = evaluate(self._session, graph, {value: feed[value.name] for value in graph.inputs}, graph.outputs)
        except RuntimeFailure:
            return np.inf
        got = {
            n: np.asarray(known.get(value, value.const)) for n, value in zip(graph.names, graph.outputs, strict=True)
        }
        return judge_call(self._evidence, got, Batch([feed], [expected]), 0).error
