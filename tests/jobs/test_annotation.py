import json
import zipfile

import onnx
import pytest

import doctor
from doctor.formats import tflite_metadata
from doctor.formats.tflite import parse
from doctor.formats.tflite_files import attached_files, entries_of
from fixtures import tflite_builder, tflite_operators
from fixtures.onnx_models import build, normal

NETWORK = "(float[batch,3,8,8] x) => (y) { c = Conv(x, w) p = GlobalAveragePool(c) y = Flatten(p) }"
LABELS = "apple\npoire belle-Hélène\nfig\n".encode()


def metadata_of(path):
    return tflite_metadata.decode(entries_of(parse(path))[tflite_metadata.ENTRY])["subgraph_metadata"][0]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """An ONNX model with properties of its own, converted with a label file as Windows saves it."""
    folder = tmp_path_factory.mktemp("labelled")
    model = build(NETWORK, w=normal(3, 3, 3, 3))
    model.doc_string = "Sorts fruit"
    onnx.helper.set_model_props(model, {"author": "the orchard"})
    onnx.save(model, folder / "m.onnx")
    (folder / "classes.txt").write_bytes(b"\xef\xbb\xbf" + LABELS.replace(b"\n", b"\r\n"))
    options = {"labels": folder / "classes.txt", "mean": {"": [1, 2, 3]}, "std": {"": [64]}}
    result = doctor.fix(folder / "m.onnx", ["litert"], out_dir=folder / "out", **options)["litert"]
    assert result.status == "fixed" and not result.manifest["limits"]
    return result.model


def test_labels_and_scaling_are_where_mediapipe_looks(labelled):
    [picture], [scores] = (metadata_of(labelled)[f"{side}_tensor_metadata"] for side in ("input", "output"))
    assert picture["content"] == {"content_properties": {"ImageProperties": {"color_space": "RGB"}}}
    assert picture["process_units"] == [{"options": {"NormalizationOptions": {"mean": [1, 2, 3], "std": [64] * 3}}}]
    assert scores["associated_files"] == [{"name": "labels.txt", "type": "TENSOR_AXIS_LABELS"}]
    with zipfile.ZipFile(labelled) as archive:
        assert archive.read("labels.txt") == LABELS and archive.infolist()[0].compress_type == zipfile.ZIP_STORED


def test_onnx_properties_reach_tflite(labelled):
    model = parse(labelled)
    assert (model.description, entries_of(model)["author"]) == (b"Sorts fruit", b"the orchard")
    assert json.loads(entries_of(model)["dimension_names"])["x"] == ["batch", None, None, None]


def test_tflite_metadata_reaches_onnx(labelled, fixed):
    result = fixed(labelled, "ort")
    model = onnx.load(result.model)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    assert properties["labels.txt"].encode() == (result.folder / "files" / "labels.txt").read_bytes() == LABELS
    assert json.loads(properties["tflite_metadata"])["subgraph_metadata"] == [metadata_of(labelled)]
    assert (model.doc_string, properties["author"]) == ("Sorts fruit", "the orchard")


def test_a_cut_keeps_the_files_and_describes_the_new_edges(labelled, fixed):
    result = fixed(labelled, "litert", outputs=["p", "y"])
    assert attached_files(result.model) == {"labels.txt": LABELS}
    before, after = metadata_of(labelled), metadata_of(result.model)
    assert after["input_tensor_metadata"] == before["input_tensor_metadata"]
    assert [entry["name"] for entry in after["output_tensor_metadata"]] == ["p", "y"]
    assert after["output_tensor_metadata"][1:] == before["output_tensor_metadata"]


def test_quantising_keeps_the_labels(tmp_path):
    large = tmp_path / "large.onnx"
    onnx.save(build(NETWORK, w=normal(3, 3, 8, 8).repeat(20, 0)), large)
    (labels := tmp_path / "labels.txt").write_text("class\n" * 60)
    source = doctor.fix(large, ["litert"], out_dir=tmp_path / "float", labels=labels)["litert"]
    assert "give --mean and --std" in source.manifest["limits"][0]
    result = doctor.quantize(source.model, "float16", ["litert"], out_dir=tmp_path / "half")["litert"]
    assert attached_files(result.model) == {"labels.txt": labels.read_bytes()}
    assert metadata_of(result.model) == metadata_of(source.model)


def test_a_detectors_outputs_get_the_names_that_mediapipe_knows(tmp_path, fixed):
    detector = tflite_builder.Subgraph([next(tflite_operators.custom())])
    detector.outputs = detector.outputs[::-1]
    (labels := tmp_path / "labels.txt").write_bytes(LABELS)
    result = fixed(tflite_builder.write(tflite_builder.build(detector), tmp_path / "m.tflite"), "litert", labels=labels)
    outputs = metadata_of(result.model)["output_tensor_metadata"]
    assert [entry["name"] for entry in outputs] == ["number of detections", "score", "category", "location"]
    assert outputs[2]["associated_files"] == [{"name": "labels.txt", "type": "TENSOR_VALUE_LABELS"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a\nb\n", "has 2 lines, and no output"), (b"\n", "is empty"), (b"caf\xe9", "not UTF-8"), (None, "No such file")],
)
def test_bad_labels_write_nothing(content, message, labelled, tmp_path):
    if content:
        (tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(doctor.DoctorError, match=message):
        doctor.fix(labelled, ["litert"], out_dir=tmp_path / "out", labels=tmp_path / "labels.txt")
    assert not (tmp_path / "out").exists()


def test_a_packed_file_cannot_name_its_own_place(labelled, tmp_path, fixed):
    (path := tmp_path / "m.tflite").write_bytes(labelled.read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../run.py", "text")
    assert "files/_._run.py" in fixed(path, "litert", "ok").manifest["files"]
