"""Each layer, as we convert it, gives what OpenCV 4.14 gives: at the size in the text, and at another if that is free."""

import numpy as np
import pytest

from doctor import formats
from doctor.formats.layered.caffe import KINDS
from doctor.hints import Hints
from doctor.proof.subject import open_subject
from doctor_fixers.engine.probe import evaluate
from doctor_fixers.sources.caffe.network import builders
from fixtures.layered_models import caffe, convolution, darknet, inputs, layer, section, ssd, yolo

PICTURE = inputs(x=(1, 4, 9, 12))
PAIR = inputs(x=(1, 4, 9, 12), y=(1, 4, 9, 12))


def single(kind, settings="", weights=(), source=PICTURE, bottoms="x", tops=None):
    return source + layer(kind, "out", bottoms, settings, tops), {"out": weights}


def pool(settings):
    return single("Pooling", f"pooling_param {{ {settings} }}")


def reshape(settings):
    return single("Reshape", f"reshape_param {{ {settings} }}")


def priors(settings):
    text = PICTURE + layer("Pooling", "small", "x", "pooling_param { kernel_size: 3 stride: 3 }")
    return single("PriorBox", f"prior_box_param {{ {settings} }}", source=text, bottoms="small x")


def detections(settings, batch=1, sets=1, rows=2):
    """The last layer alone, on made-up scores."""
    text = inputs(loc=(batch, 160 * sets), conf=(batch, 120)) + layer("Const", "priors", "")
    rng = np.random.default_rng(1)
    low = rng.uniform(0, 0.5, (40, 2))
    table = np.stack([np.hstack([low, low + 0.5]).ravel(), np.full(160, 0.1)])[None, :rows]
    settings = f"detection_output_param {{ num_classes: 3 {settings} }}"
    return text + layer("DetectionOutput", "out", "loc conf priors", settings), {"priors": [table]}


def regions(kind, settings):
    boxes = np.array([[0, 0, 0, 23, 17], [0, 3.2, 4.7, 9.1, 15.4], [0, 8, 2, 8, 2], [0, 14, 9, 40, 30]])
    text = PICTURE + layer("Const", "boxes", "") + layer(kind, "out", "x boxes", settings)
    return text, {"boxes": [boxes]}


