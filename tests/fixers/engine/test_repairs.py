"""Each model fails in the real runtime, and its fix gives the right numbers there, through the run.py that came with it."""

import numpy as np
import onnx
import pytest

import doctor
from fixtures.onnx_models import build, classifier, normal

TARGETS = ["opencv@4.6", "opencv@4.14", "opencv", "ort@1.16", "litert"]
X = normal(1, 3, 8, 10, seed=5)
SCAN = "body = b (float[4] s, float[4] r) => (float[4] t, float[4] o) { u = Add(s, r) t = Tanh(u) o = Mul(t, r) }"
BRANCHES = "then_branch = t () => (float[1,4] a) { a = Sin(x) }, else_branch = e () => (float[1,4] b) { b = Cos(x) }"
MODELS = {
    "newest forms": classifier("g = Gelu(a) b = LayerNormalization(g, k)", 22, k=normal(10)),
    "uneven split": classifier(
        "l, r = Split<axis=1>(a, parts) m = Mul(l, r) b = Concat<axis=1>(m, l)", 22, parts=[1, 3]
    ),
    "masking": classifier("m = Greater(a, zero) n = Erf(a) b = Where(m, n, a)", 22, zero=np.float32(0)),
    "recurrent": build(
        '(float[5,1,3] x) => (y) { y = GRU<hidden_size=4, direction="bidirectional">(x, w, r) }',
        22,
        w=normal(2, 12, 3),
        r=normal(2, 12, 4),
    ),
    "scan": build(f"(float[3,4] x) => (y) {{ e, y = Scan<num_scan_inputs=1, {SCAN}>(s, x) }}", 22, s=normal(4)),
    "branch on data": build(
        f"(float[1,4] x) => (y) {{ m = ReduceMean<keepdims=0>(x) c = Less(m, h) y = If<{BRANCHES}>(c) }}",
        22,
        h=np.float32(0.3),
    ),
    "top-k": build("(float[2,9] x) => (y) { v, i = TopK(x, k) y = GatherElements<axis=1>(x, i) }", 22, k=[3]),
    "attention": build("(float[1,2,4,8] x) => (y) { y = Attention<is_causal=1>(x, x, x) }", 23),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_suite_on_every_target(name, saved, run_ort, run_script, tmp_path):
    path = saved(model := MODELS[name])
    x = normal(*(dim.dim_value or 1 for dim in model.graph.input[0].type.tensor_type.shape.dim), seed=5)
    before = {check.target: check.verdict for check in doctor.check(path, TARGETS).targets}
    assert before["ort@1.16"] == before["litert"] == "broken"
    for result in doctor.fix(path, TARGETS, out_dir=tmp_path / "out").targets:
        assert result.status == {"broken": "fixed", "ok": "ok"}[before[result.target]], result.manifest
        np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=1e-4)


def shuffled():
    model = classifier()
    nodes = list(model.graph.node)[::-1]
    for node in nodes:
        node.name = "same"
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "g", model.graph.input, model.graph.output, model.graph.initializer)
    )
    return model


def stale():
    model = classifier()
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT16, None))
    return model


ONE = np.float32([0.3])
UNRUNNABLE = {
    "hand-edited": (shuffled(), classifier()),
    "stale type": (stale(), classifier()),
    "mixed types": (classifier("b = Add(a, k)", k=np.float64([0.3])), classifier("b = Add(a, k)", k=ONE)),
    "int32 shape": (classifier("b = Reshape(a, k)", k=np.int32([-1, 4, 10, 8])), classifier()),
    "old form": (classifier("b = ReduceMax<axes=[2]>(a)", 18), classifier("b = ReduceMax<axes=[2]>(a)")),
    "training": (
        classifier(
            "n, m, v = BatchNormalization<training_mode=1>(a, g, g, g, g) b = Dropout(n, , t)",
            15,
            g=ONE.repeat(4),
            t=True,
        ),
        classifier("b = BatchNormalization(a, g, g, g, g)", g=ONE.repeat(4)),
    ),
    "leftover": (
        classifier("s = SquaredDifference(a, k) b = BiasAdd(s, z)", k=ONE, z=np.zeros(10, np.float32)),
        classifier("d = Sub(a, k) b = Mul(d, d)", k=ONE),
    ),
    "no float64 kernel": (
        classifier("d = Cast<to=11>(a) e = Conv(d, k) b = Cast<to=1>(e)", k=np.eye(4).reshape(4, 4, 1, 1)),
        classifier(),
    ),
}


