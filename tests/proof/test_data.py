import numpy as np
import pytest
from PIL import Image

import doctor
from doctor.api import open_model
from doctor.proof.data import load_samples
from doctor.proof.evidence import Evidence
from doctor.proof.subject import open_subject as subject_of
from fixtures import graphs
from fixtures.onnx_models import build, classifier, normal


@pytest.fixture
def subject(saved, session):
    def open_subject(model, **options):
        source, hints = open_model(saved(model), options, session)
        return subject_of(source, hints, session)

    return open_subject


@pytest.mark.parametrize(
    ("shape", "count"),
    [((1, 3, 8, 10), 1), ((3, 8, 10), 1), ((4, 3, 8, 10), 4), ((4, 1, 3, 8, 10), 4), ((2, 8, 10, 3), 2)],
)
def test_arrays_become_samples_in_the_sources_layout(shape, count, subject):
    samples = load_samples(subject(classifier(batch="1"), data={"": normal(*shape, dtype=np.float64)}))["x"]
    assert [(sample.shape, sample.dtype) for sample in samples] == [((1, 3, 8, 10), np.float32)] * count


def test_a_misfit_gives_both_shapes(subject):
    with pytest.raises(doctor.DoctorError, match=r"\[1,3,9,9\], but the model takes `x: float32\[\?,3,8,10\]`"):
        load_samples(subject(classifier(), data={"x": normal(1, 3, 9, 9)}))


