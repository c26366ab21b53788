"""The code in the manual runs, and Sphinx builds it."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pmdepth as pmd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", filter(blocks, PAGES), ids=lambda page: page.stem)
def test_page(page, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.ERROR)
    plt.switch_backend("agg")
    names = {}
    sampled = blocks(ROOT / "docs" / "tutorial.md")[:1] if page.stem == "README" else []
    for block in sampled + blocks(page):
        exec(compile(block, page.name, "exec"), names)
    plt.close("all")


def test_sphinx_builds_a_reference_of_every_public_name(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    reference = (tmp_path / "api.html").read_text(encoding="utf-8")
    assert [name for name in pmd.__all__ if f'id="pmdepth.{name}"' not in reference] == []
