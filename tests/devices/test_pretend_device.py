"""Device faults, found without a GPU. pretend_device.py is the device, and on_device.py holds the tests."""

from pathlib import Path

import pytest
from helpers import python
from torch.utils import backend_registration


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot register a device from Python",
)
def test_everything_runs_on_the_pretend_device(tmp_path):
    tests = Path(__file__).with_name("on_device.py")
    output = python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", tests)
    assert " passed" in output
