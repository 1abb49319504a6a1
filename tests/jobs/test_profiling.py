import json

import pytest

import doctor
from fixtures.onnx_models import build, normal

BODY = "light = Conv<kernel_shape=[1,1]>(x, a) r = Relu(light) heavy = Conv<kernel_shape=[5,5]>(r, b)"
WEIGHTS = {"a": normal(64, 3, 1, 1), "b": normal(64, 64, 5, 5) / 40}
MODEL = build(f"(float[1,3,48,48] x) => (heavy) {{ {BODY} }}", **WEIGHTS)


@pytest.mark.parametrize("target", ["ort", "opencv", "opencv@4.14", "litert"])
def test_the_heaviest_node_comes_first_under_its_own_name(target, saved, fixed):
    path = fixed(saved(MODEL), target).model if target == "litert" else saved(MODEL)
    names = [node.node for node in doctor.profile(path, target).nodes]
    assert names[0].startswith("heavy") and len(names) > 1


def test_a_float_layer_in_a_quantised_model_is_pointed_out(saved, tmp_path):
    options = {"data": {"x": normal(6, 3, 48, 48)}, "keep_float": ["heavy_node"], "keep_integers": True}
    [result] = doctor.quantize(saved(MODEL), "int8", ["litert"], out_dir=tmp_path / "q", **options).targets
    assert any("`heavy_node" in each and "compute in float" in each for each in doctor.profile(result.model).remarks)


def test_what_the_delegate_leaves_is_named(saved, fixed, cli):
    model = build("(float[1,64] x) => (y) { a = Tanh(x) s = CumSum(a, one) y = Tanh(s) }", one=1)
    result = json.loads(cli("profile", fixed(saved(model), "litert").model, "--json").stdout)
    assert "2 parts" in result["remarks"][0] and "`s`" in result["remarks"][0]


def test_a_format_that_the_target_does_not_read(saved, cli):
    done = cli("profile", saved(MODEL), "-t", "litert")
    assert done.returncode == 2 and "run `fix`" in done.stderr
