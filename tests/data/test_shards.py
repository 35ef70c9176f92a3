"""WebDataset shards, and the hub as a folder that stands in for it."""

import io
import json
import tarfile
import types

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import TINY, tinted, to_pil
from huggingface_hub import errors

import mixwell as mw
from mixwell.config import LayoutSettings
from mixwell.data.open import open_dataset


def png(label, seed):
    to_pil(tinted(label, seed)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def shard(path, keys, parts=lambda k: {"cls": str(k % 3)}):
    with tarfile.open(path, "w") as archive:
        for k in keys:
            for suffix, content in {"png": png(k % 3, k), **{s: own.encode() for s, own in parts(k).items()}}.items():
                (info := tarfile.TarInfo(f"./x/{k:04}.{suffix}")).size = len(content)
                archive.addfile(info, io.BytesIO(content))


def test_shards_train(tmp_path):
    (root := tmp_path / "d").mkdir()
    for name, keys in ("train-000", range(20)), ("train-001", range(20, 42)), ("test-000", range(50, 59)):
        shard(root / f"{name}.tar", keys)
    results = mw.train(root, out=tmp_path / "run", **TINY | {"epochs": 8})
    assert results["data"]["counts"]["test"] == 9 and results["runs"][0]["accuracy"] == 1


def test_labels_and_groups_in_json(tmp_path):
    shard(tmp_path / "a.tar", range(4), lambda k: {"json": json.dumps({"label": "xyz"[k % 3], "patient": k // 2})})
    data = open_dataset(tmp_path)
    assert [data.classes[k] for k in data.splits["train"].labels] == list("xyzx")
    assert len(set(data.splits["train"].groups)) == 2


def test_a_caption_is_no_label_unless_it_is_named(tmp_path):
    shard(tmp_path / "a.tar", range(4), lambda k: {"txt": "xyz"[k % 3]})
    with pytest.raises(ValueError, match="--label-column"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, LayoutSettings(label_column="txt")).classes == list("xyz")


@pytest.mark.parametrize("kept", [1536, 2048, 2100])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, kept):
    shard(path := tmp_path / "a.tar", range(4))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cannot read .*a\.tar"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("names", [["train-000", "train-002"], ["train-00000-of-00002"]])
def test_a_missing_shard_is_refused(tmp_path, names):
    for name in names:
        shard(tmp_path / f"{name}.tar", range(3))
    with pytest.raises(ValueError, match="number 1 is missing"):
        open_dataset(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`put(revision, *names)`. Each file's label is its own name."""

    def listed(repo, repo_type, revision):
        root = tmp_path / str(revision)
        return [file.relative_to(root).as_posix() for file in root.rglob("*.*")]

    def put(revision, *names):
        for name in names:
            (path := tmp_path / str(revision) / name).parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"image": [{"bytes": png(0, 0)}], "label": [name.partition("/")[0]]}), path)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listed)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, revision, **__: tmp_path / str(revision))
    return put


def test_configurations(hub):
    hub(None, "big/train-00000-of-00001.parquet", "tiny/train-00000-of-00001.parquet")
    assert open_dataset("owner/name:tiny").classes == ["tiny"]
    for name in "owner/name", "owner/name:huge":
        with pytest.raises(ValueError, match="name one of owner/name:big, owner/name:tiny"):
            open_dataset(name)


def test_the_converted_branch(hub):
    hub(None, "loader.py")
    hub("refs/convert/parquet", "default/train/0000.parquet")
    assert open_dataset("cifar10").classes == ["default"]
    hub("refs/convert/parquet", "default/partial-test/0000.parquet")
    with pytest.raises(ValueError, match="only a part"):
        open_dataset("cifar10")


def test_offline_a_download_is_used_if_it_is_whole(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: 1 / 0)
    hub(None, "data/train-00000-of-00002.parquet")
    with pytest.raises(ValueError, match="number 1 is missing"):
        open_dataset("owner/name")
    hub(None, "data/train-00001-of-00002.parquet")
    assert "cannot be reached" in open_dataset("owner/name").notes[-1]


def test_offline_with_no_download(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match="could not be fetched from the Hugging Face hub"):
        open_dataset("cifar10")


def test_gated_data(hub, monkeypatch):
    def refuse(*_, **__):
        raise errors.GatedRepoError("401", response=types.SimpleNamespace(headers={}, request=None))

    hub(None, "train.parquet")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(ValueError, match="is gated: accept its terms"):
        open_dataset("owner/name")
