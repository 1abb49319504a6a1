"""Whole Caffe and Darknet models, in the real runtimes."""

import codecs

import numpy as np
import pytest

import doctor
from doctor.formats.layered.network import Layer
from doctor_fixers.sources.caffe import rows
from doctor_fixers.sources.caffe.layers import detection_output
from doctor_fixers.sources.darknet import layers as darknet_layers
from fixtures.layered_models import caffe, convolution, darknet, inputs, layer, section, ssd, yolo

SHY_SSD, SHY_YOLO = {"background_lead": 7}, {"objectness": -7}


@pytest.mark.parametrize("target", ["opencv@5.1", "ort", "litert"])
@pytest.mark.parametrize(
    ("make", "output"),
    [(lambda folder: ssd(folder, **SHY_SSD), "detection_out"), (lambda folder: yolo(folder, "region", thresh=0.3, **SHY_YOLO), "detection_out")],
    ids=["ssd", "region"],
)  # fmt: skip
def test_a_detector_that_finds_nothing_in_noise_is_verified(make, output, target, tmp_path, fixed):
    manifest = fixed(make(tmp_path), target).manifest
    assert [port["name"] for port in manifest["outputs"]] == [output]
    assert target == "litert" or manifest["inputs"][0]["source_shape"][2:] == [None, None]


@pytest.mark.parametrize(
    ("make", "doubt"),
    [
        (lambda folder: ssd(folder, background_lead=1e9), "found nothing"),
        (lambda folder: yolo(folder, objectness=-1e9), "found nothing"),
        (lambda folder: yolo(folder, nms_threshold=1), "no overlapping boxes to suppress"),
    ],
)
def test_a_stage_that_had_nothing_to_do_is_not_verified(make, doubt, tmp_path):
    [check] = doctor.check(make(tmp_path), ["opencv@4.14"]).targets
    assert check.verdict == "unverified" and doubt in check.observed


@pytest.mark.parametrize(
    ("module", "make"),
    [(detection_output, lambda folder: ssd(folder, **SHY_SSD)), (darknet_layers, lambda folder: yolo(folder, "region", thresh=0.3, **SHY_YOLO))],
    ids=["ssd", "region"],
)  # fmt: skip
def test_a_fault_in_suppression_is_caught(module, make, tmp_path, monkeypatch, fixed):
    right = module.suppress
    monkeypatch.setattr(module, "suppress", lambda *arguments: right(*arguments[:5], 0.99, arguments[6]))
    fixed(make(tmp_path), "litert", "failed")


@pytest.mark.parametrize(("make", "shape"), [(ssd, (1, 1, 30, 7)), (yolo, (128, 7))])
def test_opencv_4_takes_the_files_as_they_are(make, shape, tmp_path, fixed, run_script):
    path = make(tmp_path)
    result = fixed(path, "opencv@4.6", "ok")
    assert result.model.read_bytes() == path.read_bytes()
    assert f'"{result.manifest["config"]}"' in (result.folder / "run.cpp").read_text()
    [found] = run_script(result, np.random.default_rng(0).random((1, 3, 64, 64), np.float32))
    assert found.shape == shape and found.any()


TRAINING = (
    layer("Data", "train", "", 'include { phase: TRAIN } data_param { source: "db" batch_size: 64 }', "data label")
    + layer("Data", "test", "", 'include { phase: TEST } data_param { source: "db" batch_size: 100 }', "data label")
    + convolution("conv", "data", 2, "kernel_size: 4 stride: 4")
    + layer("BatchNorm", "bn", "conv", "batch_norm_param { use_global_stats: false }", "conv")
    + layer("InnerProduct", "fc", "conv", "inner_product_param { num_output: 3 }")
    + layer("Accuracy", "accuracy", "fc label", "include { phase: TEST }")
    + layer("SoftmaxWithLoss", "loss", "fc label")
)


@pytest.mark.parametrize("target", ["opencv@4.14", "ort"])
def test_a_training_text_is_reduced(target, tmp_path, fixed, run_script):
    path = caffe(tmp_path, TRAINING, {"conv": [(2, 1, 4, 4), (2,)], "bn": [(2,), (2,), (1,)], "fc": [(3, 98), (3,)]})
    result = fixed(path, target)
    assert [(port["source"], port["source_shape"]) for port in result.manifest["inputs"]] == [
        ("data", [None, 1, 28, 28])
    ]
    [chances] = run_script(result, np.ones((2, 1, 28, 28), np.float32))
    np.testing.assert_allclose(chances.sum(axis=1), [1, 1], rtol=1e-5)


def test_a_text_with_a_byte_order_mark_is_saved_without(tmp_path, fixed):
    path, text = ssd(tmp_path), tmp_path / "deploy.prototxt"
    text.write_bytes(codecs.BOM_UTF8 + text.read_bytes())
    result = fixed(path, "opencv@4.14")
    assert (result.folder / result.manifest["config"]).read_bytes() == text.read_bytes()[3:]


def test_a_cut_gets_past_layers_that_cannot_be_read(tmp_path, fixed):
    text = inputs(data=(1, 3, 8, 8)) + layer("Python", "first", "data") + convolution("conv", "first", 4)
    text += layer("ReLU", "relu", "conv", tops="conv") + convolution("last", "conv", 2)
    manifest = fixed(
        caffe(tmp_path, text, {"conv": [(4, 3, 3, 3), (4,)]}), "ort", inputs=["first"], outputs=["relu"]
    ).manifest
    assert [port["source"] for port in manifest["inputs"] + manifest["outputs"]] == ["first", "relu"]


