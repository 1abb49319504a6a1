"""Finding the two files of a Caffe or Darknet model, and what is said when they are wrong."""

import codecs
import logging
import zipfile

import numpy as np
import pytest

import doctor
from doctor.batch import find_models
from doctor.errors import UnreadableModel, UsageError
from fixtures.layered_models import caffe, caffemodel, convolution, darknet, inputs, layer, section, ssd, yolo

PICTURE = inputs(data=(1, 3, 8, 8))
CONV, KERNELS = convolution("conv", "data", 4), {"conv": [(4, 3, 3, 3), (4,)]}
FIRST = section("convolutional", filters=4, size=3, activation="leaky")
NUMBERS = [(4,), (4, 3, 3, 3)]


@pytest.mark.parametrize(
    ("make", "text", "output"), [(ssd, "deploy.prototxt", "detection_out"), (yolo, "net.cfg", "yolo_2")]
)
def test_either_file_finds_the_other_by_content(make, text, output, tmp_path):
    weights = make(tmp_path).rename(tmp_path / "MODÈLE (1).bin")
    text = (tmp_path / text).rename(tmp_path / "layers.txt")
    (tmp_path / "solver.prototxt").write_text('net: "layers.txt"\nbase_lr: 0.1')
    summaries = [
        doctor.inspect(weights),
        doctor.inspect(text),
        doctor.inspect(weights, config=text),
        doctor.inspect(text, config=weights),
    ]
    assert {(str(s.inputs[0]), s.outputs[0].name) for s in summaries} == {("data: float32[1,3,64,64]", output)}


def test_of_several_texts_the_one_that_fits_is_taken(tmp_path):
    path = caffe(tmp_path, PICTURE + convolution("conv", "data", 5), KERNELS)
    (tmp_path / "a.prototxt").write_text(PICTURE + CONV + layer("ReLU", "a", "conv"))
    assert doctor.inspect(path).outputs[0].name == "a"
    (tmp_path / "b.prototxt").write_text(PICTURE + CONV + layer("ReLU", "b", "conv"))
    with pytest.raises(UnreadableModel, match=r"several fit it \(a.prototxt, b.prototxt\); name it with --config"):
        doctor.inspect(path)


def test_darknets_own_layout(tmp_path):
    path = yolo(tmp_path)
    (tmp_path / "cfg").mkdir()
    (tmp_path / "net.cfg").rename(tmp_path / "cfg" / "net.cfg")
    assert doctor.inspect(path).format == "darknet"


def test_an_archive_of_both_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.write(ssd(tmp_path), "model/net.caffemodel")
        archive.write(tmp_path / "deploy.prototxt", "model/deploy.prototxt")
    assert doctor.inspect(tmp_path / "model.zip").format == "caffe"


def test_a_missing_or_wrong_half(tmp_path):
    path = ssd(tmp_path)
    with pytest.raises(UsageError, match=r"is not the \.prototxt file"):
        doctor.inspect(path, config=yolo(tmp_path))
    (tmp_path / "deploy.prototxt").unlink()
    with pytest.raises(UnreadableModel, match=r"needs its \.prototxt file, and there is none beside it"):
        doctor.inspect(path)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: b"# caf\xe9\n" + text.encode(),
    ],
)
@pytest.mark.parametrize(("make", "name"), [(ssd, "deploy.prototxt"), (yolo, "net.cfg")])
def test_texts_as_editors_save_them(make, name, encode, tmp_path):
    path = make(tmp_path)
    plain = doctor.inspect(path).operators
    (tmp_path / name).write_bytes(encode((tmp_path / name).read_text()))
    assert doctor.inspect(path).operators == plain


