"""The public loader on two gloo ranks on loopback, under the real training libraries."""

import json
import sys

import pytest
from helpers import ROOT, torchrun


@pytest.mark.skipif(sys.platform == "win32", reason="it names the loopback interface")
def test_each_library_gives_each_rank_its_half_in_a_new_division_each_epoch(tmp_path):
    done = torchrun(ROOT / "tests/data/loader_ranks.py", tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    for library in "lightning", "accelerate", "trainer":
        assert len(first[library]) == len(second[library]) == 16
        for epoch in slice(0, 8), slice(8, 16):
            assert sorted(first[library][epoch] + second[library][epoch]) == list(range(16))
        assert set(first[library][:8]) != set(first[library][8:])
