"""The columns of tables that embed their images are found in one way for Parquet, WebDataset and Datasets."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise
from layouts import PETS, labels_of, open_checked, png, write_tar
from layouts import here as here

OTHERS = list("xxxyyy")


def as_dicts(columns):
    return [{"image": noise(3, 4, 4), **row} for row in pa.table(columns).to_pylist()]


def as_parquet(columns, name="data", features=None):
    table = pa.table({"image": [{"bytes": png()}] * 6, **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(table.replace_schema_metadata(metadata), f"d/{name}.parquet")
    return "d"


def as_webdataset(columns):
    write_tar("d/data.tar", [{"png": png(), "json": row} for row in pa.table(columns).to_pylist()])
    return "d"


STORES = [as_dicts, as_parquet, as_webdataset]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", ["cls", "label", "labels", "fine_label", "class", "target", "category_id"])
def test_a_conventional_name_or_a_header_word_is_the_label(store, name):
    data = open_checked(store({"camera": OTHERS, name: PETS}))
    assert labels_of(data) == PETS
    assert data.schema.layout.label_column == name


@pytest.mark.parametrize("store", STORES)
def test_a_conventional_name_decides_between_header_words(store):
    assert labels_of(open_checked(store({"category": OTHERS, "class": PETS}))) == PETS


@pytest.mark.parametrize("store", STORES)
def test_a_column_is_not_the_label_because_it_has_few_values(store):
    source = store({"breed": PETS})
    with pytest.raises(ValueError, match="Cannot infer the label column"):
        open_checked(source)
    assert labels_of(open_checked(source, label_column="breed")) == PETS


def test_class_names_overrule_a_header_word():
    source = as_parquet({"class": OTHERS, "breed": [0, 1] * 3}, features={"breed": {"names": ["cat", "dog"]}})
    assert labels_of(open_checked(source)) == PETS


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("labels", [[[0], [1], [0, 2]] * 2, [[1, 0], [0, 1], [1, 1]] * 2, ["a", "b", "a|b"] * 2])
def test_multi_label_data(store, labels):
    multi_hot = open_checked(store({"label": labels})).splits["train"].labels
    assert multi_hot[:2, :2].tolist() == [[1, 0], [0, 1]]
    assert multi_hot.sum(1).tolist() == [1, 1, 2] * 2


def test_the_groups_and_splits_of_a_dataset_are_used_only_if_named():
    dataset = as_dicts({"label": PETS, "patient_id": [1, 1, 2, 2, 3, 3], "split": ["train"] * 4 + ["test"] * 2})
    data = open_checked(dataset)
    assert data.splits["train"].groups == (None,) * 6
    assert "group_column='patient_id'" in data.notes[0]
    named = open_checked(dataset, group_column="patient_id", split_column="split")
    assert named.splits["test"].groups == ("patient_id=3",) * 2


def test_the_rows_of_a_dataset_may_differ_in_their_keys():
    image = noise(3, 4, 4)
    dataset = [(image, 0), {"img": image, "target": 1}, {"image": image, "label": 2}]
    assert open_checked(dataset).splits["train"].labels.tolist() == [0, 1, 2]


def test_pairs_have_no_columns_to_name():
    with pytest.raises(ValueError, match="has no columns"):
        open_checked([(noise(3, 4, 4), 0)], label_column="label")


def test_shards_without_the_group_column_are_noted():
    as_parquet({"label": PETS, "patient": OTHERS}, "train")
    assert "no group column in d/test.parquet" in open_checked(as_parquet({"label": PETS}, "test")).notes[0]


def test_each_sample_may_have_another_image_format():
    write_tar("d/a.tar", [{"png": png(), "cls": "0"}, {"jpg": png(), "cls": "1"}])
    assert open_checked().schema.layout.path_column == "png,jpg"


def test_of_two_image_columns_one_must_be_named():
    source = as_parquet({"mask": [{"bytes": png(1)}] * 6, "label": PETS})
    with pytest.raises(ValueError, match="Cannot infer the image column"):
        open_checked(source)
    assert open_checked(source, path_column="mask").splits["train"].items[0] == png(1)
