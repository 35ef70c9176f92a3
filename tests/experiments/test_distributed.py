"""Two gloo ranks on loopback."""

import json
import sys

import pytest
from helpers import ROOT, torchrun, write_classes

import mixwell as mw
from mixwell.runs.storage import read_tensors

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they need SIGKILL, and name the loopback interface")

COMPARISON = {"methods": "none,cutmix,robust", "epochs": 2, "corruptions": "contrast"}
DYING = """
import json, os, signal, sys, time
import mixwell as mw

class Die(mw.Callback):
    def on_epoch(self, run, epoch):
        if os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGKILL)

mw.train(sys.argv[1], out=f"{sys.argv[2]}-first", epochs=1, progress=False)  # A script may call several commands.
time.sleep(int(os.environ["RANK"]) / 2)
mw.compare(sys.argv[1], out=sys.argv[2], callbacks=[Die()], progress=False, **json.loads(sys.argv[3]))
"""


def test_two_ranks(folder, tmp_path):
    """Starting the ranks takes longer than what they do, so they do many things at once."""
    write_classes(tmp_path / "pile", count=3, seed=500)
    (script := tmp_path / "dying.py").write_text(DYING, "utf-8")
    assert (
        torchrun(script, folder, tmp_path / "two", json.dumps(COMPARISON | {"corruptions": ["contrast"]})).returncode
        != 0
    )
    assert any((tmp_path / "two").rglob("checkpoint.safetensors"))
    flags = [f"--{name}={value}" for name, value in COMPARISON.items()]
    done = torchrun(ROOT / "tests/experiments/ranks.py", folder, tmp_path, *flags)
    assert done.returncode == 0, done.stderr
    check_every_method_and_the_commands(folder, tmp_path, done)
    check_runs_that_are_assigned_to_ranks_equal_those_of_one_process(folder, tmp_path)


def check_every_method_and_the_commands(folder, tmp_path, done):
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first["has_checkpoint"]
    assert first["weights"] == second["weights"]
    assert len(set(first["weights"].values())) == 12
    assert first["weights"]["augmax"] == first["whole"]
    assert first["gradients"] == second["gradients"]
    assert first["writes"] > 0
    assert second["writes"] == 0
    assert first["scores"][0] == first["scores"][1] == second["scores"][0]
    assert first["scores"][0]["protocol"]["images"] == 5
    model = mw.load(tmp_path / "augmix")
    assert sum(count for count, _, _ in model.result["reliability"]) == 9
    assert model.result["nll"] == pytest.approx(mw.evaluate(model, folder, corruptions=[]).nll, abs=1e-5)

    # Parameters without gradients: the result is that of DDP's own search, and weight decay leaves them alone.
    ours, with_search = first["unused"]
    assert ours == with_search == second["unused"][0]
    assert [step.count(None) for step in ours] == [4, 4, 6, 4]
    assert read_tensors(tmp_path / "branching/model.safetensors")["fixed.weight"].tolist() == first["fixed"]

    # A student: both ranks have the same targets, so they end with the same weights, which are checked above.
    assert mw.load(tmp_path / "student").result["steps"] == 2 * ((30 + 9) // 8)

    # `mixwell train`: only rank 0 prints.
    assert done.stdout.count("Run: ") == 1
    assert done.stdout.count("Report: ") == 3
    assert mw.load(tmp_path / "command").result["protocol"]["ranks"] == 2

    # `mixwell compare` with too few runs for the ranks: they share each run, with a larger batch.
    results = json.loads((tmp_path / "shared/results.json").read_text())
    assert (results["runs"][0]["protocol"]["ranks"], results["settings"]["batch_size"]) == (2, 64)


def check_runs_that_are_assigned_to_ranks_equal_those_of_one_process(folder, tmp_path):
    """Even after a rank was killed after its first epoch."""
    alone = mw.compare(
        folder, out=tmp_path / "one", device="cpu", progress=False, **COMPARISON | {"corruptions": ["contrast"]}
    )
    distributed = json.loads((tmp_path / "two/results.json").read_text())
    assert [(run["nll"], run["errors"]) for run in distributed["runs"]] == [
        (run["nll"], run["errors"]) for run in alone["runs"]
    ]
