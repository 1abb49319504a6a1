import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import doctor
from doctor.runtimes.environments import python_for
from doctor.targets import parse_target
from fixtures.onnx_models import classifier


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
