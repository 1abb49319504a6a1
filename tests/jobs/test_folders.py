"""No run loses a verified model, an edited file or the user's data."""

import json
import os

import numpy as np
import onnx
import pytest

import doctor
from fixtures.onnx_models import classifier, normal


def test_a_failure_leaves_the_verified_model_and_claims_nothing(saved, fixed):
    folder = fixed(path := saved(classifier()), "ort", "ok").folder
    before = {name: (folder / name).read_bytes() for name in ("model.onnx", "run.py", "manifest.json")}
    onnx.save(classifier("b = acme.Mystery(a)"), path)
    for _ in range(2):
        assert "model" not in fixed(path, "ort", "failed").manifest
        kept = {"model.onnx": "model.onnx", "run.py": "run.py", "manifest.json": "manifest.earlier.json"}
        assert {name: (folder / kept[name]).read_bytes() for name in before} == before
    onnx.save(classifier("b = Neg(a)"), path)
    fixed(path, "ort", "ok")
    assert sorted(file.name for file in folder.iterdir()) == ["manifest.json", "model.onnx", "run.py"]


@pytest.mark.parametrize("is_of_the_first_release", [False, True])
def test_an_edited_file_is_kept(is_of_the_first_release, saved, fixed):
    folder = fixed(path := saved(classifier()), "ort", "ok").folder
    if is_of_the_first_release:
        manifest = json.loads((folder / "manifest.json").read_text())
        later = ("checksums", "source_path", "source_checksum", "kept")
        (folder / "manifest.json").write_text(json.dumps({k: v for k, v in manifest.items() if k not in later}))
    (folder / "run.py").write_text("mine")
    os.utime(folder / "run.py", (2**31, 2**31))
    assert fixed(path, "ort", "ok").manifest["kept"] == ["run.edited-1.py"]
    assert (folder / "run.edited-1.py").read_text() == "mine"
    assert fixed(path, "ort", "ok").manifest["kept"] == [] and (folder / "run.edited-1.py").exists()


def test_another_sources_result_is_set_aside(saved, fixed):
    folder = fixed(first := saved(classifier()), "ort", "ok").folder
    assert fixed(saved(classifier("b = Neg(a)")), "ort", "ok").manifest["kept"] == ["earlier-1"]
    assert (folder / "earlier-1" / "model.onnx").read_bytes() == first.read_bytes()
    assert json.loads((folder / "earlier-1" / "manifest.json").read_text())["source"] == first.name


def test_models_of_one_name_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, middle in (("a", "b = Neg(a)"), ("b", "b = Abs(a)")):
        (tmp_path / name).mkdir()
        onnx.save(classifier(middle), tmp_path / name / "model.onnx")
    folders = [doctor.fix(f"{name}/model.onnx", ["ort"]).targets[0].folder.parent.name for name in "aba"]
    assert folders == ["model-fixed", "model-2-fixed", "model-fixed"]


def test_convert_does_not_write_over_the_data(saved, tmp_path):
    np.save(data := tmp_path / "x.npy", normal(1, 3, 8, 10))
    with pytest.raises(doctor.DoctorError, match="never changed"):
        doctor.convert(saved(classifier()), "tflite", data, data={"x": data})
    assert np.load(data).shape == (1, 3, 8, 10)
