"""Missing labels are recognised and treated alike in every source."""

import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ALONE, ROOT, noise
from layouts import here as here
from layouts import labels_of, open_checked, png, put, write, write_tar
from torchvision.datasets import ImageFolder

from mixwell.config import DataSettings
from mixwell.data.grouping import find_links
from mixwell.data.prepare import split_dataset
from mixwell.data.scan import scan


def rows_with_images(splits):
    rows = [(f"images/{split}{i}.png", label, split) for split in splits for i, label in enumerate(splits[split])]
    put(*(name for name, _, _ in rows))
    return rows


def as_csv(**splits):
    rows = rows_with_images(splits)
    write("x.csv", "path,label,split", *(f"{name},{'' if label is None else label},{s}" for name, label, s in rows))
    return "d/x.csv"


def as_json_lines(**splits):
    records = [dict(zip(("file_name", "label", "split"), row, strict=True)) for row in rows_with_images(splits)]
    write("metadata.jsonl", *map(json.dumps, records))
    return "d"


def as_metadata_parquet(**splits):
    columns = zip(("file_name", "label", "split"), zip(*rows_with_images(splits), strict=True), strict=True)
    pq.write_table(pa.table(dict(columns)), "d/metadata.parquet")
    return "d"


def as_parquet(**splits):
    for split, labels in splits.items():
        pq.write_table(pa.table({"image": [{"bytes": png()}] * len(labels), "label": labels}), f"d/{split}.parquet")
    return "d"


def as_webdataset(**splits):
    for split, labels in splits.items():
        write_tar(f"d/{split}.tar", [{"png": png(), "cls": "" if label is None else str(label)} for label in labels])
    return "d"


def as_webdataset_json(**splits):
    for split, labels in splits.items():
        write_tar(f"d/{split}.tar", [{"png": png(), "json": {"label": label}} for label in labels])
    return "d"


def as_folders(**splits):
    put(*(f"{split}/{label}/{i}.png" for split in splits for i, label in enumerate(splits[split])))
    return "d"


def as_pairs(**splits):
    return {split: [(noise(3, 4, 4), label) for label in labels] for split, labels in splits.items()}


def as_dicts(**splits):
    return {split: [{"image": noise(3, 4, 4), "label": label} for label in splits[split]] for split in splits}


def as_image_folder(**splits):
    as_folders(**splits)
    return {split: ImageFolder(f"d/{split}") for split in splits}


UNTYPED = [as_csv, as_webdataset]
TYPED = [as_json_lines, as_metadata_parquet, as_parquet, as_webdataset_json, as_pairs, as_dicts]
FOLDERS = [as_folders, as_image_folder]
ALL = UNTYPED + TYPED + FOLDERS


@pytest.mark.parametrize("store", ALL)
@pytest.mark.parametrize("marker", ["NA", "nan", "NaN", "<NA>", "Null"])
def test_a_marker_is_refused_unless_it_is_declared_a_class(store, marker):
    labels = ["EU", marker, "SA", marker, "EU"]
    source = store(train=labels)
    with pytest.raises(ValueError, match=rf"(?s)2 labels are missing: \S+.* has no label.*na.classes[ =]\[?'?{marker}"):
        open_checked(source)
    data = open_checked(source, na_classes=[marker])
    assert sorted(labels_of(data)) == sorted(labels)
    assert data.classes == sorted(set(labels))
    assert data.schema.layout.na_classes == [marker]


@pytest.mark.parametrize("store", UNTYPED + TYPED)
@pytest.mark.parametrize(
    "labels", [["a", "b", "N/A"], ["a", "b", ""], ["a", "b", None], [0, 1, None], [0, 1, math.nan], [0, 1, -1]]
)
def test_other_missing_values_are_refused(store, labels):
    with pytest.raises(ValueError, match=r"1 label is missing: \S+.* has no label"):
        open_checked(store(train=labels))


@pytest.mark.parametrize("store", ALL)
def test_declaring_one_marker_leaves_the_others_missing(store):
    with pytest.raises(ValueError, match=r"(?s)1 label is missing.*(--na-classes NA,nan|\['NA', 'nan'\])"):
        open_checked(store(train=["EU", "EU", "NA", "nan"]), na_classes=["NA"])


@pytest.mark.parametrize("store", ALL)
@pytest.mark.parametrize("name", ["none", "None"])
def test_none_is_a_class(store, name):
    assert open_checked(store(train=[name, "some"])).classes == [name, "some"]


@pytest.mark.parametrize("store", ALL)
def test_a_split_without_labels_is_left_out_with_a_note(store):
    data = open_checked(store(train=["a", "b"], test=["NA", "NA"]))
    assert list(data.splits) == ["train"]
    assert data.classes == ["a", "b"]
    assert any("no label" in note for note in data.notes)


@pytest.mark.parametrize("store", UNTYPED + TYPED)
def test_a_split_of_minus_ones_is_left_out(store):
    assert list(open_checked(store(train=[0, 1], test=[-1, -1])).splits) == ["train"]


@pytest.mark.parametrize("store", TYPED)
def test_minus_one_is_missing_in_any_integer_column(store):
    source = store(train=[-1, 1, 1])
    with pytest.raises(ValueError, match=r"--na-classes=-1|na_classes=\['-1'\]"):
        open_checked(source)
    assert open_checked(source, na_classes=["-1"]).classes == ["-1", "1"]


@pytest.mark.parametrize("store", UNTYPED)
@pytest.mark.parametrize("labels", [["-1", "1"], ["-1", "-2", "0"]])
def test_minus_one_is_a_class_in_untyped_signs_and_scales(store, labels):
    assert open_checked(store(train=labels)).classes == labels


@pytest.mark.parametrize("store", [as_parquet, as_metadata_parquet, *FOLDERS])
def test_minus_one_is_a_class_in_text(store):
    assert open_checked(store(train=["-1", "0", "1"])).classes == ["-1", "0", "1"]


def test_a_table_with_a_missing_label_is_not_silently_replaced_by_folders():
    names = [f"part{i // 3}/{i}.png" for i in range(6)]
    put(*names)
    write("labels.txt", *(f"{name} {label}" for name, label in zip(names, ["cat", "dog", "NA"] * 2, strict=True)))
    with pytest.raises(ValueError, match="line 3 has no label"):
        open_checked()


def test_a_marker_folder_beside_a_tables_classes_is_missing_too():
    put("cat/0.png", "dog/1.png", "nan/2.png")
    write("labels.csv", "path,label", "cat/0.png,cat", "dog/1.png,dog")
    with pytest.raises(ValueError, match=r"nan/2\.png has no label"):
        open_checked()


def test_a_stored_run_on_the_class_na_keeps_its_fingerprints():
    folder = Path(ROOT, "tests/stored/format-3")
    stored = json.loads((folder / "regions/settings.json").read_text("utf-8"))["data"]
    data = open_checked(folder / "regions.csv", images=str(folder.with_name("format-1")), na_classes=["NA"])
    scanned = scan(data, ALONE)
    summary = split_dataset(scanned, find_links(scanned.data.pooled()[0]), DataSettings()).summary
    assert summary.fingerprint == stored["fingerprint"]
    assert summary.source_fingerprint == stored["source_fingerprint"]
