import numpy as np
import pytest

from doctor_fixers.onnx.packing import packed_form
from fixtures.onnx_models import build, normal
from fixtures.tflite_operators import codes

CODES = codes(200, 160).astype(np.float32)
STEPS = np.abs(normal(160)) / 900 + np.float32(1e-4)
WEIGHTS = {
    "one step": CODES * STEPS[0],
    "a step for each column": CODES * STEPS,
    "a zero point": (CODES + 60) * STEPS[0],
    "four bits, and a dead column": (CODES % 16 - 8) * STEPS * (np.arange(160) > 0),
    "float16": normal(200, 160).astype(np.float16).astype(np.float32),
}


@pytest.mark.parametrize("kind", WEIGHTS)
def test_the_small_form_gives_the_weights_back(kind):
    form = packed_form(WEIGHTS[kind])
    assert form.codes.dtype == (np.float16 if kind == "float16" else np.int8)
    unpacked = form.codes if kind == "float16" else (form.codes.astype(np.float32) - form.zero) * form.step
    np.testing.assert_allclose(unpacked, WEIGHTS[kind], rtol=1e-6)


@pytest.mark.parametrize("change", [1e-5, np.nan, np.inf])
def test_one_value_that_does_not_fit_keeps_them_all_float(change):
    weights = WEIGHTS["one step"].copy()
    weights[-1, -1] += change
    assert packed_form(weights) is None and packed_form(normal(200, 160)) is None


@pytest.mark.parametrize(("kind", "bytes_each"), [("a step for each column", 1), ("float16", 2)])
def test_onnx_weights_stay_small_in_tflite(kind, bytes_each, saved, fixed, run_script):
    if kind == "float16":
        model = build("(float[1,200] x) => (y) { w = Cast<to=1>(h) y = MatMul(x, w) }", h=WEIGHTS[kind].astype("f2"))
    else:
        text = "(float[1,200] x) => (y) { w = DequantizeLinear<axis=1>(q, s) y = MatMul(x, w) }"
        model = build(text, q=CODES.astype(np.int8), s=STEPS)
    result, x = fixed(saved(model), "litert"), normal(1, 200)
    assert result.model.stat().st_size < 1.15 * bytes_each * CODES.size and not result.manifest["limits"]
    np.testing.assert_allclose(run_script(result, x)[0], x @ WEIGHTS[kind], atol=1e-4)
