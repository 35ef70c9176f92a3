"""WebDataset shards."""

import json

import pytest
from helpers import TINY
from layouts import open_checked, png, write_tar

import mixwell as mw


def shard(path, keys, parts=lambda k: {"cls": str(k % 3)}):
    write_tar(path, [{"png": png(k % 3, k), **parts(k)} for k in keys])


def test_shards_train(tmp_path):
    root = tmp_path / "d"
    root.mkdir()
    for name, keys in ("train-000", range(20)), ("train-001", range(20, 42)), ("test-000", range(50, 59)):
        shard(root / f"{name}.tar", keys)
    results = mw.train(root, out=tmp_path / "run", **TINY | {"epochs": 8})
    assert results["data"]["counts"]["test"] == 9
    assert results["runs"][0]["accuracy"] == 1


def test_labels_and_groups_in_json(tmp_path):
    shard(tmp_path / "a.tar", range(4), lambda k: {"json": json.dumps({"label": "xyz"[k % 3], "patient": k // 2})})
    data = open_checked(tmp_path)
    assert [data.classes[k] for k in data.splits["train"].labels] == list("xyzx")
    assert len(set(data.splits["train"].groups)) == 2


def test_a_caption_is_no_label_unless_it_is_named(tmp_path):
    shard(tmp_path / "a.tar", range(4), lambda k: {"txt": "xyz"[k % 3]})
    with pytest.raises(ValueError, match="--label-column"):
        open_checked(tmp_path)
    assert open_checked(tmp_path, label_column="txt").classes == list("xyz")


@pytest.mark.parametrize("kept", [1536, 2048, 2100])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, kept):
    path = tmp_path / "a.tar"
    shard(path, range(4))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"Cannot read .*a\.tar"):
        open_checked(tmp_path)


@pytest.mark.parametrize("names", [["train-000", "train-002"], ["train-00000-of-00002"]])
def test_a_missing_shard_is_refused(tmp_path, names):
    for name in names:
        shard(tmp_path / f"{name}.tar", range(3))
    with pytest.raises(ValueError, match="number 1 is missing"):
        open_checked(tmp_path)
