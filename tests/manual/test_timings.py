"""Every public call has a row in the benchmark, and in the manual's table of its results."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import pmdepth as pmd

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.manual


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return [call.name for call in import_module("calls").CALLS]


def public_calls():
    for name in pmd.__all__:
        if not inspect.isclass(member := getattr(pmd, name)):
            yield name
        elif member is not pmd.HypothesisClass:  # Users write its method, and we call it.
            owner = "" if member in (pmd.PredicateMedian, pmd.LinearModel) else f"{name}."
            methods = inspect.getmembers(member, inspect.isfunction)
            yield from (owner + x for x, _ in methods if not x.startswith("_"))


def test_the_benchmark_times_every_public_call(rows):
    assert {name.split()[0] for name in rows} == set(public_calls())


def test_the_manual_has_every_row_of_the_benchmark(rows):
    page = (ROOT / "docs" / "reference" / "timings.md").read_text(encoding="utf-8")
    table = page[page.index("| Call | Against |") :].partition("\n\n")[0]
    named = [x for line in table.splitlines() for x in re.findall("`(.+?)`", line.split("|")[1])]
    assert sorted(named) == sorted(name.split()[0] for name in rows)
