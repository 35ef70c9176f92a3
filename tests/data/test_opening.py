"""Folders, CSV, Parquet, the hub and Datasets."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import noise, tinted, to_pil, write_classes
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from mixwell.data.decode import as_image
from mixwell.data.open import open_dataset
from mixwell.data.sources import parquet


def labels_of(data, split="train"):
    return [data.classes[k] for k in data.splits[split].labels]


def test_labels_come_from_the_training_classes(tmp_path):
    write_classes(tmp_path / "Train", "abc", 1)
    write_classes(tmp_path / "VALID", "bc", 1)
    assert open_dataset(tmp_path).splits["val"].labels.tolist() == [1, 2]
    write_classes(tmp_path / "test", "d", 1)
    with pytest.raises(ValueError, match="train split has no class 'd'"):
        open_dataset(tmp_path)


def test_litter_is_neither_class_nor_sample(tmp_path):
    write_classes(tmp_path, ["c1", "c2", "c10", "train"], 1, suffix=".JPG")
    content = (tmp_path / "c1/0.JPG").read_bytes()
    litter = [
        ".ipynb_checkpoints/x.jpg",
        "__MACOSX/c1/x.jpg",
        "c1/._0.jpg",
        "c1/.DS_Store",
        "c2/Thumbs.db",
        "c2/a/__MACOSX/x.jpg",
    ]
    for name in [*litter, "c1/deep/er/x.jfif", "c2/no-suffix", "c2/phone.heic"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "c1/notes.txt").write_text("hello")
    (tmp_path / "c1/loop").symlink_to(tmp_path / "c1")
    assert labels_of(open_dataset(tmp_path)) == ["c1", "c1", "c10", "c2", "c2", "c2", "train"]


def test_unclear_folders_are_refused(tmp_path):
    write_classes(tmp_path / "train", "ab", 1)
    write_classes(tmp_path, ["extra"], 1)
    with pytest.raises(ValueError, match="beside 'extra'"):
        open_dataset(tmp_path)
    with pytest.raises(ValueError, match="in no class folder"):
        open_dataset(tmp_path / "extra")
    with pytest.raises(ValueError, match="no file or folder"):
        open_dataset(tmp_path / "missing")


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/0.png,chat é\nb/0.png,NA\n",
        "\ufeffFile Name;Class\r\na\\0.png;chat é\r\n;\r\nb\\0.png;NA",
        'My photos\n\nid\tlabel\timage\t\n1\t"chat é"\ta/0.png\t\n2\t NA \tb/0.png\t\n',
        'sep=,\npath, label\ra/0.png, "chat e\u0301"\rb/0.png, NA\r',
        "a/0.png,chat é\nb/0.png,NA\n",
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (write_classes(tmp_path, "ab", 1) / "x.csv").write_bytes(text.encode())
    data = open_dataset(tmp_path / "x.csv")
    assert labels_of(data) == ["chat é", "NA"] and list(data.splits["train"].items) == [
        str(tmp_path / c / "0.png") for c in "ab"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.png,\n", "line 2 has no label"),
        (b"path,label\na.png,cat\nb.png,Cat\n", "line 3: is 'Cat' the same class as 'cat'"),
        (b"path,label\na.png,1\nb.png,1.0\n", "the same class"),
        (b"path,label\na.png,cat,black\n", "more cells"),
        (b"path,label,split\na.png,cat,extra\n", "got 'extra'"),
        (b"path,label,partition\na.png,cat,train\nb.png,cat,extra\nc.png,cat,test\n", "line 3: .* got 'extra'"),
        (b"path,class,category\na.png,cat,pet\n", "could be the label"),
        (b"path,label\na.png,caf\xe9\n", "CSV UTF-8"),
        (b"path,label\na.png,cat\nb.png,cat.\n", "the same class"),
        (b"path,label,is_valid\n" + b"a.png,cat,0\n" * 5 + b"b.png,cat,\n", "line 7: 'is_valid' must be 0 or 1"),
        (b"x,y\n1,2\n", "needs a header"),
    ],
)
def test_ambiguous_csv_is_refused(tmp_path, content, message):
    (tmp_path / "x.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        open_dataset(tmp_path / "x.csv")


def write_parquet(path, labels, names=("zebra", "ant")):
    def encoded(index):
        to_pil(tinted(0, index)).save(out := io.BytesIO(), "PNG")
        return {"bytes": out.getvalue(), "path": None}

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
    data = open_dataset(tmp_path)
    assert data.classes == ["zebra", "ant"] and labels_of(data) == ["ant", "zebra", "zebra", "ant"]
    assert labels_of(data, "val") == ["ant"] and "test" not in data.splits and "no labels" in data.notes[0]
    assert torch.equal(data.splits["train"].read(2, as_image), tinted(0, 2))


def test_bad_parquet(tmp_path):
    write_parquet(tmp_path / "a/train.parquet", [0, 2])
    with pytest.raises(ValueError, match="row 1 has the label 2"):
        open_dataset(tmp_path)
    write_parquet(tmp_path / "b/train.parquet", [0, 1])
    with pytest.raises(ValueError, match="several versions"):
        open_dataset(tmp_path)


def write_bare_parquet(folder, **labels):
    for split, values in labels.items():
        write_parquet(file := folder / f"{split}.parquet", values)
        pq.write_table(pq.read_table(file).replace_schema_metadata(), file)
    return folder


def test_parquet_without_class_names_reads_every_split_alike(tmp_path):
    data = open_dataset(write_bare_parquet(tmp_path / "ids", train=[10, 2, 123456], test=[2, 10]))
    assert labels_of(data) == ["10", "2", "123456"] and labels_of(data, "test") == ["2", "10"]
    with pytest.raises(ValueError, match="row 1 has the label -1"):
        open_dataset(write_bare_parquet(tmp_path / "gap", train=[0, -1, 1], test=[0, 1]))
    with pytest.raises(ValueError, match="has no class 'ant'"):
        open_dataset(write_bare_parquet(tmp_path / "mixed", train=[0, 1], test=["ant", "bee"]))


def test_datasets(tmp_path):
    dataset = ImageFolder(write_classes(tmp_path, "ab", 2))
    assert labels_of(open_dataset({"train": dataset, "validation": Subset(dataset, [3])}), "val") == ["b"]
    assert open_dataset([{"image": noise(3, 4, 4), "label": torch.tensor(2)}]).splits["train"].labels.tolist() == [2]
    with pytest.raises(TypeError, match="class indices"):
        open_dataset([(noise(3, 4, 4), 0.5)])


def test_splits_never_become_classes(tmp_path):
    with pytest.raises(ValueError, match="in no class folder"):
        open_dataset(write_classes(tmp_path / "flat", ["train", "val", "test"], 1))
    for split in "training_set", "test_set":
        write_classes(tmp_path / "named" / split, "ab", 1)
    assert list(open_dataset(tmp_path / "named").splits) == ["train", "test"]


def test_a_column_of_splits_under_any_heading(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "x.csv").write_text("path,label,partition\na.png,a,Train\nb.png,a,test\n")
    assert list(open_dataset(tmp_path / "x.csv").splits) == ["train", "test"]


def test_parquet_with_odd_company(tmp_path):
    write_parquet(tmp_path / "data/train_0.parquet", [0, 2], names=["crane", "dog", "crane"])
    write_parquet(tmp_path / "data/train_noisy-00000-of-00001.parquet", [0])
    write_classes(tmp_path, ["assets"], 1)
    data = open_dataset(tmp_path)
    assert labels_of(data) == ["crane (0)", "crane (2)"] and "train_noisy" in data.notes[0]
    pq.write_table(
        pq.read_table(tmp_path / "data/train_0.parquet").replace_schema_metadata(), tmp_path / "bare.parquet"
    )
    assert open_dataset(tmp_path / "bare.parquet").splits["train"].labels.tolist() == [0, 2]