SSD = "share_location: true background_label_id: 0 code_type: CENTER_SIZE keep_top_k: 25"
UNARY = "AbsVal Asinh Atan BNLL Ceil Celu Cos Cosh Dropout ELU Erf Exp Floor Gelu GeluApproximation HardSigmoid HardSwish Identity Mish ReLU ReLU6 Reciprocal Round Selu Shrink Sigmoid Sign Sin Sinh Softmax SoftMax Softplus Softsign Swish Tan TanH ThresholdedRelu"
FRACTIONS = PICTURE + layer("Sigmoid", "p", "x")
STATISTICS = [(4,), (4,), np.array([0.8])]
CAFFE = {
    **{kind: single(kind, source=PICTURE + layer("Power", "wide", "x", "power_param { scale: 1.4 }"), bottoms="wide") for kind in UNARY.split()},
    **{kind: single(kind, source=FRACTIONS, bottoms="p") for kind in ("Acos", "Asin", "Atanh", "Log", "Sqrt")},
    "Acosh": single("Acosh", source=PICTURE + layer("Power", "p", "x", "power_param { shift: 3 }"), bottoms="p"),
    "leaky ReLU": single("ReLU", "relu_param { negative_slope: 0.1 }"),
    "ELU with alpha": single("ELU", "elu_param { alpha: 0.3 }"),
    "Exp with base": single("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"),
    "Power": single("Power", "power_param { power: 2 scale: -1.5 shift: 0.25 }"),
    "PReLU": single("PReLU", weights=[(4,)]),
    "shared PReLU": single("ChannelsPReLU", weights=[(1,)]),
    "Dropout that scales": single("Dropout", "dropout_param { dropout_ratio: 0.3 scale_train: false }"),
    "Silence": single("Silence", tops=""),
    "Convolution": (PICTURE + convolution("out", "x", 6, "kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 1 pad_w: 0"), {"out": [(6, 4, 3, 2), (6,)]}),
    "grouped and dilated": (PICTURE + convolution("out", "x", 6, "kernel_size: 3 dilation: 2 pad: 2 group: 2 bias_term: false"), {"out": [(6, 2, 3, 3)]}),
    "two at once": single("Convolution", "convolution_param { num_output: 2 kernel_size: 1 }", [(2, 4, 1, 1), (2,)], PAIR, "x y", "a b"),
    "three dimensions": single("Convolution", "convolution_param { num_output: 2 kernel_size: [2, 3, 3] }", [(2, 3, 2, 3, 3), (2,)], inputs(x=(1, 3, 4, 5, 6))),
    "ConvolutionDepthwise": single("ConvolutionDepthwise", "convolution_param { num_output: 4 kernel_size: 3 }", [(4, 1, 3, 3), (4,)]),
    "Deconvolution": single("Deconvolution", "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }", [(4, 3, 4, 4), (6,)]),
    "InnerProduct": single("InnerProduct", "inner_product_param { num_output: 5 }", [(5, 432), (5,)]),
    "InnerProduct on an axis": single("InnerProduct", "inner_product_param { num_output: 5 axis: 2 bias_term: false }", [(5, 108)]),
    **{
        f"{method} {kernel} by {stride} pad {pad}": pool(f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}")
        for method in ("MAX", "AVE")
        for kernel, stride, pad in ((2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 1, 1), (4, 3, 2))
    },
    "a window outside the picture": pool("pool: MAX kernel_size: 1 stride: 2"),
    "rounded down": pool("pool: AVE kernel_size: 3 stride: 2 ceil_mode: false"),
    "rounded down, as later releases say it": pool("pool: MAX kernel_size: 3 stride: 2 round_mode: FLOOR"),
    "an engine of a fork": (PICTURE + convolution("out", "x", 4, "kernel_size: 3 group: 4 engine: DEPTHWISE"), {"out": [(4, 1, 3, 3), (4,)]}),
    "global average": pool("pool: AVE global_pooling: true"),
    "global maximum by default": pool("global_pooling: true"),
    "MaxUnpool": single("MaxUnpool", "unpool_param { pool_k_h: 3 pool_k_w: 3 pool_stride_h: 3 pool_stride_w: 3 pool_pad_h: 0 pool_pad_w: 0 }", source=PICTURE + layer("Pooling", "pool", "x", "pooling_param { kernel_size: 3 stride: 3 }", "p mask"), bottoms="p mask"),
    "BatchNorm": single("BatchNorm", "batch_norm_param { eps: 0.01 }", STATISTICS),
    "BatchNorm never trained": single("BatchNorm", "batch_norm_param { eps: 0.01 }", [(4,), (4,), np.zeros(1)]),
    "BatchNorm with scale": single("BatchNorm", "batch_norm_param { scale_bias: true }", [*STATISTICS, (4,), (4,)]),
    "BatchNorm of the picture": single("BatchNorm", "batch_norm_param { use_global_stats: false }", STATISTICS),
    "folded scales": (
        PICTURE + convolution("c", "x", 4) + layer("BatchNorm", "bn", "c", tops="c") + layer("Scale", "s", "c", "scale_param { bias_term: true }") + layer("Eltwise", "out", "c s"),
        {"c": [(4, 4, 3, 3), (4,)], "bn": STATISTICS, "s": [(4,), (4,)]},
    ),
    "Scale over two axes": single("Scale", "scale_param { axis: 2 }", [(9, 12)]),
    "Scale by a tensor": single("Scale", "scale_param { axis: 0 }", source=inputs(x=(1, 4, 9, 12), y=(1, 4)), bottoms="x y"),
    "Shift": single("Shift", weights=[(1, 4)]),
    "Axpy": single("Axpy", source=PAIR + layer("Pooling", "a", "x", "pooling_param { pool: AVE global_pooling: true }"), bottoms="a x y"),
    "Eltwise": single("Eltwise", "eltwise_param { coeff: 2 coeff: -0.5 coeff: 1 }", source=PAIR, bottoms="x y x"),
    **{f"Eltwise {name}": single("Eltwise", f"eltwise_param {{ operation: {name} }}", source=PAIR, bottoms="x y") for name in ("PROD", "MAX")},
    "LRN": single("LRN", "lrn_param { local_size: 3 alpha: 0.5 beta: 0.6 k: 2 }"),
    "LRN within a channel": single("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"),
    "MVN": single("MVN", "mvn_param { eps: 0.1 }"),
    "MVN of the mean": single("MVN", "mvn_param { normalize_variance: false across_channels: true }"),
    "Normalize": single("Normalize", "norm_param { across_spatial: false channel_shared: false }", [(4,)]),
    "Normalize of all": single("NormalizeBBox", weights=[(1,)]),
    "Concat": single("Concat", "concat_param { axis: 2 }", source=PAIR, bottoms="x y"),
    "Slice": single("Concat", source=PICTURE + layer("Slice", "s", "x", "slice_param { slice_point: 1 slice_point: 3 }", "a b c"), bottoms="c a b"),
    "Slice in halves": single("Eltwise", "eltwise_param { operation: MAX }", source=PICTURE + layer("Slice", "s", "x", tops="a b"), bottoms="a b"),
    "Split": single("Eltwise", source=PICTURE + layer("Split", "s", "x", tops="a b"), bottoms="a b"),
    "Crop": single("Crop", "crop_param { offset: 1 offset: 2 }", source=PICTURE + layer("Pooling", "p", "x", "pooling_param { kernel_size: 4 }"), bottoms="x p"),
    "Permute": single("Permute", "permute_param { order: [0, 3, 1, 2] }"),
    "Flatten": single("Flatten", "flatten_param { axis: 1 end_axis: 2 }"),
    "Reshape": reshape("shape { dim: 0 dim: 2 dim: -1 dim: 0 }"),
    "Reshape of one axis": reshape("shape { dim: 2 dim: -1 } axis: 1 num_axes: 1"),
    "Reshape of the last axes": reshape("shape { dim: 18 dim: 6 }"),
    "Reshape of all": reshape("shape { dim: 1 dim: 4 dim: 108 }"),
    "ShuffleChannel": single("ShuffleChannel", "shuffle_channel_param { group: 2 }", source=inputs(x=(1, 6, 3, 4))),
    "Reorg": single("Reorg", source=inputs(x=(1, 4, 6, 8))),
    "Interp": single("Interp", "interp_param { zoom_factor: 2 }"),
    "Interp to a size": single("Interp", "interp_param { height: 14 width: 7 }"),
    "Resize": single("Resize", 'resize_param { interpolation: bilinear zoom_factor: 2 }'),
    "Resize as OpenCV does": single("Resize", 'resize_param { interpolation: opencv_linear height: 14 width: 7 }'),
    "Resample": single("Resample", "resample_param { type: NEAREST factor: 2 }"),
    "Resample like another": single("Resample", "resample_param { type: LINEAR }", source=inputs(x=(1, 4, 9, 12), y=(1, 1, 14, 20)), bottoms="x y"),
    "Accum": single("Accum", source=inputs(x=(1, 2, 5, 6), y=(1, 3, 9, 12)), bottoms="x y"),
    "FlowWarp": single("FlowWarp", source=inputs(x=(1, 4, 9, 12), y=(1, 2, 9, 12)), bottoms="x y"),
    "Correlation": single("Correlation", "correlation_param { pad: 2 kernel_size: 3 max_displacement: 2 stride_1: 2 stride_2: 2 }", source=PAIR, bottoms="x y"),
    "DataAugmentation": single("DataAugmentation", weights=[(1,), (1, 3, 8, 8), (1, 3, 1, 1)], source=inputs(x=(1, 3, 8, 8))),
    "PriorBox": priors("min_size: 3 min_size: 5 max_size: 6 max_size: 8 aspect_ratio: 2 aspect_ratio: 0.5 aspect_ratio: 3 variance: [0.1, 0.1, 0.2, 0.2]"),
    "PriorBox with steps": priors("min_size: 3 aspect_ratio: 2 flip: false clip: false step_h: 2 step_w: 4 offset: 0.25"),
    "PriorBoxClustered": tuple(part.replace("PriorBox", "PriorBoxClustered") if isinstance(part, str) else part for part in priors("width: [2, 4] height: [3, 1] offset_h: [0.2, 0.7] offset_w: [0.3, 0.6] variance: 0.3")),
    "DetectionOutput": detections(f"{SSD} confidence_threshold: 0.2 nms_param {{ nms_threshold: 0.4 top_k: 12 }}"),
    "DetectionOutput for a batch": detections(f"{SSD} confidence_threshold: 0.6 nms_param {{ nms_threshold: 0.3 }}", batch=3),
    "DetectionOutput with boxes for each class": detections("share_location: false background_label_id: 1 code_type: CENTER_SIZE clip: true keep_top_k: 9 nms_param { nms_threshold: 0.5 top_k: 9 }", sets=3),
    "DetectionOutput of corners": detections("background_label_id: 3 variance_encoded_in_target: true keep_top_k: 200 nms_param { nms_threshold: 0.1 }", rows=1),
    "DetectionOutput in pixels": detections(f"{SSD} normalized_bbox: false nms_param {{ nms_threshold: 0.7 }}"),
    "Proposal": (
        inputs(s=(1, 8, 5, 6), d=(1, 16, 5, 6)) + layer("Const", "size", "") + layer("Proposal", "out", "s d size", "proposal_param { feat_stride: 16 ratio: [0.5, 1] scale: [1, 2] pre_nms_topn: 50 post_nms_topn: 20 nms_thresh: 0.5 }"),
        {"size": [np.array([[80, 96, 1]])]},
    ),
    "ROIPooling": regions("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 }"),
    "PSROIPooling": regions("PSROIPooling", "psroi_pooling_param { output_dim: 1 group_size: 2 spatial_scale: 0.5 }"),
    "CropAndResize": (
        PICTURE + layer("Const", "boxes", "") + layer("CropAndResize", "out", "x boxes", "crop_and_resize_param { height: 3 width: 4 }"),
        {"boxes": [np.array([[[[0, 1, 1, 0.1, 0.2, 0.7, 0.9], [0, 1, 1, 0, 0.5, 0.4, 1]]]])]},
    ),
}  # fmt: skip


