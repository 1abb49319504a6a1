"""The user's files, the output folder, hostile names, and processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import doctor
from doctor.errors import RuntimeFailure
from fixtures.onnx_models import build, classifier, normal

HOSTILE = "../\"'); import os; os.abort() #\n\x1b[31m[bold]</svg><script>alert(1)</script>*/ \\"


def test_hostile_names_stay_text(saved, tmp_path, cli, run_script):
    model = classifier("b = Gather<axis=1>(a, i)", batch="1", i=[3, 2, 1, 0])
    model.graph.input[0].name = model.graph.node[0].input[0] = f"in{HOSTILE}"
    model.graph.output[0].name = model.graph.node[-1].output[0] = f"out{HOSTILE}"
    model.graph.node[2].name = HOSTILE
    for command in ("check", "fix"):
        done = cli(command, path := saved(model), "-t", "opencv@4.6", "--report", "report.html")
        assert "[bold]" in done.stdout and "\x1b" not in done.stdout
        assert "<script>" not in (tmp_path / "report.html").read_text()
    result = doctor.fix(path, ["opencv@4.6"], out_dir=tmp_path / "out").targets[0]
    assert run_script(result, normal(1, 3, 8, 10))[0].shape == (1, 5)
    assert "\x1b" not in (result.folder / "run.cpp").read_text()


@pytest.mark.parametrize("label", ["opencv@4.6 --index-url x", "ort@../../x", "opencv@>=4", "numpy@1"])
def test_a_label_cannot_steer_an_install(label, saved):
    with pytest.raises(doctor.DoctorError, match="unknown target"):
        doctor.check(saved(classifier()), [label])


def test_files_that_we_did_not_write_are_never_replaced(saved, tmp_path):
    (folder := tmp_path / "out" / "ort").mkdir(parents=True)
    (folder / "run.py").write_text("mine")
    with pytest.raises(doctor.DoctorError, match="not written by model-doctor"):
        doctor.fix(saved(classifier()), ["ort"], out_dir=tmp_path / "out")
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_the_source_is_never_replaced(saved, fixed, tmp_path):
    result = fixed(path := saved(classifier()), "ort", "ok")
    with pytest.raises(doctor.DoctorError, match="would change the source"):
        doctor.fix(result.model, ["ort"], out_dir=tmp_path / "out")
    with pytest.raises(doctor.DoctorError, match="never changed"):
        doctor.convert(path, "onnx", path, opset=17)


def test_a_full_disk_leaves_the_earlier_result(saved, fixed, tmp_path):
    folder = fixed(saved(classifier()), "ort", "ok").folder
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)); runpy.run_module('doctor')"
    )
    command = [
        sys.executable,
        "-c",
        limited,
        "fix",
        saved(classifier("b = Neg(a)")),
        "-t",
        "ort",
        "--out-dir",
        tmp_path / "out",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert [path.name for path in folder.parent.iterdir()] == ["ort"]


def endless():
    body = "body = b (int64 i, bool c, float[3] a) => (bool d, float[3] o) { o = Tanh(a) d = Identity(c) }"
    return build(f"(float[3] x) => (y) {{ y = Loop<{body}>(, go, x) }}", go=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(how, saved, fixed, tmp_path):
    folder = fixed(saved(classifier()), "ort", "ok").folder
    command = [sys.executable, "-m", "doctor", "fix", saved(endless()), "-t", "ort", "--out-dir", folder.parent]
    process = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        # A shell makes its background jobs ignore SIGINT, and they pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(tmp_path.glob("model-doctor-*/*/model.onnx")):
        time.sleep(0.05)
    time.sleep(1)
    workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    process.send_signal(how)
    assert workers and "Traceback" not in process.communicate()[1]

    def running():
        return [
            pid
            for pid in workers
            if Path(f"/proc/{pid}/cmdline").exists() and Path(f"/proc/{pid}/cmdline").read_bytes()
        ]

    deadline = time.monotonic() + 20
    while running() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not running()
    assert json.loads((folder / "manifest.json").read_text())["status"] == "ok"


def test_a_hang_and_a_crash_are_results(saved, session):
    worker = session.worker("ort")
    with pytest.raises(RuntimeFailure, match="no answer in 2 s") as hang:
        worker.call("run", model=str(saved(endless())), feeds=[{"x": normal(3)}], outputs=["y"], seconds=2)
    assert hang.value.kind == "timeout" and worker.call("version")
    [check] = doctor.check(
        saved(build("(float[1,3,4,4] x) => (y) { y = Conv<kernel_shape=[1,1]>(x) }")), ["opencv@4.6"]
    ).targets
    assert check.verdict == "broken"


def test_a_tensor_larger_than_memory_is_a_failure(saved, fixed):
    model = build("(float[1] x) => (y) { t = Expand(x, s) u = Exp(t) y = ReduceSum(u) }", s=[2**20, 2**18])
    fixed(saved(model), "ort", "failed")


def test_pickled_data_is_never_read(saved, tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(doctor.DoctorError, match="pickled data is never read"):
        doctor.check(saved(classifier()), ["ort"], data={"x": tmp_path / "x.npy"})


def test_nothing_is_left_in_the_home_folder(saved, cli, tmp_path):
    (home := tmp_path / "home").mkdir()
    assert (
        cli(
            "fix", saved(classifier()), "-t", "ort", HOME=str(home), XDG_CACHE_HOME=str(home), ORT_DISABLE_TELEMETRY="0"
        ).returncode
        == 0
    )
    assert not list(home.iterdir())
