import keras
import numpy as np
import pytest

import doctor
from doctor.jobs.quantization import measure_loss
from fixtures import graphs
from fixtures.onnx_models import build, normal

WEIGHTS = {"w": normal(32, 3, 3, 3), "k": normal(64, 32, 3, 3) / 8, "b": normal(32), "c": normal(64)}
BODY = "f = Conv<kernel_shape=[3,3]>(x, w, b) r = Relu(f) g = Conv<kernel_shape=[3,3]>(r, k, c)"
MODEL = build(f"(float[N,3,8,10] x) => (float[N,64,4,6] g) {{ {BODY} }}", **WEIGHTS)
DATA = normal(30, 3, 8, 10)
REFUSED = {("int16x8", "opencv"), ("int16x8", "opencv@4.14"), ("int16x8", "ort@1.16"), ("dynamic", "opencv@4.14")}


@pytest.fixture
def quantized(saved, tmp_path, warm):
    def quantize(mode, target, model=MODEL, **options):
        return doctor.quantize(
            saved(model), mode, [target], out_dir=tmp_path / "out", **{"data": {"x": DATA}, **options}
        )[target]

    return quantize


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8", "int16x8"])
def test_each_mode_runs_or_is_clearly_refused(mode, saved, tmp_path, run_ort, run_script):
    targets, x = ["ort", "ort@1.16", "litert", "opencv", "opencv@4.14"], normal(1, 3, 8, 10, seed=9)
    for result in doctor.quantize(saved(MODEL), mode, targets, out_dir=tmp_path / "out", data={"x": DATA}).targets:
        if (mode, result.target) in REFUSED:
            assert result.status == "failed" and "cannot run this" in result.manifest["failure"]["reason"]
            continue
        assert result.status == "fixed", result.manifest
        assert result.model.stat().st_size < (0.55 if mode == "float16" else 0.35) * MODEL.ByteSize()
        assert (
            measure_loss(run_script(result, x), run_ort(MODEL, x=x)).worst
            < result.manifest["verification"]["tolerance"]
        )


@pytest.mark.parametrize("target", ["ort", "litert"])
@pytest.mark.parametrize("io_type", ["int8", "uint8"])
def test_integer_edges(target, io_type, quantized, run_ort, run_script):
    result = quantized("int8", target, io_type=io_type, per_channel=False)
    assert [port.dtype for port in doctor.inspect(result.model).inputs + doctor.inspect(result.model).outputs] == [
        io_type
    ] * 2
    assert measure_loss(run_script(result, DATA[:1]), run_ort(MODEL, x=DATA[:1])).worst < 0.1


@pytest.mark.parametrize("target", ["ort", "litert"])
def test_scores_are_not_sacrificed_to_boxes(target, quantized, run_ort, run_script):
    text = f"(float[1,3,8,10] x) => (y) {{ {BODY} boxes = Mul(g, far) scores = Sigmoid(g) y = Concat<axis=1>(boxes, scores) }}"
    model = build(text, **WEIGHTS, far=np.float32(500))
    result = quantized("int8", target, model)
    assert {"boxes_node", "scores_node"} <= set(floating := result.manifest["quantization"]["float_layers"])
    assert "f_node" not in floating
    [got], [want] = run_script(result, DATA[:1]), run_ort(model, x=DATA[:1])
    assert np.abs(got - want)[:, 64:].max() < 0.05


def test_a_tolerance_that_cannot_be_met_is_not_called_fixed(quantized):
    assert quantized("int8", "ort", tolerance=1e-5).status == "failed"


def test_calibration_needs_real_data_and_leaves_infinities_in_float(quantized):
    with pytest.raises(doctor.DoctorError, match="calibrated on real inputs"):
        quantized("int8", "ort", data={})
    model = build(f"(float[N,3,8,10] x) => (y) {{ {BODY} l = Log(r) y = Exp(l) }}", **WEIGHTS)
    assert "l_node" in quantized("int8", "ort", model).manifest["quantization"]["float_layers"]


def test_layers_are_kept_in_float_by_name(quantized):
    assert quantized("int8", "ort", keep_float=["f_node"]).manifest["quantization"]["float_layers"] == [
        "f_node",
        "r_node",
    ]
    with pytest.raises(doctor.DoctorError, match="did you mean `Conv`"):
        quantized("int8", "ort", keep_float=["Conv2"])


