from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import doctor
from doctor.formats.tflite import read_tflite
from fixtures import graphs, tflite_models
from fixtures.onnx_models import build, normal


def dense(x):
    return x.reshape(-1, 6) @ tflite_models.WEIGHTS.T + tflite_models.BIAS


def test_the_writer_cancels_transposes_and_fuses(saved, fixed, run_ort, run_script):
    text = """(float[1,3,8,10] x) => (y) {
        c = Conv<pads=[1,1,1,1]>(x, w) n = BatchNormalization(c, g, g, g, v) r = Relu(n)
        d = Conv<pads=[1,1,1,1], group=4>(r, k) s = Add(d, r) j = Concat<axis=1>(s, r) p = GlobalAveragePool(j) y = Flatten(p)
    }"""
    model, x = (
        build(text, w=normal(4, 3, 3, 3), k=normal(4, 1, 3, 3), g=normal(4), v=np.exp(normal(4))),
        normal(1, 3, 8, 10),
    )
    result = fixed(saved(model), "litert")
    source = read_tflite(result.model)
    assert Counter(op.name for op in source.operators()) == Counter(
        ["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "CONCATENATION", "MEAN", "RESHAPE"]
    )
    assert (list(source.edges("inputs")), list(source.edges("outputs"))) == (["x"], ["y"])
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=1e-5)


def test_shared_weights_are_stored_once(saved, fixed):
    model = build("(float[1,200] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }", w=normal(200, 200) / 9)
    assert fixed(saved(model), "litert").model.stat().st_size < 1.1 * 200 * 200 * 4


def test_a_dense_layer_that_flattens_keeps_its_bias_in_onnx(tmp_path, run_script):
    path = tflite_models.dense(tmp_path / "m.tflite", reshapes=False)
    for result in doctor.fix(path, ["ort", "opencv@4.6"], out_dir=tmp_path / "out").targets:
        np.testing.assert_allclose(run_script(result, normal(1, 2, 3))[0], dense(normal(1, 2, 3)), atol=1e-6)


def test_an_operator_version_is_lowered(tmp_path, fixed, run_script):
    path = tflite_models.dense(tmp_path / "m.tflite", reshapes=False, version=12)
    assert "version '12'" in doctor.check(path, ["tflite@2.14"]).targets[0].observed
    result = fixed(path, "tflite@2.14")
    assert [step["fixer"] for step in result.manifest["steps"]] == ["lower-operator-version"]
    np.testing.assert_allclose(run_script(result, normal(1, 2, 3))[0], dense(normal(1, 2, 3)), atol=1e-6)


def test_a_batch_size_is_freed(tmp_path, fixed, run_script):
    result = fixed(tflite_models.dense(tmp_path / "m.tflite"), "litert", inputs={"x": (4, 2, 3)})
    np.testing.assert_allclose(run_script(result, normal(4, 2, 3))[0], dense(normal(4, 2, 3)), atol=1e-6)


def test_flex_on_request_and_then_replaced(tmp_path, fixed, run_script):
    graph, x = graphs.graph_def(lambda: tf.math.sinh(graphs.image())), normal(*graphs.SHAPE)
    [flex] = doctor.convert(graph, "tflite", tmp_path / "flex.tflite", select_tf_ops=True).targets
    assert flex.status == "fixed" and "must link the Select TensorFlow ops" in flex.manifest["limits"][0]
    [check] = doctor.check(flex.model, ["litert"]).targets
    assert "Select TensorFlow op" in check.observed and check.findings[0].rule == "LITE001"
    np.testing.assert_allclose(run_script(fixed(flex.model, "litert"), x)[0], np.sinh(x), atol=1e-5)


@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9])
def test_a_truncated_file_never_reaches_the_runtime(kept, tmp_path):
    content = tflite_models.dense(path := tmp_path / "m.tflite").read_bytes()
    path.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(doctor.DoctorError, match="truncated or damaged"):
        doctor.check(path, ["litert"])


def test_mediapipes_custom_convolution(tmp_path, fixed, run_script):
    x = normal(1, 2, 3, 1)
    result = fixed(tflite_models.mediapipe_upsampling(tmp_path / "m.tflite"), "ort")
    np.testing.assert_allclose(run_script(result, x)[0], x.repeat(2, 1).repeat(2, 2) + 1, rtol=1e-6)


def test_sparse_weights_reach_onnx(saved, fixed, run_script, session):
    weights, x = normal(64, 8, 3, 3) * (normal(64, 8, 3, 3, seed=1) > 0.7), normal(1, 8, 3, 3)
    dense = fixed(saved(build("(float[1,8,3,3] x) => (y) { y = Conv(x, w) }", w=weights)), "litert").model
    session.worker("tensorflow").call(
        "sparsify", path=str(sparse := dense.rename(dense.parent.parent / "sparse.tflite"))
    )
    assert "DENSIFY" in doctor.inspect(sparse).operators
    np.testing.assert_allclose(run_script(fixed(sparse, "ort"), x)[0].ravel(), (weights * x).sum((1, 2, 3)), atol=1e-5)


def test_cuts_and_pins(saved, fixed, run_script, tmp_path):
    model = build("(float[1,4] x, float[1] k) => (y) { a = Exp(x) b = Mul(a, k) y = Floor(b) }")
    doctor.convert(saved(model), "tflite", tmp_path / "m.tflite")
    for target in ("litert", "ort"):
        result = fixed(tmp_path / "m.tflite", target, inputs=["a"], outputs=["b"], pins={"k": 3})
        np.testing.assert_allclose(run_script(result, normal(1, 4))[0], normal(1, 4) * 3, rtol=1e-6)


def test_a_flex_operator_that_touches_files_is_not_run(tmp_path, fixed):
    path = tflite_models.unary(
        tmp_path / "m.tflite", "ABS", customCode="FlexReadFile", builtinCode=32, deprecatedBuiltinCode=32
    )
    assert "can touch files" in fixed(path, "litert", "failed").manifest["failure"]["reason"]


def test_a_detectors_stem_and_head_move_no_more_data_than_they_must(saved, fixed, run_ort, run_script):
    text = """(float[1,3,8,12] x) => (y) {
        rows = Slice(x, one, far, two, two) corner = Slice(rows, one, far, three, two)
        a = Conv(corner, w) b = Conv<strides=[2,2]>(a, k) p = Reshape(a, flat) q = Reshape(b, flat)
        j = Concat<axis=2>(p, q) t = Transpose<perm=[0,2,1]>(j) e = Exp(t)
        both = Concat<axis=2>(t, e) y = Slice(both, four, far, two)
    }"""
    numbers = {"one": [1], "two": [2], "three": [3], "four": [4], "far": [99], "flat": [1, 4, -1]}
    model, x = build(text, w=normal(4, 3, 1, 1), k=normal(4, 4, 1, 1), **numbers), normal(1, 3, 8, 12)
    result = fixed(saved(model), "litert")
    operators = Counter(op.name for op in read_tflite(result.model).operators())
    assert operators == {"STRIDED_SLICE": 1, "CONV_2D": 2, "RESHAPE": 2, "CONCATENATION": 1, "EXP": 1}
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], rtol=1e-4)
