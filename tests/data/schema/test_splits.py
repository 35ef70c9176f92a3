"""Splits that columns and file names give."""

import pytest
from layouts import PETS, labelled, open_checked, put, read, rows, write, write_columns
from layouts import here as here


@pytest.mark.parametrize(
    ("heading", "cells", "splits"),
    [
        ("is_valid", "False False False False True True", "train train train train val val"),
        ("is_train", "1 1 1 1 0 0", "train train train train test test"),
        ("Usage", "Training Training PublicTest PublicTest PrivateTest PrivateTest", "train train val val test test"),
        ("partition", "0 0 0 0 1 2", "train train train train val test"),
        ("fold", "2 2 1 1 0 0", "train train val val test test"),
        ("whatever", "TRAIN train train train Test test", "train train train train test test"),
    ],
)
def test_a_column_of_splits(heading, cells, splits):
    put(*rows("{i}.png"))
    write(
        "x.csv",
        f"name,label,{heading}",
        *(f"{row},{cell}" for row, cell in zip(rows("{i}.png,{pet}"), cells.split(), strict=True)),
    )
    assert (
        read() == read("d/x.csv") == {f"{i}.png": pair for i, pair in enumerate(zip(PETS, splits.split(), strict=True))}
    )
    assert {split for _, split in read(split_column="none").values()} == {"train"}


@pytest.mark.parametrize(
    ("heading", "cells", "wanted"),
    [
        ("split", "001222", "train train val test test test"),
        ("stage", ["train"] * 4 + ["holdout"] * 2, "train train train train test test"),
        ("kfold", [0, 1, 2, 3, -1, -1], "test val train train train train"),
        ("valid", "111110", "train " * 6),
    ],
)
def test_columns_of_splits(heading, cells, wanted):
    write_columns(f"label,{heading}", PETS, cells)
    assert [split for _, (_, split) in sorted(read().items())] == wanted.split()


@pytest.mark.parametrize(("first", "second", "split"), [("trainval", "test", "test"), ("train", "dev", "val")])
def test_a_held_out_file_stays_held_out_whatever_its_folds(first, second, split):
    put(*rows("images/a{i}.png"), *rows("images/b{i}.png"))
    write(f"{first}.csv", "image,label,fold", *rows("a{i}.png,{pet},{i}"))
    write(f"{second}.csv", "image,label,fold", *rows("b{i}.png,{pet},{i}"))
    assert read() == labelled("images/a{i}.png") | labelled("images/b{i}.png", split)


def test_a_column_of_splits_under_any_heading(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "x.csv").write_text("path,label,partition\na.png,a,Train\nb.png,a,test\n")
    assert list(open_checked(tmp_path / "x.csv").splits) == ["train", "test"]
