"""What Windows needs of paths, as far as any system can show it. scripts/wine-test runs the real thing."""

import pytest

import doctor
from fixtures.onnx_models import classifier, normal


@pytest.mark.parametrize("target", ["opencv", "litert"])
def test_run_py_works_in_a_folder_with_accents(target, saved, tmp_path, run_script, run_ort, warm):
    result = doctor.fix(saved(classifier()), [target], out_dir=tmp_path / "modèles")[target]
    x = normal(1, 3, 8, 10)
    assert run_script(result, x)[0] == pytest.approx(run_ort(classifier(), x=x)[0], abs=1e-5)
