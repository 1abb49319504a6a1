import contextlib
import itertools
import logging
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import doctor
from doctor.errors import INTERNAL_ERROR, UnavailableTarget
from doctor.runtimes.environments import python_for
from doctor.runtimes.session import Session
from doctor.targets import parse_target
from fixtures.workbench import Workbench

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(autouse=True)
def internal_errors():
    """An exception in our own code fails the test, even where the product carries on."""
    log, handler, caught = logging.getLogger("doctor.internal"), logging.Handler(), []
    handler.emit = lambda record: caught.append(record.getMessage())
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    yield caught
    log.removeHandler(handler)
    assert not caught, caught[0]


@pytest.fixture(scope="session")
def session():
    with Session() as shared:
        yield shared


@pytest.fixture(scope="session")
def workbench(session):
    with Workbench(session) as shared:
        yield shared


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save(model):
        onnx.save(model, path := tmp_path / f"model{next(numbers)}.onnx")
        return path

    return save


@pytest.fixture(scope="session")
def opencv_4_1():
    try:
        python_for(parse_target("opencv@4.1.1"), print)
    except UnavailableTarget as error:
        pytest.skip(f"its wheel needs Python 3.7: {error}")
    return "opencv@4.1.1"


@pytest.fixture
def fixed(tmp_path, warm):
    """Fix for one target, and insist on the status."""

    def fix(model, target, status="fixed", **options):
        result = doctor.fix(model, [target], out_dir=tmp_path / "out", **options)[target]
        assert result.status == status, result.manifest.get("failure") or result.manifest
        return result

    return fix


@pytest.fixture
def run_script(tmp_path):
    """Run the run.py that was written, in its target's own environment."""

    def run(result, *arrays):
        paths = [tmp_path / f"input{index}.npy" for index in range(len(arrays))]
        for path, array in zip(paths, arrays, strict=True):
            np.save(path, array)
        python = python_for(parse_target(result.target), print)
        command = [python, result.folder / "run.py", *paths, "--save", tmp_path / "outputs.npz"]
        subprocess.run(command, check=True, env={**os.environ, **parse_target(result.target).home.environment()})
        with np.load(tmp_path / "outputs.npz") as outputs:
            return list(outputs.values())

    return run


@pytest.fixture(scope="session")
def run_ort():
    """ONNX Runtime itself, with none of our code in between."""
    import onnxruntime

    def run(model, **feeds):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return onnxruntime.InferenceSession(source, options).run(None, feeds)

    return run


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, stdin="", **environment):
        command = [sys.executable, "-m", "doctor", *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=tmp_path, env=os.environ | environment
        )
        assert INTERNAL_ERROR not in done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def warm(session, monkeypatch):
    """Jobs use the shared workers, which spares importing TensorFlow for each."""
    monkeypatch.setattr("doctor.api.Session", lambda progress=None: contextlib.nullcontext(session))
