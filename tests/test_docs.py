"""The examples in the README and the docs run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def uses_spark(page):
    return any(
        re.search("SparkSession|spark-submit|--engine spark", block)
        for block in blocks(page, "(?:sh|python)")
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.spark] * uses_spark(page))
        for page in PAGES
        if blocks(page, "(?:sh|python)")
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    for folder in ("examples", "conf", "jobs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for block in blocks(page, "sh"):
        done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True)
        assert done.returncode == 0, f"{block}\n{done.stderr}"
    if uses_spark(page):
        request.getfixturevalue("spark")
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
