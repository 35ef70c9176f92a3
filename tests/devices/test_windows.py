"""What differs on Windows, imitated with mocks. These tests have not run there."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from mixwell import distributed, files
from mixwell.devices import choose_device
from mixwell.runs import ComparisonDir, RunDir, RunKey

AWKWARD_NAMES = ["owner/data:config", "hf-hub:timm/x", 'a"b', "a*b?", "<a>|b", "a\\b", "a\tb", "end .x", "end..", "NUL"]


def is_valid_on_windows(path):
    reserved = {"CON", "PRN", "AUX", "NUL", "COM1", "LPT1"}
    return not any(
        set(part) & set('<>:"\\|?*\t') or part[-1] in ". " or part.split(".")[0].upper() in reserved
        for part in Path(path).parts
    )


@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "com1.txt", "aux"])
def test_folder_names(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert is_valid_on_windows(ComparisonDir.default_for(name).path)
    assert is_valid_on_windows(RunDir.default_for(name).path)
    assert is_valid_on_windows(RunKey(model=name, method=name, seed=0).relative_path("small"))


def test_names_that_were_valid_stay_and_others_stay_apart():
    assert ComparisonDir.default_for("data/my photos (2)").path == Path("runs/compare-my photos (2)")
    assert ComparisonDir.default_for("owner/a:b") != ComparisonDir.default_for("owner/a?b")


@pytest.mark.skipif(sys.platform == "win32", reason="such a folder cannot exist there")
def test_an_existing_folder_with_a_colon_is_still_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = Path("runs/compare-data:config")
    earlier.mkdir(parents=True)
    (earlier / "settings.json").touch()
    assert ComparisonDir.default_for("owner/data:config").path == earlier


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_gpus_use_gloo_where_there_is_no_nccl(has_nccl, backend, monkeypatch):
    backends = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(distributed, "_rendezvous", lambda: (dist.HashStore(), 0, 2))
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(dist, "init_process_group", lambda name, **_: backends.append(name))
    monkeypatch.setattr(dist, "destroy_process_group", lambda: None)
    with distributed.start_runtime(torch.device("cuda", 0), None, False):
        assert backends == [backend]


@pytest.mark.filterwarnings("error")
def test_a_gpu_that_this_torch_cannot_use(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr("shutil.which", lambda program: None)
    assert choose_device(None).type == "cpu"

    monkeypatch.setattr("shutil.which", {"nvidia-smi": "C:\\Windows\\System32\\nvidia-smi.exe"}.get)
    assert choose_device("cpu").type == "cpu"
    with pytest.warns(UserWarning, match="no CUDA.*pytorch.org"):
        assert choose_device(None).type == "cpu"
    with pytest.raises(ValueError, match=r"no CUDA.*pytorch\.org"):
        choose_device("cuda")


def test_replacing_a_file_that_another_program_has_open(tmp_path, monkeypatch):
    path, replace, refusals = tmp_path / "results.csv", Path.replace, []

    def refusing_replace(source, destination):
        if refusals:
            raise refusals.pop()
        return replace(source, destination)

    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(Path, "replace", refusing_replace)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    refusals += [PermissionError(13, "Access is denied")] * 2
    files.write_bytes(path, b"first")
    refusals += [PermissionError(13, "Access is denied")] * 100
    with pytest.raises(OSError, match=r"results\.csv: .*open in another program"):
        files.write_bytes(path, b"second")
    assert path.read_bytes() == b"first"
    assert list(tmp_path.iterdir()) == [path]
