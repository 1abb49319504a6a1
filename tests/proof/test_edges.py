"""Models that are right on noise and wrong on what users have. Each is broken in the runtime first."""

import numpy as np
import pytest

import doctor
from fixtures.onnx_models import build, normal

ONE_ROW = np.float32([[0, 1, 0, 2]])
CASES = {
    "pixels": (
        "opencv@4.14",
        build("(float[1,4] x) => (y) { y = Softplus(x) }"),
        {"x": ONE_ROW * 120},
    ),
    "a confident classifier": (
        "opencv",
        build("(float[1,4] x) => (y) { l = Mul(x, k) y = LogSoftmax(l) }", k=np.float32(3)),
        {"x": ONE_ROW * 40},
    ),
    "a confident classifier on an inner axis": (
        "opencv@4.14",
        build("(float[2,4,3] x) => (y) { y = LogSoftmax<axis=1>(x) }"),
        {"x": normal(2, 4, 3) * 200},
    ),
    "a zero denominator on typical inputs": (
        "opencv@4.6",
        build(
            "(float[1,8,5] x) => (y) { d = Relu(x) c = Greater(d, zero) q = Div(d, d) s = Mul(q, x) y = Where(c, s, zero) }",
            zero=np.float32(0),
        ),
        {"x": normal(1, 8, 5)},
    ),
    "a zero denominator": (
        "opencv@4.6",
        build(
            "(float[1,4] x, float[1,4] d) => (y) { c = Greater(d, zero) q = Div(x, d) y = Where(c, q, zero) }",
            zero=np.float32(0),
        ),
        {"x": np.float32([[0, 1, 2, 3]]), "d": ONE_ROW},
    ),
    "a missing value": (
        "opencv@4.6",
        build("(float[1,4] x) => (y) { m = IsNaN(x) y = Where(m, fill, x) }", fill=normal(1, 4)),
        {"x": np.float32([[np.nan, 1, 2, np.nan]])},
    ),
    "a short length": (
        "opencv@4.6",
        build(
            "(float[9,1,4] x, int32[1] lengths) => (h) { every, h = RNN<hidden_size=3>(x, w, r, , lengths) }",
            w=normal(1, 3, 4),
            r=normal(1, 3, 3),
        ),
        {"x": normal(9, 1, 4), "lengths": np.int32([3])},
    ),
    "a value that no input pushes far enough": (
        "opencv@4.14",
        build(
            "(int64[1,2] x) => (y) { e = Gather(table, x) y = Softplus(e) }",
            table=np.where(np.arange(5000)[:, None] == 77, 150, normal(5000, 4)).astype(np.float32),
        ),
        {"x": np.array([[77, 3]])},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_edge_earns_a_repair(name, saved, fixed, run_ort, run_script):
    target, model, feed = CASES[name]
    [check] = doctor.check(saved(model), [target]).targets
    assert check.verdict == "broken" or "wrong for some" in " ".join(check.limits)
    got = run_script(fixed(saved(model), target), *feed.values())[0]
    np.testing.assert_allclose(got, run_ort(model, **feed)[0], rtol=1e-4, atol=1e-4)


def test_a_large_mean_is_repaired(saved, fixed, run_ort, run_script):
    model = build("(float[2,3,16] x) => (y) { y = LayerNormalization(x, g, b) }", 17, g=normal(16), b=normal(16))
    x = normal(2, 3, 16) * 4 + np.float32(1e4)
    [check] = doctor.check(saved(model), ["opencv@4.14"]).targets
    assert check.verdict == "broken" and "a mean of 10,000" in check.observed
    got = run_script(fixed(saved(model), "opencv@4.14"), x)[0]
    np.testing.assert_allclose(got, run_ort(model, x=x)[0], atol=0.01)


def test_an_input_on_which_the_source_is_ill_conditioned_counts_neither_way(saved, fixed):
    model = build(
        "(float[1,64] x) => (y) { a = MatMul(x, w) b = Mul(a, k) y = Sin(b) }", w=normal(64, 64), k=np.float32(3)
    )
    result = fixed(saved(model), "litert")
    assert not result.manifest["limits"] and result.manifest["verification"]["edge_samples"] < 7


def test_ok_states_its_limits(saved, fixed):
    model = build("(int64[1,4] x) => (y) { y = Identity(x) }")
    [result] = doctor.fix(saved(model), ["opencv@4.14"], out_dir=saved(model).with_name("out")).targets
    assert result.ok and "16,777,216" in result.manifest["limits"][0]
    assert "16,777,216" in doctor.check(saved(model), ["opencv@4.14"]).targets[0].limits[0]


def test_a_wrong_node_that_the_outputs_hide_is_found(saved, fixed):
    """OpenCV 4 does not flatten for an old Softmax. Summed over everything, the fault is too small to show."""
    text = "(float[1,3,4,4] x) => (y) { s = Softmax(x) t = Mul(s, tiny) u = Exp(x) y = Add(u, t) }"
    path = saved(build(text, 11, tiny=np.float32(1e-5)))
    [check] = doctor.check(path, ["opencv@4.6"]).targets
    assert check.verdict == "broken" and "which the outputs hide" in check.observed
    fixed(path, "opencv@4.6")


def test_an_odd_size_that_is_wrong_is_not_called_free(saved, fixed):
    text = '(float[N,3,H,W] x) => (y) { y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , half) }'
    model = build(text, half=np.float32([1, 1, 0.5, 0.5]))
    manifest = fixed(saved(model), "opencv@4.14", "ok").manifest
    assert manifest["inputs"][0]["source_shape"] == [None, 3, 224, 224] and "right only at" in manifest["limits"][0]
    assert fixed(saved(model), "ort", "ok").manifest["inputs"][0]["source_shape"] == [None, 3, None, None]


def test_a_policy_that_seldom_samples_another_action_is_random(saved, fixed):
    text = "(float[1,4] x) => (y) { l = Add(x, lead) y = Multinomial(l) }"
    model = build(text, lead=np.float32([3.5, 0, 0, 0]))
    fixed(saved(model), "ort", "unverified")


@pytest.mark.parametrize(
    "text",
    [
        "(seq(float[2,3]) x) => (float[N,3] y) { y = ConcatFromSequence<axis=0>(x) }",
        "(optional(float[2,3]) x) => (float[2,3] y) { y = OptionalGetElement(x) }",
    ],
)
def test_sequences_and_optionals_are_fed(text, saved, fixed):
    fixed(saved(build(text, 18)), "ort", "ok")
