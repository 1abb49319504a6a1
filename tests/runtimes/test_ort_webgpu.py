"""The real WebGPU provider, from Python and, through onnxruntime-web, from Node."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import doctor
from doctor.targets import parse_target
from fixtures.onnx_models import build, classifier, normal

TARGET = "ort-webgpu"
WEB = Path(__file__).parent.parent.parent / "fixtures" / "web"


def test_a_node_on_the_cpu_is_named_and_moved_to_the_gpu(saved, fixed, run_script, run_ort):
    path, x = saved(model := classifier("b = LogSoftmax<axis=1>(a)")), normal(2, 3, 8, 10)
    assert "leaves LogSoftmax to the CPU" in doctor.check(path, [TARGET]).targets[0].observed
    np.testing.assert_allclose(run_script(fixed(path, TARGET), x)[0], run_ort(model, x=x)[0], atol=1e-4)


def test_a_kernel_that_gives_wrong_numbers_is_replaced(saved, fixed, run_script, run_ort):
    model = build(
        "(float[1,9,1,129] x) => (y) { y = Conv<strides=[1,2], pads=[0,2,0,2]>(x, w) }", w=normal(16, 9, 1, 5)
    )
    assert "wrong numbers" in doctor.check(saved(model), [TARGET]).targets[0].observed
    x = normal(1, 9, 1, 129)
    np.testing.assert_allclose(run_script(fixed(saved(model), TARGET), x)[0], run_ort(model, x=x)[0], atol=1e-4)


def test_what_has_no_form_on_the_gpu_is_written_and_unverified(saved, fixed):
    result = fixed(saved(build("(float[2,5] x) => (y) { r = Relu(x) y = NonZero(r) }")), TARGET, "unverified")
    assert result.manifest["on_cpu"] == ["y_node"]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_javascript_gives_the_sources_numbers(saved, fixed, run_ort, tmp_path):
    model, x = classifier("b = LogSoftmax<axis=1>(a)"), normal(2, 3, 8, 10)
    folder = shutil.copytree(WEB, fixed(saved(model), TARGET).folder, dirs_exist_ok=True)
    subprocess.run(
        ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True
    )
    done = subprocess.run(
        ["node", "--liftoff-only", "drive.mjs"],
        input=json.dumps({"x": {"data": x.ravel().tolist(), "dims": x.shape}}),
        cwd=folder,
        env={**os.environ, **parse_target(TARGET).home.environment()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    answer = json.loads(done.stdout.splitlines()[-1])
    assert answer["submitted"] > 0
    np.testing.assert_allclose(np.reshape(answer["y"]["data"], answer["y"]["dims"]), run_ort(model, x=x)[0], atol=1e-4)
