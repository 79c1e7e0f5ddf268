"""Imports point one way, and the slow ones stay where they belong."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

LAYERS = [
    {"common"},
    {"io"},
    {"cloud", "geometry", "ratings"},
    {"render"},
    {"data", "model"},
    {"reference"},
    {"training", "scoring"},
    {"evaluation", "report"},
    {"commands"},
]
LEVEL = {package: level for level, packages in enumerate(LAYERS) for package in packages}
COMPATIBILITY_MODULES = {ROOT / "pitqmm/cloud/compare.py"}
"""Documented import paths that only re-export names of a higher layer."""


def imports(folder, pattern="*.py"):
    for path in set(folder.rglob(pattern)) - COMPATIBILITY_MODULES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]


@pytest.mark.parametrize("package", sorted(LEVEL))
def test_a_package_imports_only_those_below_it(package):
    modules = [name.split(".") for name in imports(ROOT / "pitqmm" / package)]
    ours = {name[1] for name in modules if name[0] == "pitqmm" and name[1] in LEVEL} - {package}
    assert all(LEVEL[other] < LEVEL[package] for other in ours)
    assert any(name[0] == "meshqa" for name in modules) == (package == "scoring")
    assert any(name[0] == "deepspeed" for name in modules) == (package == "training")


def test_meshqa_imports_only_the_lowest_packages():
    modules = [name.split(".") for name in imports(ROOT / "meshqa")]
    assert {name[1] for name in modules if name[0] == "pitqmm" and name[1] in LEVEL} <= set().union(*LAYERS[:3])
    assert {name[0] for name in modules}.isdisjoint({"torch", "tools"})


@pytest.mark.parametrize("module", ["surface.py", "gamma.py", "svr.py", "search.py"])
def test_the_mesh_papers_modules_import_none_of_our_additions(module):
    names = list(imports(ROOT / "meshqa", module))
    assert names and not any(name.startswith("meshqa.learned") for name in names)


def test_no_module_of_meshqa_brings_in_torch():
    code = """
import importlib, pkgutil, sys, meshqa
for module in pkgutil.walk_packages(meshqa.__path__, "meshqa."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
assert "meshqa.learned.vertex.network" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_help_and_preparation_do_without_torch():
    code = """
import contextlib, sys, pitqmm, meshqa.__main__, pitqmm.__main__, pitqmm.data.shards.pack
for command in (pitqmm, meshqa):
    with contextlib.suppress(SystemExit):
        command.__main__.main(["--help"])
pitqmm.prepare(pitqmm.Cloud([[0, 0, 0], [1, 2, 3]]))
assert "torch" not in sys.modules
"""
    assert "shard" in subprocess.check_output([sys.executable, "-c", code], text=True)