def conv(filters, size=3, **settings):
    return section("convolutional", filters=filters, size=size, pad=1, **{"activation": "linear"} | settings)


FIRST, SECOND = [(4,), (4, 3, 3, 3)], [(4,), (4, 4, 3, 3)]
DARKNET = {
    **{name: (conv(4, activation=name), FIRST) for name in ("relu", "leaky", "swish", "silu", "mish", "logistic", "tanh")},
    "normalised and grouped": (conv(4) + conv(6, stride=2, groups=2, batch_normalize=1), [*FIRST, *[(6,)] * 4, (6, 2, 3, 3)]),
    "padding": (section("convolutional", filters=4, size=3, padding=2), FIRST),
    **{f"maxpool {size} by {stride}": (conv(4) + section("maxpool", size=size, stride=stride), FIRST) for size, stride in ((2, 2), (2, 1), (3, 2), (5, 1))},
    "classifier": (conv(4) + section("avgpool") + section("softmax") + section("cost"), FIRST),
    "connected": (conv(4, stride=4) + section("connected", output=5, activation="relu") + section("dropout") + section("connected", output=3, batch_normalize=1), [*FIRST, (5,), (5, 64), *[(3,)] * 4, (3, 5)]),
    "crop": (conv(4) + section("crop", crop_height=10, crop_width=7), FIRST),
    "crop with no adjustment": (section("crop", crop_height=10, crop_width=7, noadjust=1) + conv(4), FIRST),
    "route": (conv(4) + conv(4) + section("route", layers=0) + section("route", layers="-1, 1"), FIRST + SECOND),
    "route of a group": (conv(4) + section("route", layers=-1, groups=2, group_id=1), FIRST),
    "route of groups": (conv(4) + conv(4) + section("route", layers="-2, -1", groups=2, group_id=1), FIRST + SECOND),
    "shortcut": (conv(4) + conv(4) + section("shortcut", alpha=2, activation="leaky", **{"from": -2}), FIRST + SECOND),
    **{f"shortcut to {count} channels": (conv(4) + conv(count) + section("shortcut", **{"from": -2}), [*FIRST, (count,), (count, 4, 3, 3)]) for count in (2, 6)},
    "scale_channels": (conv(4) + section("avgpool") + section("scale_channels", **{"from": -2}), FIRST),
    "sam": (conv(4) + conv(4) + section("sam", **{"from": -2}), FIRST + SECOND),
    "upsample": (conv(4) + section("upsample", stride=3), FIRST),
    "reorg": (conv(4) + section("reorg", stride=2), FIRST),
}  # fmt: skip
YOLO = {
    "yolo": {},
    "stretched": {"scale_x_y": 1.2, "thresh": 0.4},
    "new_coords": {"new_coords": 1, "scale_x_y": 2},
    "with suppression": {"nms_threshold": 0.2},
    "region": {"kind": "region", "thresh": 0.3},
    "region with no threshold": {"kind": "region", "classfix": -1},
}


