"""The three ways to write multi-label data in a table, and what their cells mean."""

import json

import numpy as np
import pytest
import torch
from helpers import noise
from layouts import advice, open_checked, put, refusal, rows, tags_of, touch, write, write_columns
from layouts import here as here

EXPECTED = [{"a"}, {"b"}, {"a", "b"}, set(), {"a"}, {"b"}]


@pytest.mark.parametrize("absent", [0, -1, "", "0.0", "False", "no"])
def test_columns_of_flags(absent):
    write_columns("b,a", *([1 if name in tags else absent for tags in EXPECTED] for name in "ba"))
    data = open_checked()
    assert tags_of(data) == EXPECTED
    assert data.classes == ["b", "a"]
    assert len(data.notes) == (absent in (-1, ""))


def test_beside_zeros_minus_one_and_an_empty_cell_are_unknown():
    write_columns("a,b", [1, 0, 1, -1, 1, 0], [0, 1, 1, 0, "", "NaN"])
    data = open_checked()
    assert tags_of(data) == [{"a"}, {"b"}, {"a", "b"}, {"a?"}, {"a", "b?"}, {"b?"}]
    assert "marked by -1 or an empty cell in 3 cells" in data.notes[0]


def test_a_stray_flag_names_its_line():
    write_columns("a,b", [1, 0, 1, 1, 1, 2], [0, 1, 1, 0, 0, 1])
    assert "line 7: 'a' must be 0 or 1" in refusal()


def test_an_empty_cell_of_tags_is_no_label_but_an_empty_split_is_unlabelled():
    write_columns("tags,split", ["a", "b", "a;b", "", "", ""], ["train"] * 4 + ["test"] * 2)
    data = open_checked()
    assert tags_of(data) == EXPECTED[:4]
    assert list(data.splits) == ["train"]


def test_a_missing_value_is_no_tag():
    write_columns("tags", ["a", "b", "a;b", "nan", "a", "b"])
    assert "line 5 has no label" in refusal()


def test_one_tag_or_none_is_a_question():
    write_columns("tags", ["a", "b", "", "a", "b", ""])
    assert advice() == {"d --multi-label": ["a", "b"]}


def test_a_row_for_each_image_and_tag():
    put(*rows("{i}.png"))
    write("x.csv", "path,tag", *(f"{i}.png,{tag}" for i, tags in enumerate(EXPECTED) for tag in sorted(tags) or [""]))
    assert tags_of(open_checked(multi_label=True)) == EXPECTED


def test_rows_that_may_not_be_labels_are_refused():
    put(*rows("{i}.png"))
    write("x.csv", "path,label,present", *(f"{i}.png,{tag},{i % 2}" for i in range(6) for tag in "ab"))
    assert "'present' seems to say which" in refusal()
    write("x.csv", "path,label,annotator", *(f"{i}.png,{tag},{tag}x" for i in range(6) for tag in "ab"))
    assert advice() == {"d --multi-label": ["a", "b"]}


def test_flags_never_silently_overrule_another_column_or_the_folders():
    write_columns("species,outdoor,cropped", "xyxyxy", [1, 1, 0, 1, 0, 1], [1, 0, 1, 1, 0, 0])
    assert sorted(advice().values()) == [["outdoor", "cropped"], ["x", "y"]]
    touch(*rows("{pet}/p{i}.png"))
    write(
        "labels.csv", "image,outdoor,cropped", *(f"{name},1,{i % 2}" for i, name in enumerate(rows("{pet}/p{i}.png")))
    )
    assert "or in the folder names" in refusal()


def test_lists_in_json_lines():
    put(*rows("{i}.png"))
    write(
        "metadata.jsonl", *(json.dumps({"file_name": f"{i}.png", "labels": sorted(t)}) for i, t in enumerate(EXPECTED))
    )
    assert tags_of(open_checked()) == EXPECTED


@pytest.mark.parametrize("convert", [torch.tensor, np.array, list])
def test_a_dataset_of_vectors_keeps_its_length_and_its_unknown_labels(convert):
    vectors = [[1.0, 1.0, 0.0], [0.0, float("nan"), 0.0], [0.0, 1.0, 0.0]]
    data = open_checked([(noise(3, 4, 4, seed=i), convert(vector)) for i, vector in enumerate(vectors)])
    np.testing.assert_array_equal(data.splits["train"].labels, vectors)


@pytest.mark.parametrize("cell", ['"[{}, {}]"', "{} {}", "{}|{}", "[{}. {}.]"])
def test_vectors_that_are_written_as_text(cell):
    write_columns("labels", [cell.format(int("a" in tags), int("b" in tags)) for tags in EXPECTED])
    assert tags_of(open_checked()) == [{"0"}, {"1"}, {"0", "1"}, set(), {"0"}, {"1"}]
