import numpy as np
import pytest

import doctor
from doctor.api import open_model
from doctor.proof.evidence import Evidence
from doctor.proof.subject import open_subject
from fixtures.onnx_models import build, normal


@pytest.fixture
def evidence(saved, session):
    return lambda model: Evidence(open_subject(*open_model(saved(model), {}, session), session))


def test_a_far_threshold_is_reached(evidence):
    text = "(float[1,8] x) => (y) { a = MatMul(x, w) c = Greater(a, far) n = Neg(a) y = Where(c, n, a) }"
    found = evidence(build(text, w=normal(8, 1) / 100, far=np.float32(300)))
    assert any(outputs["y"].item() < -300 for _, outputs in found.edges) and not found.unreached


def test_a_special_token_is_fed(evidence):
    found = evidence(build("(int64[1,6] x) => (y) { y = Equal(x, token) }", token=50256))
    assert any(outputs["y"].any() for _, outputs in found.edges)


def test_suppression_meets_no_box_a_few_and_the_cap(evidence):
    text = """(float[1,30,4] boxes, float[1,1,30] x) => (int64[K,3] y) {
        a = Sub(x, shy) s = Sigmoid(a) y = NonMaxSuppression(boxes, s, most, overlap, least) }"""
    found = evidence(build(text, shy=np.float32(8), most=[5], overlap=np.float32([0.9]), least=np.float32([0.5])))
    assert {0, 5} <= {len(outputs["y"]) for _, outputs in found.edges} and not found.unreached


def test_a_side_that_no_input_takes_is_named(saved, cli):
    text = "(float[1,8] x) => (y) { t = Tanh(x) never = Greater(t, two) y = Where(never, x, t) }"
    path = saved(build(text, two=np.float32(2)))
    assert doctor.check(path, ["ort"]).targets[0].unreached == ("`never_node` above its threshold",)
    assert "no input had: `never_node` above its threshold" in cli("fix", path, "-t", "ort").stdout


def test_a_setting_that_sizes_the_output_is_not_steered(evidence):
    text = """(float[1,20] x, float[1] scale) => (y, z) {
        s = Squeeze(scale) n = Mul(s, many) y = Range(zero, n, one) z = Greater(scale, far) }"""
    found = evidence(build(text, many=np.float32(1e4), zero=np.float32(0), one=np.float32(1), far=np.float32(1e3)))
    assert max(outputs["y"].size for _, outputs in found.edges) <= 1e4
    assert found.unreached == ["`z_node` above its threshold"]