def test_pictures_with_explicit_scaling_and_channel_order(subject, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    Image.new("RGBA", (40, 30), (255, 51, 0, 255)).save(folder / "a.PNG")
    [sample] = load_samples(
        subject(classifier(), data={"": folder}, channels="bgr", mean={"": [0, 1, 5]}, std={"": [10]})
    )["x"]
    assert sample.shape == (1, 3, 8, 10) and sample[0, :, 0, 0].tolist() == [0, 5, 25]
    with pytest.raises(doctor.DoctorError, match="preprocessing spelt out"):
        load_samples(subject(classifier(), data={"": folder}))
    with pytest.raises(doctor.DoctorError, match="go together"):
        subject(classifier(), data={"": folder}, mean={"": [0]})


def test_an_archive_feeds_inputs_by_name(saved, cli, tmp_path):
    model = build("(float[2] a, float[2] b) => (y) { y = Sub(a, b) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "onnx::Equal_0"
    np.savez(tmp_path / "both.npz", **{"onnx::Equal_0": normal(2), "b": normal(2, seed=1)})
    np.save(tmp_path / "one.npy", normal(2))
    assert cli("check", saved(model), "-t", "ort", "--data", "both.npz").returncode == 0
    assert cli("check", saved(model), "-t", "ort", "--data", "onnx::Equal_0=one.npy").returncode == 0
    assert "needs NAME=" in cli("check", saved(model), "-t", "ort", "--data", "one.npy").stderr


def test_generated_inputs_suit_their_use(subject):
    text = (
        "(int64[1,8] ids, int64[1,8] mask, int64[1] length) => (y, z) { y = Gather(table, ids) z = Mul(mask, length) }"
    )
    feeds = Evidence(subject(build(text, table=normal(50, 2)))).proof(0).feeds
    assert max(feed["ids"].max() for feed in feeds) == 49
    assert {tuple(feed["mask"][0]) for feed in feeds} == {(1,) * 8, (1,) * 6 + (0,) * 2}
    assert {feed["length"].item() for feed in feeds} == {8}


def test_an_open_first_axis_may_be_time(saved, fixed):
    text = "(float[T,4] x) => (y) { t = Transpose(x) u = Unsqueeze(t, first) y = Conv(u, w) }"
    fixed(saved(build(text, first=[0], w=normal(2, 4, 5))), "ort", "ok")


def test_a_failure_says_when_no_guessed_shape_fitted(saved, fixed):
    path = saved(build("(float[1,N] x) => (y) { y = Gather<axis=1>(x, far) }", far=[0, 99_999]))
    assert "--input NAME=SHAPE" in fixed(path, "litert", "failed").manifest["failure"]["advice"]
    fixed(path, "litert", inputs={"x": (1, 100_000)})


def test_a_second_size_keeps_the_channels(tmp_path, fixed):
    def upscaler():
        x = graphs.tf.placeholder(graphs.tf.float32, None, "image")
        return graphs.tf.nn.conv2d(x, normal(3, 3, 1, 4), 1, "SAME")

    (path := tmp_path / "model.pb").write_bytes(graphs.graph_def(upscaler).SerializeToString())
    assert not fixed(path, "ort").manifest["limits"]


@pytest.mark.parametrize(
    ("name", "grey"), [("a.png", np.uint16(13107)), ("a.tiff", np.uint16(13107)), ("a.tif", np.float32(0.2))]
)
def test_deep_pictures_keep_their_brightness(name, grey, subject, tmp_path):
    Image.fromarray(np.full((8, 10), grey)).save(tmp_path / name)
    hints = {"data": {"": tmp_path / name}, "channels": "rgb", "mean": {"": [0]}, "std": {"": [255]}}
    np.testing.assert_allclose(load_samples(subject(classifier(), **hints))["x"][0], 0.2, atol=1e-6)


def test_a_folder_as_people_keep_it(subject, tmp_path, caplog):
    for name in ("cats/a.jfif", "dogs/b.JPG"):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True)
        Image.new("RGB", (10, 8)).save(path, "JPEG")
    for name in ("cats/._a.png", "labels.txt"):
        (tmp_path / "photos" / name).write_bytes(b"\0\5")
    hints = {"data": {"": tmp_path / "photos"}, "channels": "rgb", "mean": {"": [0]}, "std": {"": [255]}}
    assert len(list(load_samples(subject(classifier(), **hints))["x"])) == 2
    assert "neither arrays nor pictures" in caplog.text


def test_a_folder_of_archives_feeds_inputs_by_name(subject, tmp_path):
    (folder := tmp_path / "sentences").mkdir()
    for length in (3, 5):
        np.savez(folder / f"{length}.npz", a=normal(1, length), b=normal(1, length, seed=1))
    samples = load_samples(subject(build("(float[1,N] a, float[1,N] b) => (y) { y = Sub(a, b) }"), data={"": folder}))
    np.testing.assert_array_equal(samples["b"][1], normal(1, 5, seed=1))


def test_every_sample_is_run(saved, fixed):
    """OpenCV 4 holds integers as float32, which only the last of 100 samples shows."""
    model, ids = build("(int64[1,4] x) => (y) { y = Identity(x) }"), np.arange(400).reshape(100, 1, 4)
    assert fixed(saved(model), "ort", "ok", data={"x": ids}).manifest["verification"]["samples"] >= 99
    ids[-1] += 2**40
    assert doctor.check(saved(model), ["opencv@4.14"], data={"x": ids}).targets[0].verdict == "broken"


def test_a_size_is_worked_out_from_what_the_graph_does_with_it(saved, fixed):
    path = saved(build("(float[1,N] x) => (y) { y = Reshape(x, to) }", to=[7, 11]))
    assert fixed(path, "litert").manifest["inputs"][0]["example_shape"] == [1, 77]


def test_named_sizes_and_their_sums_agree(saved, fixed):
    text = "(float[past,4] a, float[new,4] b, float[total,4] c) => (y) { j = Concat<axis=0>(a, b) y = Add(j, c) }"
    model = build(text)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + new"
    a, b, c = (port["example_shape"][0] for port in fixed(saved(model), "ort", "ok").manifest["inputs"])
    assert a + b == c


def test_a_pictures_size_comes_from_the_metadata(saved, fixed):
    model = build("(float[1,3,H,W] x) => (y) { y = Conv<kernel_shape=[3,3]>(x, w) }", w=normal(2, 3, 3, 3))
    model.metadata_props.add(key="imgsz", value="[48, 64]")
    assert fixed(saved(model), "ort", "ok").manifest["inputs"][0]["example_shape"] == [1, 3, 48, 64]
