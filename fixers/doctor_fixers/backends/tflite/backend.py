"""Our TFLite writer, as a backend of the search."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from doctor.ports import Binding
from doctor.proof.candidate import Step
from doctor_fixers.backends.tflite import control  # noqa: F401 (registers its translators)
from doctor_fixers.backends.tflite.builtins import PREFIX, builtin, int32
from doctor_fixers.backends.tflite.flatbuffer import Writer
from doctor_fixers.backends.tflite.fusions import fuse, transpose_as_reshape
from doctor_fixers.backends.tflite.integers import in_integers, unpacked
from doctor_fixers.backends.tflite.operators import translate
from doctor_fixers.backends.tflite.shortcuts import shortcut, whole_builtin
from doctor_fixers.backends.tflite.unfused import unfused
from doctor_fixers.backends.tflite.windows import channels_last
from doctor_fixers.engine.backend import Backend, ControlFlow
from doctor_fixers.engine.probe import isolate
from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import INAPPLICABLE, Decline, Graph, Node, Value
from doctor_fixers.onnx.layout import sink_transposes
from doctor_fixers.onnx.packing import packed_form, weights_of, with_packed_weights
from doctor_fixers.onnx.save import output_names

_MOST_ROUNDS = 8


class TFLiteBackend(Backend):
    picture_layout = "NHWC"
    # LiteRT runs an unrolled loop much faster than a WHILE.
    control_flow: ControlFlow = "unroll-first"
    has_only_float32 = True

    @property
    def writing_step(self) -> Step:
        return Step("write-tflite", "wrote TFLite with built-in operators only")

    def objection(self, node: Node) -> str | None:
        try:
            self.fitted(_as_builtins(rebuild(rebuild(isolate(node)[0], unfused), channels_last)))
        except Decline as reason:
            return f"TFLite has no builtin for this {node.name}" if str(reason) == INAPPLICABLE else str(reason)
        return None

    def adapt(self, graph: Graph) -> tuple[Graph, list[Binding]]:
        # Before the search takes their parts apart.
        return super().adapt(rebuild(graph, whole_builtin))

    def write(self, graph: Graph, folder: Path) -> str:
        Writer().save(self._finished(graph), output_names(graph), folder / "model.tflite")
        return "model.tflite"

    def write_packed(self, graph: Graph, folder: Path) -> bool:
        if not any(packed_form(value.array) for value in weights_of(graph)):
            return False
        if packed := with_packed_weights(self._finished(graph), unpacked):
            Writer().save(packed, output_names(graph), folder / "model.tflite")
        return packed is not None

    def fed_as(self, value: Value) -> Value:
        return Value(np.float32, value.shape, value.name) if value.is_float and value.dtype != np.float32 else value

    def fitted(self, graph: Graph) -> Graph:
        """A graph of builtins, in the forms that this runtime's kernels take. It may decline."""
        return graph

    def _finished(self, graph: Graph) -> Graph:
        laid_out = sink_transposes(rebuild(rebuild(rebuild(graph, unfused), shortcut), channels_last))
        return with_own_outputs(self.fitted(in_integers(fuse(_as_builtins(rebuild(laid_out, transpose_as_reshape))))))


def _as_builtins(graph: Graph) -> Graph:
    """A translation may itself use ONNX operators, which the next round translates."""

    def step(node: Node) -> Results:
        if node.bodies and node.op.startswith(PREFIX):
            bodies = {
                key: with_own_outputs(_as_builtins(rebuild(rebuild(body, unfused), channels_last)))
                for key, body in node.bodies.items()
            }
            return remake(node, **bodies)
        return translate(node)

    for _ in range(_MOST_ROUNDS):
        is_done = all(node.op.startswith(PREFIX) for node in graph.nodes)
        if is_done and not any(node.bodies for node in graph.nodes):
            return graph
        graph = rebuild(graph, step)
        if is_done:
            return graph
    raise Decline("its translation does not come to an end")


def with_own_outputs(graph: Graph) -> Graph:
    """Each output needs a tensor of its own, which an operator writes."""
    outputs: list[Value] = []
    for value in graph.outputs:
        if value.node is None or value in outputs:
            shape = _as_builtins(Graph([value], [int32(op.Shape(value))])).outputs[0]
            value = builtin("RESHAPE", [value, shape], value)
        outputs.append(value)
    return replace(graph, outputs=outputs)
