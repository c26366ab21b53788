"""Imports point one way."""

import ast
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pmdepth"
ABOVE = {
    "core": {"adapters", "results", "tables", "plots", "progress"},
    "adapters": {"results", "tables", "plots"},
    "results": {"tables", "plots"},
    "tables": {"plots"},
}


def imported(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}".split(".") for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


@pytest.mark.parametrize("layer", ABOVE)
def test_no_layer_imports_one_above_it(layer):
    own = {parts[1] for parts in imported(layer) if parts[0] == "pmdepth"}
    assert layer in own
    assert not own & ABOVE[layer]


def test_the_core_needs_only_numerical_libraries():
    libraries = {parts[0] for parts in imported("core")} - sys.stdlib_module_names
    assert libraries == {"pmdepth", "numpy", "scipy", "daqp", "threadpoolctl"}