def test_sparse_weights(quantized):
    weights = normal(256, 256) * (normal(256, 256, seed=1) > 0.7)
    model = build("(float[1,256] x) => (y) { y = MatMul(x, w) }", w=weights)
    sizes = [
        quantized("dynamic", "litert", model, data={}, sparse=sparse).model.stat().st_size for sparse in (False, True)
    ]
    assert sizes[1] < 0.6 * sizes[0]


def test_a_quantisation_aware_graph_needs_no_calibration(tmp_path, run_script):
    graph, x = (
        graphs.graph_def(graphs.quantisation_aware),
        np.random.default_rng(0).random((9, 1, *graphs.SHAPE[1:]), np.float32),
    )
    [result] = doctor.quantize(
        graph, "int8", ["litert"], out_dir=tmp_path, input_stats={"": (0, 255)}, default_range=(-6, 6), data={"": x}
    ).targets
    assert result.status == "fixed", result.manifest
    assert measure_loss(run_script(result, x[0]), [graphs.run(graph, {"image:0": x[0]})]).worst < 0.05


def test_a_loss_larger_than_the_signal_is_unverified(quantized):
    """Beside its offset the output barely moves, so a constant would be within the tolerance too."""
    model = build(f"(float[N,3,8,10] x) => (y) {{ {BODY} y = Add(g, offset) }}", **WEIGHTS, offset=np.float32(1e5))
    assert quantized("int8", "ort", model, io_type="int8").status == "unverified"


def test_a_mask_does_not_hide_a_ruined_policy(saved, tmp_path):
    """Rounded to steps of 40, the legal actions all look alike."""
    text = "(float[N,16] x) => (y) { l = MatMul(x, w) y = Add(l, illegal) }"
    model = build(text, w=normal(16, 600), illegal=np.float32(np.arange(600) % 3 == 0) * -1e4)
    [result] = doctor.quantize(
        saved(model), "int8", ["ort"], out_dir=tmp_path / "out", data={"x": normal(90, 16)}
    ).targets
    assert not result.ok or result.manifest["quantization"]["outputs"]["y"]["top1_agreement"] > 0.8


