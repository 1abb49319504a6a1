"""Attempts to make the product claim what it has not shown."""

import numpy as np
import pytest

import doctor
from doctor.proof.agreement import error_between
from fixtures.onnx_models import build, normal

NO_EVIDENCE = {
    "constant": ("y = Mul(x, zero)", "hardly changed"),
    "saturated": ("a = Add(x, big) y = Sigmoid(a)", "hardly changed"),
    "NaN": ("a = Sub(x, big) y = Sqrt(a)", "gives NaN"),
    "random": ("r = RandomNormalLike(x) y = Add(x, r)", "random"),
}


@pytest.mark.parametrize("name", NO_EVIDENCE)
def test_agreement_without_evidence_is_unverified(name, saved, fixed, cli):
    path = saved(
        build(f"(float[1,20] x) => (y) {{ {NO_EVIDENCE[name][0]} }}", zero=np.float32(0), big=np.float32(1000))
    )
    assert NO_EVIDENCE[name][1] in fixed(path, "ort", "unverified").manifest["verification"]["doubt"]
    assert cli("check", path, "-t", "ort").returncode == 1


def test_a_saturated_output_is_not_excused_by_a_lively_one(saved, fixed):
    model = build("(float[1,20] x) => (y, z) { a = Add(x, big) y = Sigmoid(a) z = Neg(x) }", big=np.float32(1000))
    fixed(saved(model), "ort", "unverified")


def test_a_table_of_anchors_may_be_constant(saved, fixed):
    fixed(saved(build("(float[1,20] x) => (y, z) { y = Exp(anchors) z = Neg(x) }", anchors=normal(4))), "ort", "ok")


def test_an_error_on_a_small_output_shows_beside_a_large_one(saved):
    model = build("(float[1,3,4,4] x) => (big, small) { big = Mul(x, k) small = Softmax(x) }", 11, k=np.float32(1e6))
    [check] = doctor.check(saved(model), ["opencv@4.6"]).targets
    assert check.verdict == "broken" and "`small`" in check.observed


def test_the_largest_token_id_is_tried(saved, fixed, run_script):
    table = normal(30_000, 4)
    result = fixed(saved(build("(int64[1,6] x) => (y) { y = Gather(table, x) }", table=table)), "opencv@4.6")
    ids = np.array([[0, 1, 2047, 2049, 29_998, 29_999]])
    np.testing.assert_allclose(run_script(result, ids)[0], table[ids], atol=1e-6)
    assert "16,777,216" in result.manifest["limits"][0]


def test_integers_that_float32_cannot_hold_are_not_called_fixed(saved, fixed):
    ids = 2**40 + np.arange(12).reshape(1, 12)
    fixed(saved(build("(int64[1,12] x) => (y) { y = Add(x, one) }", one=1)), "opencv@4.6", "failed", data={"x": ids})


def test_a_branch_that_the_samples_never_take_is_kept(saved, fixed, run_script):
    branches = (
        "then_branch = t () => (float[1,4] a) { a = Neg(x) }, else_branch = e () => (float[1,4] b) { b = Tanh(x) }"
    )
    model = build(
        f"(float[1,4] x) => (y) {{ m = ReduceMax<keepdims=0>(x) c = Greater(m, far) y = If<{branches}>(c) }}",
        far=np.float32(1e4),
    )
    x = np.float32([[1, 2, 3, 2e4]])
    np.testing.assert_allclose(run_script(fixed(saved(model), "opencv@4.6"), x)[0], -x)


def test_a_fault_outside_the_range_of_the_users_sample_is_found(saved, fixed, run_ort, run_script):
    """OpenCV 4.6's Cast does not round, which whole numbers would hide."""
    model, x = build("(float[1,20] x) => (y) { i = Cast<to=6>(x) y = Cast<to=1>(i) }"), normal(1, 20) * 9
    result = fixed(saved(model), "opencv@4.6", data={"x": np.arange(20, dtype=np.float32)[None]})
    np.testing.assert_array_equal(run_script(result, x)[0], run_ort(model, x=x)[0])


def test_a_free_dimension_was_run_at_two_sizes(saved, fixed):
    model = build("(float[N,4] x) => (y) { y = Reshape(x, s) }", s=[1, 2, 2])
    assert fixed(saved(model), "ort", "ok").manifest["inputs"][0]["source_shape"] == [1, 4]


@pytest.mark.parametrize(
    ("got", "want", "agree"),
    [
        ([1, np.nan], [1, 2], False),
        ([1, 2], [1, np.inf], False),
        ([1, -np.inf], [1, -np.inf], True),
        ([1, 2, 3], [1, 2], False),
    ],
)
def test_what_is_not_finite_must_match_exactly(got, want, agree):
    assert (error_between(np.float32(got), np.float32(want)) < 1e-3) == agree


def test_rounding_noise_from_a_guessed_input_is_no_evidence(saved, fixed):
    model = build(
        "(float[1,200] x) => (y) { a = Mul(x, k) b = Sub(a, far) y = Sigmoid(b) }",
        k=np.float32(0.1),
        far=np.float32(13),
    )
    assert fixed(saved(model), "ort", "ok").manifest["verification"]["samples"] >= 3
    silent = build("(float[1,200] x) => (y) { a = Tanh(x) b = Sub(a, far) y = Sigmoid(b) }", far=np.float32(13))
    fixed(saved(silent), "ort", "unverified")


def test_a_ranked_list_with_one_wrong_row_on_every_input_is_repaired(saved, fixed):
    """OpenCV 4.6's Cast does not round. Here that shows in one row of forty, as a near tie would."""
    only_last = np.float32(np.arange(40) == 39)[None]
    model = build(
        """(float[1,40] x) => (scores, rows) {
            s = Sigmoid(x) small = Mul(s, tiny) logits = Add(small, falling) scores = Softmax(logits)
            nine = Mul(x, k) i = Cast<to=6>(nine) whole = Cast<to=1>(i) last = Mul(whole, only_last) rows = Add(last, x)
        }""",
        11,
        tiny=np.float32([[0.01] * 40]),
        falling=np.linspace(2, 1, 40, dtype=np.float32)[None],
        k=np.float32(9),
        only_last=only_last,
    )
    [check] = doctor.check(saved(model), ["opencv@4.6"]).targets
    assert check.verdict == "broken" and "wrong numbers" in check.observed
    assert fixed(saved(model), "opencv@4.6").manifest["verification"]["errors"]["rows"] < 1e-6
