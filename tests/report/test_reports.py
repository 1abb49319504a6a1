"""JSON, SARIF, HTML, settings, batches and packs."""

import json
import os
import shutil
import subprocess
from importlib import resources

import jsonschema
import pytest

import doctor
from doctor.testing import assert_runs
from fixtures.onnx_models import classifier

FAULTY = classifier("b = Gather<axis=1>(a, i)", batch="1", i=[3, 2, 1, 0])


def schema(name):
    return json.loads(resources.files("doctor").joinpath("schemas", f"{name}.json").read_text())


@pytest.fixture
def store(tmp_path):
    (folder := tmp_path / "my models").mkdir()
    for name, content in {
        "bad.onnx": b"",
        "faulty.onnx": FAULTY.SerializeToString(),
        "good": classifier().SerializeToString(),
        "notes.txt": b"hi",
    }.items():
        (folder / name).write_bytes(content)
    return folder


def test_one_bad_file_does_not_stop_the_rest(store, cli):
    done = cli("check", store.name, "-t", "opencv@4.6", "--jobs", "2", "--format", "json")
    report = json.loads(done.stdout)
    jsonschema.validate(report, schema("check"))
    assert done.returncode == 2
    assert [(model["error"] is None, model["ok"]) for model in report["models"]] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    table = cli("check", store.name, "-t", "opencv@4.6", "--static", COLUMNS="30", NO_COLOR="1", FORCE_COLOR="")
    assert "not" in table.stdout and "\x1b" not in table.stdout


def test_the_batch_runs_on_a_dask_cluster(store):
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1") as client:
        assert [result.ok for result in doctor.check_all([store], ["ort"], executor=client.get_executor())] == [
            False,
            True,
            True,
        ]


def test_sarif_has_what_code_scanning_requires(store, cli):
    from sarif_pydantic import Sarif

    done = cli("check", store, "-t", "opencv@4.6", "--static", "--format", "sarif")
    [run] = Sarif.model_validate_json(done.stdout).runs
    assert [result.rule_id for result in run.results] == ["FILE001", "CV005"]
    assert run.results[1].locations[0].physical_location.artifact_location.uri == "my%20models/faulty.onnx"
    [run] = json.loads(done.stdout)["runs"]
    for rule in run["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription"))
        assert rule["help"]["text"]
    assert [result["locations"][0]["physicalLocation"]["region"]["startLine"] for result in run["results"]] == [1, 1]
    assert len({result["partialFingerprints"]["primaryLocationLineHash"] for result in run["results"]}) == 2


def test_one_unreadable_model_is_a_sarif_result(store, cli):
    done = cli("check", store / "bad.onnx", "--format", "sarif")
    assert (done.returncode, json.loads(done.stdout)["runs"][0]["results"][0]["ruleId"]) == (2, "FILE001")


def test_manifests_follow_their_schema(saved, tmp_path):
    for model in (FAULTY, classifier("b = acme.Mystery(a)")):
        for result in doctor.fix(saved(model), ["opencv@4.6", "ort", "litert"], out_dir=tmp_path / "out").targets:
            jsonschema.validate(json.loads((result.folder / "manifest.json").read_text()), schema("manifest"))


def test_which_releases_run_it(saved, cli):
    assert (
        "runs as it is in: ort@1.32; the oldest is ort@1.32"
        in cli("check", saved(classifier(opset=21)), "-t", "ort@*").stdout
    )


def test_settings_choose_targets_and_rules(saved, cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text('\ufeff[tool.model-doctor]\r\ntargets = ["opencv@4.6"]\r\n')
    assert "CV005" in cli("check", path := saved(FAULTY), "--static").stdout
    (tmp_path / "pyproject.toml").write_text('[tool.model-doctor]\ntargets = ["opencv@4.6"]\nignore = ["CV"]\n')
    assert cli("check", path, "--static").returncode == 0
    (tmp_path / "pyproject.toml").write_text('[tool.model-doctor]\ntarget = ["ort"]\n')
    assert "did you mean `targets`" in cli("check", path).stderr


def test_the_assertion_helper(saved):
    assert_runs(saved(FAULTY), ["ort"])
    with pytest.raises(AssertionError, match=r"CV005(.|\n)*b_node"):
        assert_runs(saved(FAULTY), ["opencv@4.6"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_renders_offline(saved, cli, tmp_path):
    cli("fix", saved(FAULTY), "-t", "opencv@4.6", "--report", "report.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    command = [
        "chromium",
        *flags.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--dump-dom",
    ]
    page = subprocess.run(
        [*command, (tmp_path / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert ">After<" in page and ">Gather<" in page and ">Slice<" in page
    for part in ("What was wrong", "CV005", "What it gives up", ">Source<", ">Result<", "def predict("):
        assert part in page
    assert "src=" not in page and 'href="http' not in page


PACK = '''
from doctor.registry import Problem, rule
from doctor_fixers.onnx.lowering import lowering


@rule("ACME001", family="onnx")
def mystery(view, target):
    """Mystery is ours alone."""
    yield from (Problem("it is a Mystery", node.name) for node in view.nodes if node.op_type == "Mystery")


@lowering("Mystery")
def doubled(node):
    """Mystery as a product."""
    return node[0] * 2
'''


def test_a_third_party_pack(saved, cli, tmp_path):
    (site := tmp_path / "site" / "acme-1.0.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (site / "entry_points.txt").write_text("[model_doctor.packs]\nacme = acme_pack\n")
    (site.parent / "acme_pack.py").write_text(PACK)
    path = saved(classifier("b = acme.Mystery(a)"))
    assert "ACME001" in cli("check", path, "--static", PYTHONPATH=str(site.parent)).stdout
    assert "Mystery as a product" in cli("fix", path, "-t", "ort", PYTHONPATH=str(site.parent)).stdout


def test_version_and_completion(cli):
    assert cli("--version").stdout.startswith("model-doctor 0.")
    assert cli(_MODEL_DOCTOR_COMPLETE="complete_bash", COMP_WORDS="model-doctor qu", COMP_CWORD="1").stdout.split() == [
        "quantize"
    ]


def test_inspect_gives_a_port_as_name_type_shape_and_bound(saved, cli):
    summary = json.loads(cli("inspect", saved(classifier()), "--json").stdout)
    assert [list(port) for port in summary["inputs"] + summary["outputs"]] == [["name", "dtype", "shape", "bound"]] * 2
