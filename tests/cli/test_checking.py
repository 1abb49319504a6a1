"""A repository of models, with the settings, the hook and the workflow that docs/ci.md shows."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml

import doctor
from doctor.cli.settings import load_settings
from doctor.errors import UnreadableModel, UsageError
from doctor.report.terminal import check_report
from fixtures import graphs, keras_models, tflite_models
from fixtures.onnx_models import classifier, normal

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "ci.md").read_text()


@pytest.fixture
def models(tmp_path):
    (folder := tmp_path / "models").mkdir()
    onnx.save(classifier(), folder / "classifier.onnx")
    tflite_models.dense(folder / "dense.tflite")
    (folder / "dense.draft").unlink()
    return folder


@pytest.fixture
def mixed(models):
    model = keras_models.keras.Sequential([keras_models.keras.Input((3,)), keras_models.keras.layers.Dense(2)])
    model.save(models / "dense.keras")
    model.export(models / "exported", verbose=False)
    graphs.save(graphs.graph_def(graphs.plain), models)
    (models / "weights.safetensors").write_bytes(b"\0" * 8)
    return models


def test_the_workflow_passes_on_healthy_models(mixed, cli):
    [line] = re.findall(r"run: model-doctor (check .*) >", MANUAL)
    done = cli(*shlex.split(line))
    assert done.returncode == 0, done.stdout
    assert {result["level"] for result in json.loads(done.stdout)["runs"][0]["results"]} == {"warning"}
    assert "skipped: models/weights.safetensors" in done.stderr


def test_the_hook_passes_healthy_models_and_stops_a_broken_one(mixed, tmp_path):
    # The hook as it is published, but from this environment, which spares installing the project again.
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    config = {"repos": [{"repo": "local", "hooks": [hook | {"language": "system"}]}]}
    (tmp_path / ".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PRE_COMMIT_HOME": str(tmp_path / ".cache")}

    def run(command):
        return subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert (mixed / "exported" / "fingerprint.pb").exists()
    done = run(f"pre-commit validate-manifest {shlex.quote(str(ROOT / '.pre-commit-hooks.yaml'))}")
    assert done.returncode == 0, done.stdout
    done = run("git init -q && git add models && pre-commit run")
    assert done.returncode == 0 and "Passed" in done.stdout, done.stdout
    onnx.save(classifier("b = acme.Mystery(a)"), mixed / "new.onnx")
    done = run("git add models && pre-commit run")
    assert done.returncode == 1 and "ORT003" in done.stdout


def test_a_bare_check_is_the_gate(models, cli, tmp_path):
    [settings] = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    (tmp_path / "pyproject.toml").write_text(settings)
    np.save(tmp_path / "samples.npy", normal(2, 3, 8, 10))
    (models / "old").mkdir()
    (models / "old" / "bad.onnx").touch()
    done = cli("check", "--format", "json")
    checked = [[target["target"] for target in model["targets"]] for model in json.loads(done.stdout)["models"]]
    assert (done.returncode, checked) == (0, [["opencv@4.10", "ort"], ["opencv", "litert"]])
    assert "skipped: models/old/bad.onnx" in done.stderr
    (tmp_path / "pyproject.toml").write_text(settings.replace("max-size-mb = 20", "max-size-mb = 0.0001"))
    done = cli("check", "--static")
    assert done.returncode == 1 and "RUN007" in done.stdout and "model-doctor fix" not in done.stdout


def test_a_slow_model_is_broken(models, warm):
    [target] = doctor.check(models / "classifier.onnx", ["ort"], max_latency_ms=1e-6).targets
    assert (target.verdict, target.findings[0].rule) == ("broken", "RUN007")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[tool.model_doctor]", "with a hyphen"),
        ('[tool.model-doctor.models."gone/*.onnx"]', "no file matches"),
        ('[tool.model-doctor.models.a]\ntolerance = "1"', "must be a number"),
        ("[tool.model-doctor.models.a]\nmax_size_mb = 1", "did you mean `max-size-mb`"),
        ("[tool.model-doctor.models]\na = 1", "must be a table"),
    ],
)
def test_a_mistake_in_the_settings_is_named(text, complaint, tmp_path):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(UsageError, match=complaint):
        load_settings(tmp_path).listed_paths()


def test_it_says_whether_fix_can_help_a_keras_file(tmp_path, warm):
    keras = keras_models.keras

    class Gain(keras.layers.Layer):
        def call(self, x):
            return x * 2

    for name, layer in (("plain", keras.layers.Dense(2)), ("custom", Gain())):
        keras.Sequential([keras.Input((3,)), layer]).save(tmp_path / f"{name}.h5")
    assert "model-doctor fix" in check_report(doctor.check(tmp_path / "plain.h5", ["ort"])).plain
    refused = check_report(doctor.check(tmp_path / "custom.h5", ["ort"])).plain
    assert "`fix` cannot help" in refused and "--custom-objects" in refused


def test_a_folder_of_models_is_no_saved_model(models):
    with pytest.raises(UnreadableModel, match=r"name one of its models: classifier\.onnx, dense\.tflite"):
        doctor.inspect(models)