@pytest.mark.parametrize("name", UNRUNNABLE)
def test_a_model_that_nothing_runs_matches_its_healthy_twin(name, saved, fixed, run_ort, run_script):
    faulty, healthy = UNRUNNABLE[name]
    path = saved(faulty)
    assert not doctor.check(path, ["ort"]).ok
    result = fixed(path, "ort")
    checked = result.manifest["verification"]
    assert checked["reference_repairs"] or checked["reference"].startswith("ONNX's reference implementation")
    np.testing.assert_allclose(run_script(result, X)[0], run_ort(healthy, x=X)[0], atol=1e-5)
    assert doctor.check(result.model, ["ort"]).ok


def test_a_working_model_is_left_alone(saved, fixed):
    result = fixed(path := saved(classifier()), "ort", "ok")
    assert result.model.read_bytes() == path.read_bytes()


def test_only_what_fails_is_lowered_and_the_batch_stays_free(saved, fixed):
    result = fixed(saved(classifier("g = Gelu(a) b = Softplus(g)", 22)), "ort@1.16")
    operators = {node.op_type for node in onnx.load(result.model).graph.node}
    assert "Softplus" in operators and "Gelu" not in operators
    assert result.manifest["inputs"][0]["source_shape"] == [None, 3, 8, 10]
    assert not result.manifest["limits"]


def test_a_fixed_shape_is_said_to_be_a_limit(saved, fixed):
    model = build("(float[1,3,H,W] x) => (y) { s = Shape(x) f = ConstantOfShape<value=float[1]{2}>(s) y = Mul(x, f) }")
    result = fixed(saved(model), "opencv@4.6", data={"x": X})
    assert result.manifest["inputs"][0]["source_shape"] == [1, 3, 8, 10]
    assert "takes only `x` [1,3,8,10]" in result.manifest["limits"][0]


def test_a_faulty_fusion_is_located(saved, fixed, run_ort, run_script):
    """Each node works alone; OpenCV 4 folds the normalisation into the grouped layer's weights along the wrong axis."""
    text = "(float[1,4,3,3] x) => (y) { c = ConvTranspose<kernel_shape=[1,3], group=2>(x, w) y = BatchNormalization(c, g, b, b, v) }"
    model, x = (
        build(text, w=normal(4, 2, 1, 3), g=normal(4), b=normal(4, seed=1), v=np.exp(normal(4))),
        normal(1, 4, 3, 3),
    )
    path = saved(model)
    assert not doctor.check(path, ["opencv@4.6"]).ok
    np.testing.assert_allclose(run_script(fixed(path, "opencv@4.6"), x)[0], run_ort(model, x=x)[0], atol=1e-5)


def test_what_the_optimiser_breaks_works_with_default_settings(saved, fixed, run_ort, run_script):
    """ONNX Runtime 1.16 removes a pair of casts through float16, and the rounding with them."""
    text = "(float[1,3,8,10] x) => (y) { n = Mul(x, big) h = Cast<to=10>(n) f = Cast<to=1>(h) y = Sin(f) }"
    path = saved(model := build(text, big=np.float32(3000)))
    assert doctor.check(path, ["ort@1.16"]).targets[0].observed.startswith("wrong numbers")
    np.testing.assert_allclose(run_script(fixed(path, "ort@1.16"), X)[0], run_ort(model, x=X)[0], atol=1e-4)


def test_a_baked_batch_is_freed(saved, fixed, run_ort, run_script):
    model, x = classifier("b = Reshape(a, s)", s=[1, 4, 10, 8]), normal(3, 3, 8, 10)
    result = fixed(saved(model), "ort", inputs={"x": x.shape})
    np.testing.assert_allclose(
        run_script(result, x)[0], np.concatenate([run_ort(model, x=row[None])[0] for row in x]), atol=1e-5
    )


def test_cuts_and_pins(saved, fixed, run_script):
    model = build("(float[1,4] x, float k) => (y) { a = Exp(x) b = Mul(a, k) y = Floor(b) }")
    result = fixed(saved(model), "opencv@4.6", inputs=["a"], outputs=["b"], pins={"k": 3})
    np.testing.assert_allclose(run_script(result, normal(1, 4))[0], normal(1, 4) * 3, rtol=1e-6)


