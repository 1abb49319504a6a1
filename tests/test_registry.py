"""A pack adds a runtime and a format with no edit of ours."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fixtures.onnx_models import classifier, normal

ROOT = Path(__file__).parent.parent


@pytest.fixture
def with_pack(cli, tmp_path):
    site = shutil.copytree(ROOT / "fixtures" / "pack", tmp_path / "site")
    (record := site / "acme_pack-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: acme-pack\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[model_doctor.packs]\nacme = acme_pack\n")
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return lambda *arguments: cli(*arguments, PYTHONPATH=path)


def test_a_new_format_reaches_a_new_runtime_and_the_built_in_ones(with_pack, tmp_path):
    first, second, x = normal(4, 6), normal(6, 3), normal(5, 4)
    (tmp_path / "net.json").write_text(json.dumps({"dense_layers": [first.tolist(), second.tolist()]}))
    np.save(tmp_path / "x.npy", x)
    done = with_pack("fix", "net.json", "-t", "numpy-onnx", "-t", "litert")
    assert done.returncode == 0 and done.stdout.count("matches numpy") == 2
    hidden = x @ first / (1 + abs(x @ first))
    for target in ("numpy-onnx", "litert"):
        subprocess.run([sys.executable, f"net-fixed/{target}/run.py", "x.npy", "--save", "y"], cwd=tmp_path, check=True)
        got = np.load(tmp_path / "y.npz")["arr_0"]
        np.testing.assert_allclose(got, hidden @ second / (1 + abs(hidden @ second)), atol=1e-5)


def test_a_runtime_whose_calling_code_cannot_start_is_not_fixed(with_pack, saved, tmp_path):
    path = saved(classifier())
    assert with_pack("fix", path, "-t", "numpy-onnx").stdout.startswith("ok")
    template = tmp_path / "site" / "acme_pack" / "run.py.jinja"
    template.write_text(template.read_text().replace("onnx.reference", "onnx.nothing"))
    done = with_pack("fix", path, "-t", "numpy-onnx", "--out-dir", "again")
    assert done.stdout.startswith("failed") and "onnx.nothing" in done.stdout


def test_no_runtimes_name_is_compared_outside_its_home_and_the_rules():
    comparison = re.compile(r"""(==|!=|\bin)\s*[(\[{]?["'](opencv|ort|litert|litert-gpu|micro|ort-webgpu)["']""")
    files = [
        file
        for folder in ("doctor", "fixers")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".py", ".jinja")
    ]
    homes = {ROOT / "doctor" / "runtimes" / name for name in ("opencv", "ort", "litert")}
    assert len(files) > 100
    assert [file for file in files if file.parent not in homes and comparison.search(file.read_text())] == []
