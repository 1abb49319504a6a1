"""A node that ONNX Runtime lacks is never held against our own lowering of it, unless nothing else exists."""

from dataclasses import replace

from doctor_fixers.onnx import lowering as lowerings
from fixtures.onnx_models import build

# ONNX Runtime has no float64 kernel for Atan.
ATAN = build("(double[2,6] x) => (y) { a = Neg(x) b = Atan(a) y = Add(b, x) }")


def test_onnx_runs_the_node_that_onnx_runtime_lacks(saved, fixed):
    checked = fixed(saved(ATAN), "ort").manifest["verification"]
    assert checked["reference"].startswith("ONNX's reference implementation of `Atan`")


def test_a_wrong_lowering_is_not_its_own_reference(saved, fixed, monkeypatch):
    changed = [
        replace(each, rewrite=lambda node: node[0] * 0.9) if "Atan" in each.ops else each
        for each in lowerings.all_lowerings()
    ]
    monkeypatch.setattr(lowerings, "all_lowerings", lambda: changed)
    assert "wrong numbers" in " ".join(fixed(saved(ATAN), "ort", "failed").manifest["tried"])


def test_a_definition_that_is_all_there_is_says_so(saved, fixed):
    manifest = fixed(saved(build("(float[2,6] x) => (float[2,6] y) { y = tensorflow.Square(x) }")), "ort").manifest
    assert manifest["verification"]["reference"].startswith("our own definition of `Square`")
    assert "not checked against anything" in manifest["limits"][0]