def test_class_maps_become_a_matrix(saved, fixed, run_script):
    model = build("(float[2,3] x) => (y) { p = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2]>(p) }")
    x = normal(2, 3)
    np.testing.assert_allclose(
        run_script(fixed(saved(model), "opencv@4.6"), x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5
    )


def test_a_large_computed_constant_is_stored_when_the_target_needs_that(saved, fixed):
    model = build(
        "(float[1,2100] x) => (y) { w = Tile(row, size) y = MatMul(x, w) }", row=normal(1, 2100), size=[2100, 1]
    )
    assert "fold-constants" in {step["fixer"] for step in fixed(saved(model), "opencv@4.6").manifest["steps"]}


def test_a_loop_that_cannot_be_unrolled_becomes_a_while(saved, fixed, run_ort, run_script):
    body = "body = b (int64 i, bool c, float[3] a) => (bool d, float[3] o, float[3] r) { o = Add(a, p) r = Neg(o) m = ReduceMax<keepdims=0>(o) d = Less(m, top) }"
    model = build(f"(float[3] x) => (y, z) {{ p = Exp(x) y, z = Loop<{body}>(, go, x) }}", go=True, top=np.float32(9))
    for got, expected in zip(
        run_script(fixed(saved(model), "litert"), normal(3)), run_ort(model, x=normal(3)), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_a_failure_names_the_node_and_leaves_a_reproducer(saved, fixed):
    result = fixed(saved(build("(float[2,5] x) => (y) { r = Round(x) y = NonZero(r) }")), "opencv@4.6", "failed")
    failure = result.manifest["failure"]
    assert (failure["node"], failure["later_release"], result.model) == ("y_node", "opencv@5.1", None)
    assert [node.op_type for node in onnx.load(result.folder / failure["reproducer"]).graph.node] == ["NonZero"]
    assert not list(result.folder.glob("model*"))


def test_an_unknown_operator_is_named(saved, fixed):
    failure = fixed(saved(classifier("b = acme.Mystery(a)")), "ort", "failed").manifest["failure"]
    assert failure["node"] == "b_node" and "acme:Mystery" in failure["reason"]


def test_a_dynamically_quantised_lstm(saved, fixed, run_ort, run_script):
    codes = {name: (normal(1, 4, 12, seed=n)[:, : 4 - n] * 60).astype(np.int8) for n, name in enumerate("wr")}
    text = "(float[5,1,4] x) => (float[5,1,1,3] y) { y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3>(x, w, r, , , , , , s, z, s, z) }"
    model, x = build(text, **codes, s=np.float32([0.01]), z=np.int8([0])), normal(5, 1, 4)
    result = fixed(saved(model), "litert")
    assert result.manifest["verification"]["tolerance_is_measured"]
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=0.01)


@pytest.mark.parametrize("target", ["ort@1.16", "opencv@4.6"])
def test_float_remainder_keeps_the_sign_of_the_divisor(target, saved, run_script, tmp_path):
    path = saved(build("(float[1,3,8,10] x) => (y) { y = Mod(x, k) }", 28, k=np.float32(-0.7)))
    assert doctor.check(path, [target]).targets[0].verdict == "broken"
    [result] = doctor.fix(path, [target], out_dir=tmp_path / "out").targets
    np.testing.assert_allclose(run_script(result, X)[0], np.mod(X, np.float32(-0.7)), atol=1e-5)


def test_a_long_top_k_is_one_layer_in_old_opencv(saved, fixed, run_ort, run_script):
    model = build("(float[2,3000] x) => (v, int64[2,300] i) { v, i = TopK(x, k) }", k=[300])
    result, x = fixed(saved(model), "opencv@4.6"), normal(2, 3000).round(2)
    assert len(onnx.load(result.model).graph.node) < 50
    for got, want in zip(run_script(result, x), run_ort(model, x=x), strict=True):
        np.testing.assert_array_equal(got, want)


def test_rows_picked_by_repeated_indices_are_gathered_whole(saved, fixed, run_ort, run_script):
    text = """(float[1,30,6] x) => (y) {
        m = ReduceMax<axes=[2]>(x) v, i = TopK<axis=1>(m, k) e = Expand(i, s) y = GatherElements<axis=1>(x, e)
    }"""
    model, x = build(text, k=[4], s=[1, 4, 6]), normal(1, 30, 6)
    result = fixed(saved(model), "opencv@4.6")
    assert "gather-elements" not in {step["fixer"] for step in result.manifest["steps"]}
    np.testing.assert_allclose(run_script(result, x)[0], run_ort(model, x=x)[0], atol=1e-6)