@pytest.fixture
def agrees(session):
    """Gives the input's shape, with None where a size is free."""

    def check(path, **hints):
        hints = Hints(**hints)
        subject = open_subject(formats.read(path, hints, session.folder), hints, session)
        example = {port.name: port.example for port in subject.inputs}
        larger = {
            port.name: tuple(
                free or size + (1 if axis == 0 else 6)
                for axis, (free, size) in enumerate(zip(port.shape, port.example, strict=True))
            )
            for port in subject.inputs
        }
        rng = np.random.default_rng(0)
        for shapes, draft in ((example, subject._draft_at(example)), (example, subject.draft), (larger, subject.draft)):
            feed = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
            graph, [expected] = draft.graph, subject.evaluate([feed])
            known = evaluate(session, graph, {value: feed[value.name] for value in graph.inputs}, graph.outputs)
            for name, value in zip(graph.names, graph.outputs, strict=True):
                assert expected[name].any()
                np.testing.assert_allclose(
                    known.get(value, value.const), expected[name], rtol=1e-4, atol=2e-5, strict=True
                )
        if not subject.source.edits:
            reference = subject._reference
            names = subject._worker.call(
                "layer_names",
                model=str(reference.folder / reference.model),
                config=str(reference.folder / reference.config),
            )
            assert {each.name for each in subject.source.layers} <= set(names)
        return subject.inputs[0].shape

    return check


