import gc
import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and so do the processes that they start.
os.environ["HF_HUB_OFFLINE"] = os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # They need no network.

import pytest
import torch
from helpers import TINY, write_classes
from hypothesis import settings

import mixwell as mw
from mixwell.transforms import mixing_images

gc.set_threshold(50_000, 20, 100)  # Each full collection would walk all that torch and the other libraries hold.
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _cache(tmp_path_factory):
    """The tests leave nothing in the user's cache, and make do with a few fractals."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    mixing_images.NUM_FRACTALS = 12


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(autouse=True)
def _seed():
    torch.default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_svg(request, monkeypatch):
    """A report's charts and heat maps take longer than a tiny run. The tests of the report and the docs make them."""
    if request.path.parent.name != "report" and request.path.name != "test_docs.py":
        monkeypatch.setattr("mixwell.report.figures._to_svg", lambda axes: b"")
        monkeypatch.setattr("mixwell.experiments.gallery.heat_maps", lambda model, inputs, *_, **__: inputs[:, 0])


@pytest.fixture(autouse=True)
def _fewest_epochs(request, monkeypatch):
    """The tests' few images would get up to 100 epochs. Only the tests of that rule let them."""
    if request.path.name != "test_defaults.py":
        monkeypatch.setattr("mixwell.training.defaults.default_epochs", lambda min_epochs, *_, **__: min_epochs)


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    with mw.use_backend(request.param):
        yield request.param


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Three classes of fourteen small images. Tests must not change it."""
    markup = "&bold" if sys.platform == "win32" else "<b>bold"
    return write_classes(tmp_path_factory.mktemp("data") / "tints", ("=sum(1)", markup, "猫"))


@pytest.fixture(scope="session")
def run(folder, tmp_path_factory):
    """A finished AugMax run on `folder`."""
    out = tmp_path_factory.mktemp("runs") / "augmax"
    mw.train(folder, out=out, **TINY | {"epochs": 6}, method="augmax", options={"augmax": {"steps": 1}})
    return out
