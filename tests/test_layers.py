"""Imports point one way, and each name has one meaning."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import pmdepth as pmd

PACKAGE = Path(__file__).parents[1] / "pmdepth"
ORDER = [
    x.split()
    for x in "core, model, export, readers, fit, votes tukey, diagnostics, plots".split(",")
]
SHARED = {"display", "messages", "progress", "version"}
BELOW = {name: SHARED.union(*ORDER[:at]) for at, level in enumerate(ORDER) for name in level}
# A model imports an export when it is asked for one, since each needs an optional library.
WHEN_CALLED = {"model": {"export"}}
DECLARED = [
    f"diagnostics/{name}.py"
    for name in (
        *("monitor", "batch", "drift", "outcome_drift", "outcome_means", "outcome_rows"),
        *("compare", "contested", "depth", "votes"),
    )
]


def trees(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        yield path, ast.parse(path.read_text(encoding="utf-8"))


def imported(layer, eagerly=False):
    for _, tree in trees(layer):
        for node in tree.body if eagerly else ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{name.name}".split(".") for name in node.names)
            elif isinstance(node, ast.Import):
                yield from (name.name.split(".") for name in node.names)


def libraries(layer, eagerly=False):
    return {parts[0] for parts in imported(layer, eagerly)} - sys.stdlib_module_names - {"pmdepth"}


def test_every_folder_is_a_layer_and_hides_no_public_name():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == set(BELOW)
    assert not folders & set(pmd.__all__)


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_those_below_it(layer):
    for eagerly in (True, False):
        layers = {parts[1] for parts in imported(layer, eagerly) if parts[0] == "pmdepth"}
        allowed = BELOW[layer] | (set() if eagerly else WHEN_CALLED.get(layer, set()))
        assert layers - allowed == {layer}


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions count, and so do those that only a type checker sees."""
    modules = {}
    for path, tree in trees("."):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        modules[".".join(parts).removesuffix(".__init__")] = tree
    needs = defaultdict(set)
    for name, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                assert not node.level
                inner = (f"{node.module}.{x.name}" for x in node.names)
                needs[name] |= {x if x in modules else node.module for x in inner}
            elif isinstance(node, ast.Import):
                needs[name] |= {x.name for x in node.names}
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("pmdepth.model.predictor") < order.index("pmdepth.fit.median")


def test_the_exports_monitor_and_tables_read_no_private_member_of_another_object():
    paths = [*PACKAGE.glob("export/*.py"), *map(PACKAGE.joinpath, DECLARED)]
    private = {
        f"{path.name}: {ast.unparse(node)}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute) and re.fullmatch("_(?!_|replace|asdict).*", node.attr)
        if ast.unparse(node.value) != "self"
    }
    assert private == set()


def test_the_bottom_layers_need_only_numerical_libraries():
    assert libraries("model", eagerly=True) <= {"numpy", "scipy", "pandas", "xarray"}
    check = "import sys, pmdepth; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert libraries("core") == {"numpy", "scipy", "daqp", "piqp", "threadpoolctl"}


def test_no_class_or_constant_shares_its_name_with_another():
    homes = defaultdict(list)
    for path, tree in trees("."):
        for node in tree.body:
            targets = getattr(node, "targets", [getattr(node, "target", None)])
            names = [x.id for each in targets if each for x in ast.walk(each) if hasattr(x, "id")]
            for name in [node.name] if isinstance(node, ast.ClassDef) else names:
                if name not in ("T", "VISUALS") and not name.startswith("_"):
                    homes[name].append(str(path.relative_to(PACKAGE)))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_importing_needs_only_the_libraries_of_an_installation_that_scores():
    absent = "cloudpickle daqp piqp rich h5py h5netcdf arviz_base arviz_stats contourpy".split()
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import pmdepth"
    subprocess.run([sys.executable, "-c", code], check=True)
