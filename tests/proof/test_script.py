"""The delivered calling code."""

import subprocess
import sys

import numpy as np
import pytest

import doctor
from fixtures.onnx_models import build, classifier, normal


def test_a_shape_that_was_not_verified_is_refused(saved, fixed, tmp_path):
    result = fixed(saved(classifier(batch="1")), "opencv", "ok")
    np.save(tmp_path / "x.npy", normal(1, 3, 16, 20))
    done = subprocess.run(
        [sys.executable, result.folder / "run.py", tmp_path / "x.npy"], capture_output=True, text=True
    )
    assert done.returncode == 2 and "the model takes [1, 3, 8, 10]" in done.stderr and "Traceback" not in done.stderr


def test_an_output_whose_size_no_sample_changed_is_still_free(saved, fixed, run_script):
    text = "(float[1,6] x) => (y, z) { s = Sub(x, rare) a = Abs(s) r = Sub(tiny, a) hits = Relu(r) y = NonZero(hits) z = Neg(x) }"
    result = fixed(saved(build(text, rare=np.float32(12345), tiny=np.float32(0.1))), "litert")
    assert result.manifest["outputs"][0]["source_shape"] == [2, None]
    assert run_script(result, np.float32([[0, 12345, 0, 12345, 0, 0]]))[0].tolist() == [[0, 0], [1, 3]]


def test_convert_says_where_the_interface_changes(saved, tmp_path):
    model = build("(float[1,6] x) => (y) { y = ArgMax<axis=1, keepdims=0>(x) }")
    [result] = doctor.convert(saved(model), "onnx", tmp_path / "new.onnx", target="opencv@4.6").targets
    assert "`y` is float32[1,1], where the source has int64[1]" in result.manifest["limits"]


@pytest.mark.parametrize("inputs", [(), ["x", "gain"]])
def test_an_input_with_a_default_is_fed_or_said_to_be_built_in(inputs, saved, fixed):
    model = build("(float[1,6] x, float[1,6] gain) => (y) { y = Mul(x, gain) }", gain=normal(1, 6))
    manifest = fixed(saved(model), "litert", inputs=inputs).manifest
    assert [port["source"] for port in manifest["inputs"]] == list(inputs or ["x"])
    assert any("default for `gain`" in limit for limit in manifest["limits"]) == (not inputs)
