"""The real accelerator, on this machine's GPU or on lavapipe."""

import numpy as np
import pytest

import doctor
from fixtures.onnx_models import build, classifier, normal

TARGET = "litert-gpu"
REFUSED = {
    "five axes": build(
        "(float[1,4,6,6] x) => (y) { r = Reshape(x, five) t = Transpose<perm=[0,2,1,4,3]>(r) y = Sigmoid(t) }",
        five=[1, 2, 2, 6, 6],
    ),
    "a look-up by int64": build("(int64[2,3] x) => (y) { e = Gather(w, x) y = Tanh(e) }", w=normal(9, 4)),
    "every other column": build(
        "(float[3,6] x) => (y) { y = Slice(x, one, far, one, two) }", one=[1], far=[5], two=[2]
    ),
    "padding of a matrix": build("(float[3,6] x) => (y) { y = Pad(x, p) }", p=[1, 0, 2, 1]),
    "a constant output": build(
        "(float[1,4] x) => (y, v) { y = Tanh(x) v = Identity(version) }", version=np.float32([3])
    ),
    "a scalar maximum": build("(float[1,3,4,4] x) => (y) { m = ReduceMax<keepdims=0>(x) y = Sub(x, m) }"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_the_accelerator_refuses_comes_to_run_whole(name, saved, fixed, run_script, run_ort, tmp_path):
    model = REFUSED[name]
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    x = np.arange(6).reshape(shape) if "int64" in name else normal(*shape)
    assert doctor.convert(saved(model), "tflite", plain := tmp_path / "plain.tflite").ok
    assert doctor.check(plain, [TARGET]).targets[0].verdict == "broken"
    result = fixed(saved(model), TARGET)
    assert "on_cpu" not in result.manifest and result.manifest["latency_ms"] is None
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=0.02)


def test_a_sum_that_overflows_in_float16_is_rescaled(saved, fixed, run_script, run_ort):
    text = "(float[1,512] x) => (y) { b = Mul(x, k) s = Mul(b, b) m = ReduceSum(s, last) r = Sqrt(m) y = Div(b, r) }"
    model, x = build(text, k=np.float32(40), last=[1]), normal(1, 512)
    assert np.square(40 * x).sum() > np.finfo(np.float16).max
    result = fixed(saved(model), TARGET, data={"x": x})
    assert result.manifest["precision"] == "float16" and "rescale" in [s["fixer"] for s in result.manifest["steps"]]
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=0.003)
    assert "Precision.FP16" in (result.folder / "Run.kt").read_text()


def test_an_output_beyond_float16_makes_the_app_ask_for_float32(saved, fixed):
    result = fixed(saved(build("(float[1,8] x) => (y) { s = Add(x, k) y = Mul(s, s) }", k=np.float32(1000))), TARGET)
    assert result.manifest["precision"] == "float32"
    assert any("ask for float32" in limit and "overflow in `y_node`" in limit for limit in result.manifest["limits"])
    assert "Precision.FP32" in (result.folder / "Run.kt").read_text()


def test_a_node_that_must_stay_on_the_cpu_is_named(saved, fixed):
    model = build(
        '(float[20000] x, int64[20000,1] i) => (y) { t = Tanh(x) y = ScatterND<reduction="add">(x, i, t) }', 16
    )
    result = fixed(saved(model), TARGET, "unverified")
    assert result.manifest["on_cpu"] and "only in part" in result.manifest["verification"]["doubt"]


def test_with_no_driver_there_is_one_message_and_the_rules_still_work(saved, cli, tmp_path):
    path, broken = saved(classifier()), {"VK_DRIVER_FILES": str(tmp_path / "none.json")}
    done = cli("fix", path, "-t", TARGET, **broken)
    assert done.returncode == 2 and done.stderr.count("error:") == 1 and "Vulkan" in done.stderr
    assert cli("check", path, "--static", "-t", "ort-webgpu", **broken).returncode == 0
