"""Imports point downwards, and nothing outside a method's own file and the registry knows it."""

import ast
import re

import pytest
from helpers import ROOT, python

from mixwell.methods.registry import METHODS

SOURCE = ROOT / "src/mixwell"
LAYERS = [
    "config",
    "runs",
    "kernels",
    "nn",
    "task",
    "transforms",
    "methods",
    "data",
    "evaluation",
    "models",
    "training",
    "report",
    "experiments",
    "cli",
]
FILES = sorted(SOURCE.rglob("*.py"))


def height(name):
    """The helpers at the top of the package lie below every layer, and its public faces above."""
    return (
        LAYERS.index(name) if name in LAYERS else len(LAYERS) if name in ("__init__", "__main__", "functional") else -1
    )


def imports(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_point_downwards():
    upwards = [
        (str(file.relative_to(SOURCE)), ".".join(parts))
        for file in FILES
        for parts in imports(file)
        if parts[0] == "mixwell"
        and height([*parts, "cli"][1]) > height(file.relative_to(SOURCE).parts[0].removesuffix(".py"))
    ]
    assert upwards == []


def test_tests_mirror_the_layers():
    assert {path.name for path in SOURCE.iterdir() if (path / "__init__.py").exists()} == set(LAYERS)
    assert all(any((ROOT / "tests" / layer).glob("test_*.py")) for layer in LAYERS)


@pytest.mark.parametrize("layer", LAYERS[LAYERS.index("data") :])
def test_no_upper_layer_knows_a_method(layer):
    types = {kind.__name__ for entry in METHODS.values() for kind in (entry.transform, entry.step)}
    for file in set((SOURCE / layer).rglob("*.py")) - {
        SOURCE / "training/recipes.py"
    }:  # A paper's recipe names its own.
        assert not {parts[-1] for parts in imports(file)} & types, file
        constants = {
            node.value for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.Constant)
        }
        assert not constants & METHODS.keys(), file


def test_importing_loads_nothing_heavy():
    loaded = python("-c", "import sys, mixwell; print(*sys.modules)").split()
    assert not {"numba", "PIL", "scipy", "timm", "matplotlib", "pyarrow", "sklearn"} & set(loaded)


def test_only_the_runs_layer_names_the_files_of_a_run_folder():
    names = ("settings.json", "results.json", "splits.json", "predictions.csv", "report.html", "gallery.json")
    for file in set(FILES) - set((SOURCE / "runs").glob("*.py")):
        constants = [
            node.value for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.Constant)
        ]
        assert not [
            text for text in constants if text in names or re.fullmatch(r"\w+\.safetensors|seed-.*", str(text))
        ], file
