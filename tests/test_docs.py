"""The manual's commands and code run as printed, and its generated pages are current."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fixtures.make_docs import PAGES

ROOT = Path(__file__).parent.parent
MANUAL = sorted(page for page in (ROOT / "docs").glob("*.md") if re.search("```(sh|python)", page.read_text()))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_a_page_runs(page, tmp_path):
    folder = shutil.copytree(ROOT / "fixtures" / "example", tmp_path / "example")
    for line in "".join(blocks(page, "sh")).splitlines():
        done = run(line, folder)
        assert done.returncode == ("exits with 1" in line), f"{line}\n{done.stdout}{done.stderr}"
    for code in blocks(page, "python"):
        (folder / "snippet.py").write_text(code)
        assert (done := run("python snippet.py", folder)).returncode == 0, done.stderr


def test_the_readme_shows_real_output(tmp_path):
    shutil.copytree(ROOT / "fixtures" / "example", tmp_path / "fixtures" / "example")
    [command] = re.findall(r"^scripts/run (model-doctor .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    shown, printed = (
        re.sub(r"error \S+|\S+ ms", "", text)
        for text in (blocks(ROOT / "README.md", "text")[0], run(command, tmp_path).stdout)
    )
    assert printed == shown


@pytest.mark.parametrize("name", PAGES)
def test_generated_pages_are_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == PAGES[name]()


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
