"""The docs and the examples run, and cover every public name."""

import inspect
import re
import runpy
import tomllib
from collections.abc import Iterator

import pytest
import torch
from helpers import ROOT, noise, small_net, tinted, write_classes, write_tagged

import mixwell as mw
from mixwell.config import Request
from mixwell.methods.registry import METHODS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = sorted(set((ROOT / "examples").glob("*.py")) - {ROOT / "examples/shapes.py"})


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch, folder):
    """Snippets may use what any training script has: a model, an optimiser, a loader, a batch and some data."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(folder)
    write_classes(tmp_path / "unlabelled", count=2, seed=500)
    write_tagged(tmp_path / "tagged", count=32)
    monkeypatch.setattr("mixwell.training.defaults._MAX_EPOCHS_FOR_A_STUDENT", 1)
    model, images, labels = small_net(10), noise(8, 3, 32, 32), torch.arange(8)
    names = {"model": model, "images": images, "labels": labels, "loader": [(images, labels)]}
    names |= {"optimizer": torch.optim.SGD(model.parameters(), 0.1), "dataset": [(tinted(i, i), i) for i in range(6)]}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    for text in blocks(page, "toml"):
        assert Request.parse(tomllib.loads(text))
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_learns(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(example.parent)
    runpy.run_path(str(example))
    assert float(re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)[-1]) >= 0.9


@pytest.mark.parametrize("module", [mw, mw.functional], ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring_and_is_in_the_reference(module):
    listed = re.findall(
        rf"(?m)^(?:::: {module.__name__}\.|###? )(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8")
    )
    assert [name for name in module.__all__ if name not in listed or not getattr(module, name).__doc__] == []


def test_the_tables_are_those_of_the_stored_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import few_images
    from benchmarks.evidence import TABLES, cached_views_table, table

    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert [name for name, comparisons in TABLES.items() if "\n".join(table(comparisons)) not in page] == []
    assert "\n".join(cached_views_table()) in page
    assert [name for name, rows in few_images.TABLES.items() if "\n".join(few_images.table(rows)) not in page] == []


def test_every_method_is_documented():
    page = (ROOT / "docs/training.md").read_text("utf-8")
    assert [name for name in METHODS if f"`{name}`" not in page] == []


def test_the_settings_page_is_generated_from_the_declarations():
    generated = runpy.run_path(str(ROOT / "docs/make_settings.py"))["render"]()
    assert (ROOT / "docs/settings.md").read_text("utf-8") == generated, "run docs/make_settings.py"


@pytest.mark.parametrize("module", [mw, mw.functional], ids=lambda module: module.__name__)
def test_every_public_function_documents_its_arguments_and_its_result(module):
    for name in module.__all__:
        public = getattr(module, name)
        is_constructor = inspect.isclass(public) and "__init__" in vars(public)
        if not inspect.isfunction(public) and not is_constructor:
            continue
        docstring = inspect.getdoc(public)
        undocumented = [
            argument for argument in inspect.signature(public).parameters if f"{argument}: " not in docstring
        ]
        assert undocumented == [], name
        is_context_manager = inspect.signature(public).return_annotation == Iterator[None]
        assert is_constructor or is_context_manager or re.search("Returns:|Yields:", docstring), name