@pytest.mark.parametrize("case", CAFFE)
def test_a_caffe_layer(case, tmp_path, agrees):
    agrees(caffe(tmp_path, *CAFFE[case]))


@pytest.mark.parametrize("case", DARKNET)
def test_a_darknet_section(case, tmp_path, agrees):
    agrees(darknet(tmp_path, *DARKNET[case]))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("case", YOLO)
def test_yolo_rows(case, batch, tmp_path, agrees):
    assert agrees(yolo(tmp_path, **YOLO[case]), inputs={"data": (batch, 3, 64, 96)}) == (batch, 3, None, None)


def test_every_kind_is_built_and_tested():
    texts = "".join(text for text, _ in CAFFE.values())
    assert {kind for kind in KINDS if kind not in builders() or f'type: "{kind}"' not in texts} == set()


@pytest.mark.parametrize(
    ("case", "shape"),
    [("Convolution", (None, 4, None, None)), ("InnerProduct", (None, 4, 9, 12)), ("Reshape of all", (1, 4, 9, 12)), ("BatchNorm of the picture", (1, 4, None, None))],
)  # fmt: skip
def test_sizes_are_free_where_the_network_allows(case, shape, tmp_path, agrees):
    assert agrees(caffe(tmp_path, *CAFFE[case])) == shape


def test_a_whole_ssd_takes_any_size(tmp_path, agrees):
    assert agrees(ssd(tmp_path)) == (None, 3, None, None)


OLD = """input: "x" input_dim: 1 input_dim: 4 input_dim: 9 input_dim: 12
layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" blobs_lr: 1 convolution_param { num_output: 2 kernel_size: 3 } }
layers { name: "r" type: RELU bottom: "c" top: "c" }
layers { name: "f" type: INNER_PRODUCT bottom: "c" top: "f" inner_product_param { num_output: 3 } }"""


@pytest.mark.parametrize("form", ["old", "half"])
def test_other_forms_of_the_files(form, tmp_path, agrees):
    agrees(caffe(tmp_path, OLD, {"c": [(2, 4, 3, 3), (2,)], "f": [(3, 140), (3,)]}, **{form: True}))


def test_darknet_weights_with_the_short_header(tmp_path, agrees):
    agrees(darknet(tmp_path, *DARKNET["sam"], minor=1))
