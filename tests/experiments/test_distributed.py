"""Two gloo ranks on loopback."""

import json
import sys

import pytest
from helpers import ROOT, torchrun

import mixwell as mw
from mixwell.runs.storage import read_tensors

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="they need SIGKILL, and name the loopback interface")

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


def test_every_method_the_commands_and_a_killed_rank(folder, tmp_path):
    """Starting the ranks takes longer than what they do, so they do many things at once."""
    script = ROOT / "tests/experiments/ranks.py"
    assert torchrun(script, "die", folder, tmp_path).returncode != 0
    assert (tmp_path / "augmax/checkpoint.safetensors").exists()
    done = torchrun(script, "all", folder, tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"all-{rank}.json").read_text()) for rank in (0, 1))

    assert first["weights"] == second["weights"]
    assert len(set(first["weights"].values())) == 11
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

    # `mixwell train`: only rank 0 prints.
    assert done.stdout.count("Run: ") == 1
    assert mw.load(tmp_path / "command").result["protocol"]["ranks"] == 2

    # `mixwell compare` with too few runs for the ranks: they share each run, with a larger batch.
    results = json.loads((tmp_path / "shared/results.json").read_text())
    assert (results["runs"][0]["protocol"]["ranks"], results["settings"]["batch_size"]) == (2, 64)


def test_runs_that_are_assigned_to_ranks_equal_those_of_one_process(folder, tmp_path):
    """Even after a rank was killed after its first epoch."""
    flags = {"methods": "none,cutmix,robust", "epochs": 2, "corruptions": "contrast"}
    (script := tmp_path / "dying.py").write_text(DYING, "utf-8")
    assert torchrun(script, folder, tmp_path / "two", json.dumps(flags | {"corruptions": ["contrast"]})).returncode != 0
    assert any((tmp_path / "two").rglob("checkpoint.safetensors"))
    done = torchrun(
        "-m", "mixwell", "compare", folder, "--out", tmp_path / "two", *(f"--{k}={v}" for k, v in flags.items())
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Report: ") == 1, done.stderr
    alone = mw.compare(
        folder, out=tmp_path / "one", device="cpu", progress=False, **flags | {"corruptions": ["contrast"]}
    )
    distributed = json.loads((tmp_path / "two/results.json").read_text())
    assert [(run["nll"], run["errors"]) for run in distributed["runs"]] == [
        (run["nll"], run["errors"]) for run in alone["runs"]
    ]
