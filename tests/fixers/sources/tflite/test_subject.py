"""TFLite files as people have them, through `fix`."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import doctor
from doctor_fixers.sources.tflite.reader import weights
from doctor_fixers.sources.tflite.reader.operators import windows
from fixtures import tflite_programs as programs
from fixtures.onnx_models import normal
from fixtures.tflite_builder import Op, Subgraph, Tensor, build, fed, stored, table, write
from fixtures.tflite_operators import codes, op

X = normal(1, 4)


def unary(*names):
    steps = [op(names[0], fed(X), gives=Tensor(shape=X.shape))]
    for name in names[1:]:
        steps.append(Op(name, steps[-1].outputs, [Tensor(shape=X.shape)]))
    return Subgraph(steps)


def signature(key, subgraph, x=0, y=1, names=("x", "y")):
    inputs, outputs = ([table("TensorMap", name=n, tensorIndex=index)] for n, index in zip(names, (x, y), strict=True))
    return table("SignatureDef", signatureKey=key, subgraphIndex=subgraph, inputs=inputs, outputs=outputs)


def in_litert(path, x):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.tflite"


@pytest.mark.parametrize("program", [programs.lstm, programs.running_total])
def test_a_stateful_model_is_sound_and_its_variables_become_states(program, path, tmp_path, run_script):
    subgraphs = program()
    result = doctor.fix(write(build(*subgraphs), path), ["litert", "ort"], out_dir=tmp_path / "out")
    assert (result["litert"].status, result["ort"].status) == ("ok", "fixed")
    assert len(result["ort"].manifest["states"]) == (2 if program is programs.lstm else 1)
    x = subgraphs[0].inputs[0].data
    np.testing.assert_allclose(run_script(result["ort"], x)[0], in_litert(path, x), atol=1e-5)


def test_weights_that_are_stored_after_the_flatbuffer(path, fixed, run_script):
    model, start = build(Subgraph([op("ADD", fed(X), X * 2, gives=Tensor(shape=X.shape), kind="Add")])), 4096
    content = bytes(model.buffers[1].data)
    vars(model.buffers[1]).update(data=None, offset=start, size=len(content))
    path.write_bytes(write(model, path).read_bytes().ljust(start, b"\0") + content)
    np.testing.assert_allclose(run_script(fixed(path, "ort"), X)[0], X * 3, rtol=1e-6)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(doctor.DoctorError, match="truncated or damaged"):
        doctor.inspect(path)


def test_stripped_names(path, tmp_path, run_script):
    model = build(unary("EXP", "NEG"))
    for tensor in model.subgraphs[0].tensors:
        tensor.name = None
    for result in doctor.fix(write(model, path), ["litert", "ort"], out_dir=tmp_path / "out").targets:
        np.testing.assert_allclose(run_script(result, X)[0], -np.exp(X), rtol=1e-6)


@pytest.mark.parametrize(("names", "status"), [(("x", "y"), "ok"), (("x0", "y0"), "fixed")])
def test_a_signature_that_points_inside_the_model_is_not_used(names, status, path, fixed, run_script):
    model = build(unary("EXP", "NEG", "TANH"))
    model.signatureDefs = [signature("serving_default", 0, x=1, y=2, names=names)]
    result = fixed(write(model, path), "litert", status)
    np.testing.assert_allclose(run_script(result, X)[0], np.tanh(-np.exp(X)), rtol=1e-5)


def test_one_of_several_signatures(path, fixed, run_script):
    model = build(unary("EXP"), unary("NEG"), unary("FlexSave"))
    model.signatureDefs = [signature("predict", 1), signature("score", 0), signature("dump", 2)]
    write(model, path)
    first = fixed(path, "ort")
    assert "other signatures (`dump`, `score`)" in first.manifest["limits"][0]
    np.testing.assert_array_equal(run_script(first, X)[0], -X)
    chosen = fixed(path, "litert", signature="score")
    np.testing.assert_allclose(run_script(chosen, X)[0], np.exp(X), rtol=1e-6)
    with pytest.raises(doctor.DoctorError, match="no signature named `scor`; did you mean `score`"):
        doctor.fix(path, ["ort"], signature="scor")


def test_a_custom_operator_is_named_and_a_cut_before_it_is_verified(path, fixed, run_script):
    write(build(unary("EXP", "MyFilter")), path)
    for target in ("litert", "ort"):
        failure = fixed(path, target, "failed").manifest["failure"]
        assert "`MyFilter` is a custom operator" in failure["reason"]
        assert failure["retry"]["options"] == ["--output", "t1"]
        np.testing.assert_allclose(run_script(fixed(path, target, outputs=["t1"]), X)[0], np.exp(X), rtol=1e-6)


def test_an_edge_tpu_file_is_named(path, fixed):
    failure = fixed(write(build(unary("edgetpu-custom-op")), path), "ort", "failed").manifest["failure"]
    assert "compiled for the Edge TPU" in failure["reason"] and "before edgetpu_compiler" in failure["advice"]


@pytest.mark.parametrize("target", ["ort", "opencv@4.6"])
@pytest.mark.parametrize("hybrid", [False, True])
def test_a_quantised_model_needs_no_tolerance_and_stays_small(hybrid, target, path, fixed, run_script):
    network = programs.quantised_network(hybrid)
    result, x = fixed(write(build(network), path), target), network.inputs[0].data
    assert result.model.stat().st_size < 1.3 * path.stat().st_size
    assert "larger" not in str(result.manifest["limits"])
    np.testing.assert_allclose(run_script(result, x)[0].ravel(), in_litert(path, x).ravel(), atol=0.05 if hybrid else 3)


def test_a_wrong_layer_fails_even_where_the_outputs_hide_it(path, fixed, monkeypatch):
    """The second layer's bias is off by two steps, which the layers after it all but average away."""

    def planted(operation, *positions):
        bias = weights.bias_of(operation, *positions)
        shift = np.float32([2, -2] * 16) * operation.results[0].quantization.scale[0]
        return bias + shift if operation.name == "DEPTHWISE_CONV_2D" else bias

    monkeypatch.setattr(windows, "bias_of", planted)
    write(build(programs.quantised_network()), path)
    assert "wrong numbers" in fixed(path, "ort", "failed").manifest["failure"]["reason"]


