"""The schema's layout names everything that was inferred. `open_checked` tests that it reads the same samples."""

import shlex
from pathlib import Path

import pytest
from layouts import PETS, labelled, open_checked, put, read, rows, write, write_columns
from layouts import here as here

from mixwell.config import DataSettings, LayoutSettings
from mixwell.data.open import open_dataset


def flags(source="d", **layout):
    return shlex.join(open_checked(source, **layout).schema.layout.to_flags())


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{pet}/{i}.png", "--table none --group-column none --class-level 1"),
        ("{pet}/patient_{i}/0.png", "--table none --class-level 1"),
        ("archive/{pet}/{i}.png", "--table none --group-column none --class-level 2"),
        ("archive/train/{pet}/{i}.png", "--table none --images archive --group-column none --class-level 1"),
    ],
)
def test_folders(pattern, expected):
    put(*rows(pattern))
    assert flags() == expected


def test_a_table():
    write_columns("breed,is_valid,patient_id,lesion_id", PETS, "000011", "112233", "123456")
    columns = "--path-column image --label-column breed --split-column is_valid --group-column patient_id,lesion_id"
    assert flags("d/labels.csv") == columns
    assert flags() == f"--table labels.csv {columns}"


def test_paths_are_relative_to_the_data():
    write_columns("label", PETS)
    root = Path("d").absolute()
    assert flags(root).startswith("--table labels.csv --path")
    assert flags(root, table=str(root / "labels.csv"), images=str(root / "images")).startswith(
        "--table labels.csv --images images --path"
    )


def test_one_hot_columns_with_a_comma_in_a_name():
    write_columns('"cat, tabby",dog', [1, 0] * 3, [0, 1] * 3)
    assert open_checked().schema.layout.label_column == '"cat, tabby",dog'


def test_several_tables_with_different_headers():
    put(*rows("images/a{i}.png"), *rows("images/b{i}.png"))
    write("train.csv", "image,label,fold", *rows("a{i}.png,{pet},{i}"))
    write("test.csv", "file,class", *rows("b{i}.png,{pet}"))
    assert flags() == (
        "--table test.csv,train.csv --path-column file,image --label-column class,label --split-column none "
        "--group-column none"
    )


def test_a_table_stays_unnamed_if_folders_label_further_images():
    put(*rows("{pet}/{i}.png"))
    write("labels.csv", "path,label", *rows("{pet}/{i}.png,{pet}")[:4])
    write("preds.csv", "path,label,patient", *rows("{pet}/{i}.png,{pet},{i}"))
    assert read() == labelled("{pet}/{i}.png")
    assert open_checked().schema.layout.table is None


def test_columns_stay_unnamed_if_no_name_selects_them():
    write_columns("label,patient,patient", PETS, "112233", "123456")
    assert open_checked().schema.layout == LayoutSettings()


@pytest.mark.parametrize("source", ["d", "d/labels.csv"])
def test_a_misspelt_name_in_a_list_is_refused(source):
    write_columns("cat,dog", [1, 0] * 3, [0, 1] * 3)
    with pytest.raises(ValueError, match="no column 'dgo'"):
        open_checked(source, label_column="cat,dgo")


def test_only_layout_settings_are_recorded():
    put(*rows("{pet}/{i}.png"))
    assert type(open_dataset("d", DataSettings(split_seed=3)).schema.layout) is LayoutSettings
