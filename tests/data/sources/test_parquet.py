"""Parquet files that embed their images."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import tinted, write_classes
from layouts import PETS, labels_of, open_checked, png, put
from layouts import here as here

from mixwell.data.decode import as_image
from mixwell.data.sources import parquet


def write_parquet(path, labels, names=("zebra", "ant")):
    def encoded(index):
        return {"bytes": png(0, index), "path": None}

    features = {key: {"names": list(names)} for key in ("coarse_label", "fine_label")}
    table = pa.table(
        {"img": [encoded(i) for i in range(len(labels))], "coarse_label": [0] * len(labels), "fine_label": labels}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        path,
        row_group_size=2,
    )


@pytest.mark.parametrize("limit", [1 << 30, 0])
def test_parquet_in_memory_and_unpacked(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(parquet, "IN_MEMORY_BYTES", limit)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", [1, 0, 0])
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", [1])
    write_parquet(tmp_path / "data/validation/0000.parquet", [0], names=["ant"])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", [-1, -1])
    data = open_checked(tmp_path)
    assert data.classes == ["zebra", "ant"]
    assert labels_of(data) == ["ant", "zebra", "zebra", "ant"]
    assert labels_of(data, "val") == ["ant"]
    assert "test" not in data.splits
    assert "no labels" in data.notes[0]
    assert torch.equal(data.splits["train"].read(2, as_image), tinted(0, 2))


def test_bad_parquet(tmp_path):
    write_parquet(tmp_path / "a/train.parquet", [0, 2])
    with pytest.raises(ValueError, match="row 1 has the label 2"):
        open_checked(tmp_path)
    write_parquet(tmp_path / "b/train.parquet", [0, 1])
    with pytest.raises(ValueError, match="several versions"):
        open_checked(tmp_path)


def write_bare_parquet(folder, **labels):
    for split, values in labels.items():
        file = folder / f"{split}.parquet"
        write_parquet(file, values)
        pq.write_table(pq.read_table(file).replace_schema_metadata(), file)
    return folder


def test_parquet_without_class_names_reads_every_split_alike(tmp_path):
    data = open_checked(write_bare_parquet(tmp_path / "ids", train=[10, 2, 123456], test=[2, 10]))
    assert labels_of(data) == ["10", "2", "123456"]
    assert labels_of(data, "test") == ["2", "10"]
    with pytest.raises(ValueError, match="row 1 has no label, since '-1'"):
        open_checked(write_bare_parquet(tmp_path / "gap", train=[0, -1, 1], test=[0, 1]))
    with pytest.raises(ValueError, match="has no class 'ant'"):
        open_checked(write_bare_parquet(tmp_path / "mixed", train=[0, 1], test=["ant", "bee"]))


def test_parquet_with_odd_company(tmp_path):
    write_parquet(tmp_path / "data/train_0.parquet", [0, 2], names=["crane", "dog", "crane"])
    write_parquet(tmp_path / "data/train_noisy-00000-of-00001.parquet", [0])
    write_classes(tmp_path, ["assets"], 1)
    data = open_checked(tmp_path)
    assert labels_of(data) == ["crane (0)", "crane (2)"]
    assert "train_noisy" in data.notes[0]
    pq.write_table(
        pq.read_table(tmp_path / "data/train_0.parquet").replace_schema_metadata(), tmp_path / "bare.parquet"
    )
    assert open_checked(tmp_path / "bare.parquet").splits["train"].labels.tolist() == [0, 2]


def test_parquet_has_columns_like_any_table():
    put("x.png")
    images = [{"bytes": Path("d/x.png").read_bytes(), "path": None}] * 6
    columns = {"image": images, "dx": PETS, "lesion_id": [1, 1, 2, 2, 3, 3], "is_valid": [False] * 4 + [True] * 2}
    pq.write_table(pa.table(columns), "x.parquet")
    data = open_checked("x.parquet", label_column="dx")
    assert data.classes == ["cat", "dog"]
    assert data.splits["val"].groups == ("lesion_id=3",) * 2
