import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from doctor.formats.tflite import read_tflite
from doctor_fixers.engine.runnable import make_runnable
from doctor_fixers.onnx import save
from doctor_fixers.onnx.layout import sink_transposes
from doctor_fixers.onnx.suppression import with_standard_operators
from doctor_fixers.sources.tflite.reader.walk import read_model
from fixtures import tflite_builder


def with_shapes(model, path):
    """The delegate takes only operators whose results have their shapes in the file."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for detail in interpreter.get_output_details():
        model.subgraphs[0].tensors[detail["index"]].shape = detail["shape"]
    return model


@pytest.fixture
def both(tmp_path, session, run_ort):
    """For each call in turn, the outputs of LiteRT itself, and those of our translation in ONNX Runtime."""

    def run(*subgraphs, calls=1, open_sizes=False, delegate=False):
        model = tflite_builder.build(*subgraphs)
        path = tflite_builder.write(model, tmp_path / "model.tflite")
        if delegate:
            path = tflite_builder.write(with_shapes(model, path), tmp_path / "shaped.tflite")
        given = {f"x{n}": tensor.data for n, tensor in enumerate(subgraphs[0].inputs)}
        resolver = OpResolverType.AUTO if delegate else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        shapes = {name: (None,) * array.ndim for name, array in given.items() if open_sizes and array.ndim > 2}
        graph, states = read_model(read_tflite(path), None, shapes)
        graph = with_standard_operators(make_runnable(sink_transposes(graph), session)[0])
        save.save(graph, tmp_path / "model.onnx", save.lowest_opset(graph, 17))
        carried, pairs = {state.name: np.zeros(state.shape, state.dtype) for state in states}, []
        for call in range(calls):
            feed = {name: np.roll(array, call) if call else array for name, array in given.items()}
            for detail in interpreter.get_input_details():
                interpreter.set_tensor(detail["index"], feed[detail["name"]])
            interpreter.invoke()
            ours = dict(zip(graph.names, run_ort(str(tmp_path / "model.onnx"), **feed, **carried), strict=True))
            carried = {state.name: ours[state.next] for state in states}
            pairs += [(ours[d["name"]], interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details()]
        return pairs

    return run
