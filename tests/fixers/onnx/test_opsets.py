"""A node is written only at an opset that can say what it does."""

import numpy as np
import onnx
import pytest

import doctor
from doctor_fixers.onnx.load import load
from doctor_fixers.onnx.save import lowest_opset
from fixtures.conformance import conform
from fixtures.onnx_models import build, normal

WEIGHTS = {"p": [0, 2, 0, 1], "s": np.float32([1, 1.7]), "i": [[0, 0, 1]], "u": normal(1, 3)}
WORDS = {
    'Pad<mode="wrap">(x, p)': 19,
    'Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, , s)': 19,
    'ScatterElements<reduction="add">(x, i, u)': 16,
    'ScatterElements<reduction="max">(x, i, u)': 18,
    'ScatterElements<reduction="mean">(x, i, u)': 29,
}


def model_of(text, opset):
    return build(f"(float[2,3] x) => (y) {{ y = {text} }}", opset, **WEIGHTS)


@pytest.mark.parametrize(("text", "since"), WORDS.items())
def test_a_word_needs_the_opset_that_brought_it(text, since):
    assert lowest_opset(load(model_of(text, 29))[0], 13) == since


@pytest.mark.parametrize("text", list(WORDS)[:2])
def test_converting_to_an_older_opset_lowers_the_word(text, saved, run_ort, tmp_path):
    model, x = model_of(text, 19), normal(2, 3)
    [result] = doctor.convert(saved(model), "onnx", tmp_path / "old.onnx", opset=13).targets
    words = {attribute.s for node in onnx.load(result.model).graph.node for attribute in node.attribute}
    assert not words & {b"wrap", b"half_pixel_symmetric"}
    np.testing.assert_allclose(run_ort(result.model, x=x)[0], run_ort(model, x=x)[0], atol=1e-6)


@pytest.mark.parametrize(("opset", "alpha"), [(17, 25 / 46), (29, 0.54)])
def test_the_hamming_window_keeps_the_coefficients_of_its_opset(opset, alpha):
    computed = load(build("(int64 n) => (y) { y = HammingWindow(n) }", opset))[0]
    assert lowest_opset(computed, 17) == opset
    [window] = load(build("() => (y) { y = HammingWindow(n) }", opset, n=8))[0].outputs
    np.testing.assert_allclose(window.const, alpha - (1 - alpha) * np.cos(np.arange(8) * np.pi / 4), atol=1e-6)


def test_a_constant_input_is_normalised_to_zeros(workbench):
    assert conform(workbench, "mvn_zero_variance", ["ort@1.16"])["ort@1.16"].kind == "match"
