"""The Hugging Face hub, with a folder that stands in for it."""

import types

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import errors
from layouts import open_checked, png


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Return `put(revision, *names)`, which adds files whose label is the first part of their path."""

    def listed(repo, repo_type, revision):
        root = tmp_path / str(revision)
        return [file.relative_to(root).as_posix() for file in root.rglob("*.*")]

    def put(revision, *names):
        for name in names:
            path = tmp_path / str(revision) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table({"image": [{"bytes": png(0, 0)}], "label": [name.partition("/")[0]]}), path)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listed)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, revision, **__: tmp_path / str(revision))
    return put


def test_configurations(hub):
    hub(None, "big/train-00000-of-00001.parquet", "tiny/train-00000-of-00001.parquet")
    assert open_checked("owner/name:tiny").classes == ["tiny"]
    for name in "owner/name", "owner/name:huge":
        with pytest.raises(ValueError, match="name one of owner/name:big, owner/name:tiny"):
            open_checked(name)


def test_the_converted_branch(hub):
    hub(None, "loader.py")
    hub("refs/convert/parquet", "default/train/0000.parquet")
    assert open_checked("cifar10").classes == ["default"]
    hub("refs/convert/parquet", "default/partial-test/0000.parquet")
    with pytest.raises(ValueError, match="only a part"):
        open_checked("cifar10")


def test_offline_a_download_is_used_if_it_is_whole(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: 1 / 0)
    hub(None, "data/train-00000-of-00002.parquet")
    with pytest.raises(ValueError, match="number 1 is missing"):
        open_checked("owner/name")
    hub(None, "data/train-00001-of-00002.parquet")
    assert "cannot be reached" in open_checked("owner/name").notes[-1]


def test_offline_with_no_download(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match="could not be fetched from the Hugging Face hub"):
        open_checked("cifar10")


def test_gated_data(hub, monkeypatch):
    def refuse(*_, **__):
        raise errors.GatedRepoError("401", response=types.SimpleNamespace(headers={}, request=None))

    hub(None, "train.parquet")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(ValueError, match="is gated: accept its terms"):
        open_checked("owner/name")
