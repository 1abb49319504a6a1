"""What Windows needs of paths, as far as any system can show it. scripts/wine-test runs the real thing."""

import io
import tarfile

import pytest

import doctor
from doctor.errors import UnreadableModel
from fixtures.onnx_models import classifier, normal


@pytest.mark.parametrize("name", ["..\\model.onnx", "C:model.onnx", "/model.onnx", "a/../../model.onnx"])
def test_no_member_of_a_tar_leaves_its_folder(name, tmp_path):
    with tarfile.open(path := tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(UnreadableModel, match="outside the archive"):
        doctor.inspect(path)


@pytest.mark.parametrize("target", ["opencv", "litert"])
def test_run_py_works_in_a_folder_with_accents(target, saved, tmp_path, run_script, run_ort, warm):
    result = doctor.fix(saved(classifier()), [target], out_dir=tmp_path / "modèles")[target]
    x = normal(1, 3, 8, 10)
    assert run_script(result, x)[0] == pytest.approx(run_ort(classifier(), x=x)[0], abs=1e-5)