def test_a_loop_over_flex_lists_becomes_builtins(path, fixed, run_script):
    """As TFLiteConverter's own error message tells people to convert a recurrent layer."""
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([5, None, 4])])
    def totals(x):
        rows, total = tf.TensorArray(tf.float32, 5), tf.zeros_like(x[0])
        for turn in tf.range(5):
            total = tf.tanh(total + x[turn])
            rows = rows.write(turn, total)
        return rows.stack()

    converter = tf.lite.TFLiteConverter.from_concrete_functions([totals.get_concrete_function()], totals)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    path.write_bytes(converter.convert())
    assert "FlexTensorListSetItem" in doctor.inspect(path).operators
    result, x = fixed(path, "litert", inputs={"x": (5, 2, 4)}), normal(5, 2, 4)
    assert doctor.inspect(result.model).operators["CONCATENATION"] == 1
    np.testing.assert_allclose(run_script(result, x)[0], totals(x), atol=1e-6)


def test_a_network_that_turns_a_rounding_into_another_answer_is_unverified(path, fixed):
    """After the layer, a sine so fast that the last digit of a sum decides its value."""
    weights = stored(codes(16, 64), scale=np.linspace(0.01, 0.02, 16))
    layer = op(
        "FULLY_CONNECTED", fed(normal(1, 64)), weights, normal(16), kind="FullyConnected", gives=Tensor(shape=(1, 16))
    )
    faster = op("MUL", *layer.outputs, 1e6, gives=Tensor(shape=(1, 16)), kind="Mul")
    write(build(Subgraph([layer, faster, op("SIN", *faster.outputs, gives=Tensor(shape=(1, 16)))])), path)
    assert "rounding alone decides" in fixed(path, "ort", "unverified").manifest["verification"]["doubt"]