def test_a_free_batch_stays_free(saved, tmp_path, run_script, run_ort):
    model = build("(float[N,64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 200))
    [result] = doctor.quantize(
        saved(model), "int8", ["ort"], out_dir=tmp_path / "out", data={"x": normal(60, 64)}
    ).targets
    x = normal(4, 64)
    assert measure_loss(run_script(result, x), run_ort(model, x=x)).groups["all"] < 0.1


def size_share(result):
    return result.manifest["quantization"]["size"] / result.manifest["quantization"]["float_size"]


def fixers(result):
    return {step["fixer"] for step in result.manifest["steps"]}


@pytest.mark.parametrize("target", ["ort", "litert"])
def test_channels_of_unlike_ranges_stay_in_integers(target, quantized, run_ort, run_script):
    """The first layer's channels differ by a factor of 100, which the second one undoes."""
    gains = np.float32(np.geomspace(1, 100, 32)).reshape(-1, 1, 1, 1)
    text = "(float[1,3,8,10] x) => (y) { f = Conv(x, w) r = Relu(f) d = Conv<group=32>(r, e) y = Conv(d, k) }"
    model = build(text, w=WEIGHTS["w"] * gains, e=normal(32, 1, 1, 1) / gains, k=normal(256, 32, 3, 3))
    result = quantized("int8", target, model, keep_integers=True, tolerance=0.05)
    assert "equalise" in fixers(result) and not result.manifest["quantization"]["weight_only_layers"]
    assert measure_loss(run_script(result, DATA[:1]), run_ort(model, x=DATA[:1])).worst < 0.05


@pytest.mark.parametrize("target", ["ort", "litert"])
def test_tables_shrink_and_outliers_move_into_the_weights(target, quantized):
    loud = np.where(np.arange(64) < 2, 60, 1).astype(np.float32)
    text = "(int64[1,T] x) => (y) { e = Gather(table, x) l = Mul(e, loud) y = MatMul(l, w) }"
    model = build(text, table=normal(2000, 64), loud=loud, w=normal(64, 64) / np.sqrt(loud)[:, None])
    result = quantized("dynamic", target, model, data={})
    assert {"quantize-tables", "move-outliers"} <= fixers(result) and size_share(result) < 0.3
    assert result.manifest["quantization"]["outputs"]["y"]["least_cosine"] > 0.999
    assert result.manifest["inputs"][0]["source_shape"] == [1, None]


@pytest.mark.parametrize("target", ["ort", "litert"])
def test_a_layer_that_cannot_compute_in_integers_still_has_small_weights(target, quantized):
    """The first layer's large bias leaves its steps too coarse for a sine."""
    model = build(
        "(float[1,3,8,10] x) => (y) { f = Conv(x, big, b) s = Sin(f) y = Conv(s, k) }",
        big=WEIGHTS["w"],
        b=normal(32) * 900,
        k=WEIGHTS["k"],
    )
    result = quantized("int8", target, model)
    assert result.manifest["quantization"]["weight_only_layers"] and size_share(result) < 0.4


@pytest.mark.parametrize("target", ["ort", "litert"])
def test_an_edge_that_is_computed_in_float_can_be_an_integer_one(target, quantized, run_ort, run_script):
    result = quantized("int8", target, io_type="uint8", keep_float=["Conv" if target == "ort" else "CONV_2D"])
    summary = doctor.inspect(result.model)
    assert [port.dtype for port in summary.inputs + summary.outputs] == ["uint8"] * 2
    assert measure_loss(run_script(result, DATA[:1]), run_ort(MODEL, x=DATA[:1])).worst < 0.1


def test_the_interface_is_the_one_that_fix_gives(quantized, fixed, saved):
    ours, floating = quantized("int8", "litert").manifest, fixed(saved(MODEL), "litert").manifest
    assert ours["inputs"] == floating["inputs"] and ours["inputs"][0]["transpose"]


def test_a_result_that_is_hardly_smaller_is_not_fixed(quantized):
    model = build("(float[1,4096] x) => (y) { y = Mul(x, w) }", w=normal(4096))
    result = quantized("dynamic", "ort", model, data={})
    assert result.status == "failed" and "hardly smaller" in result.manifest["failure"]["reason"]


def test_the_users_metric_decides(quantized):
    def largest_gap(outputs, references):
        return max(np.abs(got["g"] - want["g"]).max() for got, want in zip(outputs, references, strict=True))

    assert 0 < quantized("int8", "ort", metric=largest_gap, tolerance=0.5).manifest["quantization"]["metric"] < 0.5
    assert quantized("int8", "ort", metric=lambda outputs, references: 1.0).status == "failed"


def test_a_detector_is_judged_by_the_scores_that_would_be_shown():
    rows = np.concatenate([normal(1, 200, 4) * 50, np.full((1, 200, 1), 0.001, np.float32)], axis=2)
    rows[0, :10, 4] = 0.9
    noisy, blind = rows.copy(), rows.copy()
    noisy[0, 10:] *= 3
    blind[0, :2, 4] = 0.2
    assert measure_loss([noisy], [rows]).worst == 0
    assert measure_loss([blind], [rows]).task == {"confident_scores_kept": 0.8}


def test_a_model_with_state(tmp_path):
    series = keras.Input((2, 3), batch_size=1)
    model = keras.Model(series, keras.layers.Dense(4096)(keras.layers.GRU(16, stateful=True)(series)))
    [result] = doctor.quantize(model, "int8", ["ort"], out_dir=tmp_path, data={"": normal(30, 1, 2, 3)}).targets
    assert result.status == "fixed" and result.manifest["states"] and size_share(result) < 0.6


def test_float16_holds_what_would_overflow_at_a_smaller_scale(quantized):
    text = "(float[1,64] x) => (y) { h = MatMul(x, w) s = Mul(h, h) m = ReduceMean<axes=[1]>(s) r = Sqrt(m) y = Div(h, r) }"
    result = quantized("float16", "ort", build(text, w=normal(64, 512) * 500), data={"x": normal(30, 64)})
    assert "rescale" in fixers(result) and not result.manifest["quantization"]["float_layers"]