BAD_CAFFE = {
    "the Python layer `mine` is of a kind that OpenCV 4.14 does not read": (CONV + layer("Python", "mine", "conv"), KERNELS),
    "the Convolution layer `conv` has no weights in net.caffemodel": (CONV, {"other": [(4,)]}),
    r"`conv` has 4 outputs, and its weights in net.caffemodel have the shape \[5, 3, 3, 3\]": (CONV, {"conv": [(5, 3, 3, 3)]}),
    r"`conv` has the kernel \[3, 3\], and its weights": (CONV, {"conv": [(4, 3, 5, 5)]}),
    "`conv` gets 3 channels": (CONV, {"conv": [(4, 2, 3, 3)]}),
    "`fc` gets 192 values, and its weights are for 100": (layer("InnerProduct", "fc", "data", "inner_product_param { num_output: 2 }"), {"fc": [(2, 100), (2,)]}),
    "`bn` gets 3 channels, and has weights for 4": (layer("BatchNorm", "bn", "data"), {"bn": [(4,), (4,), (1,)]}),
    "`sum` does not fit its input": (CONV + layer("Eltwise", "sum", "conv data"), KERNELS),
    "`pool` lacks the setting `kernel_size`": (layer("Pooling", "pool", "data"), KERNELS),
    "`pool` does not fit its input": (layer("Pooling", "pool", "data", "pooling_param { kernel_size: big }"), KERNELS),
    "`relu` cannot take 2 inputs": (layer("ReLU", "relu", "data data"), KERNELS),
    "the layer `relu` reads `gone`": (layer("ReLU", "relu", "gone"), KERNELS),
    "line 3: the text ends before a brace is closed": (CONV[:-2], KERNELS),
    "nested too deeply": ("layer {" * 99, KERNELS),
    "Caffe's first format": ('layers { layer { type: "relu" } }', KERNELS),
}  # fmt: skip
BAD_DARKNET = {
    "`conv_0` needs more weights than net.weights has": (FIRST, [(4,), (4, 3, 2, 2)]),
    "`conv_0` is the last with weights, and net.weights has 7 more": (FIRST, [*NUMBERS, (7,)]),
    r"the \[lstm\] layer at line 11 of net.cfg is of a kind": (FIRST + section("lstm"), NUMBERS),
    "has the activation `hardtan`": (FIRST.replace("leaky", "hardtan"), NUMBERS),
    "needs 6 filters before it for its 1 classes, not 4": (FIRST + section("yolo", classes=1, num=1, mask=0, anchors="1,1"), NUMBERS),
    "has a `layers` that names no earlier layer": (FIRST + section("route", layers=3), NUMBERS),
    "needs a number for `size`": (FIRST.replace("size=3", "size=x"), NUMBERS),
    "line 11 is no section": (FIRST + "oops", NUMBERS),
}  # fmt: skip


@pytest.mark.parametrize("message", [*BAD_CAFFE, *BAD_DARKNET])
def test_bad_input_names_the_layer(message, tmp_path):
    if message in BAD_CAFFE:
        path = caffe(tmp_path, PICTURE + BAD_CAFFE[message][0], BAD_CAFFE[message][1])
    else:
        path = darknet(tmp_path, *BAD_DARKNET[message])
    with pytest.raises(UnreadableModel, match=message):
        doctor.fix(path, ["opencv@4.14"], out_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_truncated_caffemodel(tmp_path):
    path = caffe(tmp_path, PICTURE + CONV)
    path.write_bytes(caffemodel({"first": [np.ones(2)], **KERNELS})[:-50])
    with pytest.raises(UnreadableModel, match="is truncated"):
        doctor.inspect(path)


@pytest.mark.parametrize(
    ("members", "line"),
    [(["m/data.pkl"], "model.load_state_dict"), (["m/data.pkl", "m/constants.pkl"], "torch.jit.load"), (["m/archive_format"], "torch.export.load")],
)  # fmt: skip
def test_a_pytorch_file_is_named_with_its_export_line(members, line, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "model.pt", "w") as archive:
        for member in members:
            archive.writestr(member, b"not a pickle")
    with pytest.raises(UnreadableModel, match=f"is a PyTorch .*{line}") as error:
        doctor.inspect(path)
    compile(str(error.value).partition("first: ")[2], "line", "exec")


def test_a_folder_gives_each_model_once_and_says_what_it_skips(tmp_path, caplog):
    models = [ssd(tmp_path), yolo(tmp_path)]
    (tmp_path / "last.pth").write_bytes(b"\x80\x02.")
    with caplog.at_level(logging.WARNING, "doctor"):
        assert find_models(tmp_path) == models
    assert "last.pth is a PyTorch checkpoint" in caplog.text


def test_the_static_check_knows_which_releases_read_them(tmp_path):
    checks = doctor.check(yolo(tmp_path), ["opencv@4.6", "opencv@5.1"], static=True).targets
    assert [[finding.rule for finding in check.findings] for check in checks] == [[], ["FILE002"]]


def test_darknet_settings_that_opencv_ignores(tmp_path):
    path = darknet(tmp_path, FIRST + "dilation=2\nstride_x=2\nstride_y=1", NUMBERS)
    findings = doctor.check(path, ["opencv@4.14"], static=True).targets[0].findings
    assert [(finding.rule, finding.nodes) for finding in findings] == [("CV030", ("conv_0",))] * 2
