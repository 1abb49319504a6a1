"""Files as people really have them, and files that are not models."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import doctor
from doctor import limits
from fixtures import tflite_models
from fixtures.onnx_models import build, classifier, normal

EXAMPLE = Path(__file__).parent.parent / "fixtures" / "example"
ONNX = classifier().SerializeToString()
NOT_MODELS = {
    "is empty": b"",
    "truncated": ONNX[: len(ONNX) // 2],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 99\n",
    "saved web page": b"\n<!DOCTYPE html><html></html>",
    "PyTorch": pickle.dumps({"weights": 1}, 2),
    "safetensors": b'\x10\0\0\0\0\0\0\0{"a":{"dtype":1}}',
    "needs its .caffemodel": b'name: "net"\nlayer {\n type: "Input"\n}',
    "needs its .weights": b"[net]\nbatch=1\n",
    "label map": b"item {\n id: 1\n}",
    "pipeline.config": b"model {\n ssd {}\n}",
    "not an ONNX, TensorFlow": bytes(range(7, 256)),
}


@pytest.mark.parametrize("what", NOT_MODELS)
def test_a_wrong_file_gets_one_clear_line(what, tmp_path, cli):
    (tmp_path / "model.onnx").write_bytes(NOT_MODELS[what])
    done = cli("fix", "model.onnx")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert what in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_a_missing_file(cli):
    done = cli("check", "gone.onnx")
    assert (done.returncode, done.stderr) == (2, "error: gone.onnx: no such file\n")


@pytest.mark.parametrize(
    "name", ["MODEL.ONNX", "model", "model.pb", "modèle [v2] (1).onnx", os.fsdecode(b"caf\xe9.onnx")]
)
def test_the_name_does_not_matter(name, tmp_path, fixed):
    (tmp_path / name).write_bytes(ONNX)
    fixed(tmp_path / name, "opencv", "ok")


@pytest.mark.parametrize(
    "change",
    [lambda text: text.replace("\n", "\r\n"), lambda text: f"\ufeff{text}", lambda text: f"# a note\n\n{text}"],
)
def test_text_graphs_as_editors_save_them(change, tmp_path):
    (path := tmp_path / "GRAPH.TXT").write_bytes(change((EXAMPLE / "graph.pbtxt").read_text()).encode())
    assert doctor.inspect(path).operators == doctor.inspect(EXAMPLE / "model.pb").operators


def with_external_data(folder, location):
    folder.mkdir(exist_ok=True)
    onnx.save(classifier(), folder / "model.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_cache_made_of_links(tmp_path, fixed):
    with_external_data(tmp_path / "blobs", "model.onnx_data")
    (snapshot := tmp_path / "snapshots").mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/model.onnx")
    (snapshot / "model.onnx_data").symlink_to("../blobs/weights")
    assert (fixed(snapshot / "model.onnx", "ort", "ok").folder / "model.onnx_data").is_file()


def test_external_data_stays_inside_the_folder(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(10_000))
    with_external_data(tmp_path / "m", "weights")
    (tmp_path / "m" / "link").symlink_to(tmp_path / "secret")
    for location in ("../secret", str(tmp_path / "secret"), "link"):
        with pytest.raises(doctor.DoctorError, match="outside its own folder"):
            doctor.check(with_external_data(tmp_path / "m", location), ["ort"])
    with pytest.raises(doctor.DoctorError, match=r"in gone\.bin, which is not beside it"):
        doctor.check(with_external_data(tmp_path / "m", "gone.bin"), ["ort"])


def test_an_archive_member_cannot_leave_the_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("../escaped.onnx", ONNX)
    with pytest.raises(doctor.DoctorError, match="points outside"):
        doctor.inspect(tmp_path / "model.zip")


def test_weights_past_the_protobuf_limit_go_to_a_second_file(saved, tmp_path, monkeypatch, run_ort):
    monkeypatch.setattr(limits, "MAX_PROTOBUF_BYTES", 10_000)
    model, x = build("(float[1,90] x) => (y) { y = MatMul(x, w) }", w=normal(90, 90)), normal(1, 90)
    assert doctor.convert(saved(model), "onnx", tmp_path / "big.onnx", opset=17).ok
    assert (tmp_path / "big.onnx.data").stat().st_size == 90 * 90 * 4
    np.testing.assert_allclose(run_ort(tmp_path / "big.onnx", x=x)[0], run_ort(model, x=x)[0])


def test_limits_are_refused_at_once(saved, monkeypatch):
    with pytest.raises(doctor.DoctorError, match="past the limit of 2 GiB"):
        doctor.check(saved(build("(float[100000,100000] x) => (y) { y = Relu(x) }")), ["ort"])
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    with pytest.raises(doctor.DoctorError, match="more than the limit of 3 nodes"):
        doctor.inspect(saved(classifier()))


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    lite = tflite_models.dense(tmp_path_factory.mktemp("lite") / "m.tflite").read_bytes()
    small = build(
        "(float[1,2] x) => (y) { a = Add(x, w) b = Softmax<axis=1>(a) y = Reshape(b, s) }", w=normal(2), s=[2, 1]
    )
    return [small.SerializeToString(), ONNX, lite, (EXAMPLE / "model.pb").read_bytes()]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_a_mutated_file_gives_a_verdict_or_a_clear_error(originals, tmp_path_factory, data):
    content = bytearray(data.draw(st.sampled_from(originals)))
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (path := tmp_path_factory.mktemp("mutant") / "model").write_bytes(content)
    try:
        assert len(doctor.check(path, ["opencv@4.6", "ort", "litert"], static=True).targets) == 3
    except doctor.DoctorError as error:
        assert str(error)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_fixing_a_mutated_file_ends_in_a_status(originals, tmp_path_factory, data):
    content = bytearray(originals[0])
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 127))
    (path := tmp_path_factory.mktemp("mutant") / "model").write_bytes(content)
    try:
        results = doctor.fix(path, ["opencv@4.6", "litert"], out_dir=path.parent / "out").targets
    except doctor.DoctorError as error:
        assert str(error)
    else:
        assert all(bool(result.model) == (result.status != "failed") for result in results)


def test_functions_that_multiply_and_subgraphs_that_nest_are_refused(saved):
    model = build("(float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node[0].op_type, model.graph.node[0].domain = "F0", "acme"
    for level in range(30):
        call = f"acme.F{level + 1}" if level < 29 else "Neg"
        header = '<domain: "acme", opset_import: ["": 13, "acme": 1]>'
        model.functions.append(
            onnx.parser.parse_function(f"{header} F{level} (a) => (c) {{ b = {call}(a) c = {call}(b) }}")
        )
    with pytest.raises(doctor.DoctorError, match="limit of 500,000 nodes"):
        doctor.check(saved(model), static=True)
    graph = (nested := classifier()).graph
    for _ in range(40):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    with pytest.raises(doctor.DoctorError, match="deeper than 32"):
        doctor.check(saved(nested), static=True)
