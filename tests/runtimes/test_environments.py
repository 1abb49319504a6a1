import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import doctor
from doctor.runtimes.environments import python_for
from doctor.targets import parse_target
from fixtures.onnx_models import build, classifier


def test_two_runs_that_start_together_install_once(saved, cli, tmp_path):
    path, cache = saved(classifier()), str(tmp_path / "cache")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: cli("check", path, "-t", "ort@1.16", MODEL_DOCTOR_CACHE=cache), range(2)))
    assert [done.returncode for done in runs] == [0, 0]
    assert sum("installing onnxruntime==1.16.*" in done.stderr for done in runs) == 1
    assert "ort@1.16" in cli("targets", MODEL_DOCTOR_CACHE=cache).stdout.partition("cached in")[2].splitlines()[0]
    offline = {"MODEL_DOCTOR_CACHE": cache, "UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty")}
    assert cli("check", path, "-t", "ort@1.16", "-t", "ort", **offline).returncode == 0
    uncached = cli("check", path, "-t", "ort@1.17", **offline)
    assert uncached.returncode == 2 and "is the package index in reach?" in uncached.stderr


def test_the_users_own_python(saved):
    python = python_for(parse_target("ort@1.16"), print)
    [check] = doctor.check(saved(classifier(opset=22)), ["ort"], python=python).targets
    assert (check.runtime, check.verdict) == ("ONNX Runtime 1.16.3", "broken")
    with pytest.raises(doctor.DoctorError, match="cannot import OpenCV"):
        doctor.check(saved(classifier()), ["opencv"], python=python)


def test_a_release_that_does_not_exist(saved):
    with pytest.raises(doctor.DoctorError, match="no wheel"):
        doctor.check(saved(classifier()), ["ort@0.0"])


def test_a_static_check_imports_and_starts_no_runtime():
    script = """
import sys, doctor
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and sys.exit("a process was started"))
doctor.check("fixtures/example/model.pb", static=True)
assert not {"tensorflow", "cv2", "onnxruntime", "ai_edge_litert.interpreter"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_cached_release_ignores_another_on_the_path(saved, cli, tmp_path):
    newer = next(python_for(parse_target("opencv@4.14"), print).parent.parent.glob("lib/*/site-packages"))
    # As a build from source is: importable, and with no record of its release.
    site = shutil.copytree(newer, tmp_path / "site", ignore=shutil.ignore_patterns("*.dist-info", "numpy*"))
    path = saved(build("(float[2,6] x) => (y) { y = Gelu(x) }", 20))
    assert cli("check", path, "-t", "opencv@4.6", PYTHONPATH=str(site)).stdout.startswith("broken")
    done = cli("check", path, "-t", "opencv", PYTHONPATH=str(site))
    assert done.returncode == 2 and "imports release 4.14" in done.stderr


def test_a_runtime_that_does_not_import_is_no_fault_of_the_model(saved, cli, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "cv2.py").write_text("raise ImportError('libGL.so.1 is missing')")
    done = cli("fix", saved(classifier()), "-t", "opencv", PYTHONPATH=str(site))
    assert done.returncode == 2 and "cannot import OpenCV" in done.stderr and "libGL" in done.stderr


def test_a_project_around_the_cache_cannot_change_the_release(saved, cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["opencv-python-headless==4.14.*"]\n')
    done = cli("check", saved(classifier()), "-t", "opencv@4.6", MODEL_DOCTOR_CACHE=str(tmp_path / "cache"))
    assert done.returncode == 0


def test_a_major_version_means_its_newest_release():
    assert parse_target("opencv@4").version == (4, 14)