def test_darknet_is_cut_too(tmp_path, fixed):
    text = section("convolutional", filters=4, size=3, activation="leaky") + section("maxpool") + section("lstm")
    path = darknet(tmp_path, text, [(4,), (4, 3, 3, 3), (99,)])
    fixed(path, "ort", outputs=["pool_1"])
    fixed(path, "ort", "unverified", inputs=["leaky_1"], outputs=["pool_1"])


def test_regions_reach_every_runtime(tmp_path):
    """Faster R-CNN's middle. The picture's size is an input, for which noise would make no sense."""
    text = inputs(data=(1, 3, 48, 64), im_info=(1, 3)) + convolution("features", "data", 4, "kernel_size: 8 stride: 8")
    text += convolution("scores", "features", 4) + convolution("offsets", "features", 8)
    settings = "proposal_param { feat_stride: 8 ratio: 1 scale: [1, 2] post_nms_topn: 6 }"
    text += layer("Proposal", "rois", "scores offsets im_info", settings)
    text += layer(
        "ROIPooling", "pooled", "features rois", "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.125 }"
    )
    weights = {
        "features": [(4, 3, 8, 8), (4,)],
        "scores": [(4, 4, 3, 3), (4,)],
        "offsets": [np.full((8, 4, 3, 3), 0.002), np.zeros(8)],
    }
    result = doctor.fix(caffe(tmp_path, text, weights), ["opencv@5.1", "ort", "litert"], out_dir=tmp_path / "out")
    assert [target.status for target in result.targets] == ["fixed"] * 3, result


def test_a_depthwise_deconvolution_stays_free_in_litert(tmp_path, fixed):
    settings = "convolution_param { num_output: 5 group: 5 kernel_size: 3 stride: 2 pad: 1 }"
    path = caffe(
        tmp_path,
        inputs(data=(1, 5, 8, 9)) + layer("Deconvolution", "up", "data", settings),
        {"up": [(5, 1, 3, 3), (5,)]},
    )
    manifest = fixed(path, "litert").manifest
    assert "transposed-by-phases" in [step["fixer"] for step in manifest["steps"]]
    assert manifest["inputs"][0]["source_shape"] == [None, 5, None, None]


def test_a_size_that_opencv_gets_wrong_is_no_reference(tmp_path, fixed):
    def depthwise(side):
        text = inputs(data=(1, 8, side, side)) + convolution("conv", "data", 8, "kernel_size: 3 pad: 1 group: 8")
        return caffe(tmp_path, text, {"conv": [(8, 1, 3, 3), (8,)]})

    assert fixed(depthwise(8), "ort").manifest["inputs"][0]["source_shape"] == [None, 8, None, None]
    assert "reads past the edge" in fixed(depthwise(1), "ort", "unverified").manifest["verification"]["doubt"]


def test_convert_compare_and_quantize(tmp_path):
    text = inputs(data=(1, 3, 16, 16)) + convolution("a", "data", 32) + convolution("b", "a", 32)
    path = caffe(tmp_path, text, {"a": [(32, 3, 3, 3), (32,)], "b": [(32, 32, 3, 3), (32,)]})
    assert doctor.convert(path, "onnx", converted := tmp_path / "net.onnx").ok
    assert doctor.compare(path, converted).ok
    assert doctor.quantize(path, "float16", ["ort"], out_dir=tmp_path / "out").ok
    caffe(tmp_path, text, {"a": [(32, 3, 3, 3), (32,)], "b": [(32, 32, 3, 3), np.zeros(32)]})
    assert doctor.compare(path, converted).divergence.node == "b"


def table(*scores):
    return np.array([[0, 1, score, place, 0, place + 0.5, 1] for place, score in enumerate(scores)], np.float32)


def test_only_rows_with_equal_scores_may_change_places():
    detector, want = Layer("out", "DetectionOutput", [], []), table(0.9, 0.5, 0.5, 0.4999)
    assert np.array_equal(rows.aligned(detector, want[[0, 2, 1, 3]], want, 1e-3), want)
    assert not np.array_equal(rows.aligned(detector, want[[0, 1, 3, 2]], want, 1e-3), want)


def test_quantisation_may_reorder_rows_and_hides_no_change():
    want, got = table(0.9, 0.52, 0.5, 0), table(0.9, 0.49, 0.53, 0)
    assert np.array_equal(rows.paired(got[[0, 2, 1, 3]], want), got)


def test_one_row_of_many_is_a_toss_up_and_more_are_a_fault():
    detector, want = Layer("out", "DetectionOutput", [], []), table(*np.linspace(0.9, 0.3, 20))
    assert rows.aligned(detector, np.vstack([want[1:], np.zeros((1, 7))]), want, 1e-3) is None
    assert rows.aligned(detector, np.vstack([want[5:], np.zeros((5, 7))]), want, 1e-3) is not None


def test_a_score_on_the_threshold_may_fall_either_way():
    region = Layer("out", "Region", [], [], {"thresh": [0.2], "nms_threshold": [0]})
    want = np.array([[1, 1, 1, 1, 1, 0.20001, 0.3]], np.float32)
    assert rows.aligned(region, want * [1, 1, 1, 1, 1, 0, 0], want, 1e-3).tolist() == [[*want[0, :6].tolist(), 0]]
