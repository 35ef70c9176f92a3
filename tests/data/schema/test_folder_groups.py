"""Folders name groups, whatever gives the labels."""

import pytest
from helpers import TINY
from layouts import advice, open_checked, put, touch, write
from layouts import here as here

import mixwell as mw
from mixwell.data.schema import folders

QUICK = TINY | {"epochs": 1, "model": "small"}


def num_groups(**layout):
    return len(set(open_checked(**layout).pooled()[0].groups) - {None})


def test_patient_folders_are_groups_under_a_table_and_under_a_pattern():
    names = [
        f"patient{patient:03}/study1/{pet}_{i}.png" for patient in range(4) for pet in ("cat", "dog") for i in "12"
    ]
    touch(*names)
    assert num_groups(label_pattern="^(.+)_") == 4
    write("labels.csv", "path,label", *(f"{name},{name[18:21]}" for name in names))
    assert num_groups() == 4
    assert num_groups(group_column="none") == 0


def test_folders_of_patients_are_offered_labels_from_file_names():
    touch(*(f"patient_{patient}/{kind}_{i}.png" for patient in range(4) for kind in ("benign", "malign") for i in "12"))
    assert next(iter(advice().values())) == ["benign", "malign"]


@pytest.mark.parametrize(
    ("pattern", "level", "expected"),
    [
        ("{outer}/{pet}", 2, 12),
        ("download/{outer}/{pet}", 3, 12),
        ("{outer}/{pet}{outer}", 2, 0),
        ("{outer}/{split}/{pet}", 2, 0),
    ],
    ids=["plain", "in a wrapper", "with classes of their own", "with splits of their own"],
)
def test_many_outer_folders_are_groups(pattern, level, expected):
    for outer in range(100, 112):
        for pet in "cat", "dog":
            touch(*(pattern.format(outer=outer, pet=pet, split=split) + f"/{split}.png" for split in ("train", "test")))
    assert num_groups(class_level=level) == expected


def test_a_few_known_outer_folders_are_left_out_of_a_score():
    put(*(f"old/{100 + outer}/{pet}/{i}.png" for outer in range(10) for pet in ("cat", "dog") for i in "12"))
    put(*(f"new/{outer}/{pet}/1.png" for outer in (100, 101, 102, 200) for pet in ("cat", "dog")))
    mw.train("d/old", class_level=2, out="run", **QUICK)
    scores = mw.evaluate(mw.load("run"), "d/new", corruptions=[])
    assert "from groups that the model has seen" in scores.protocol["split"]
    assert scores.protocol["images"] >= 2


def test_a_run_resumes_although_more_is_inferred_from_the_same_folders(monkeypatch):
    put(
        *(
            f"{site}/{pet}/{split}/{i}.png"
            for site in "ab"
            for pet in "xy"
            for split in ("train", "test")
            for i in "123"
        )
    )
    with monkeypatch.context() as earlier:
        earlier.setattr(folders, "_find_deep_splits", lambda positions, level: positions)
        before = mw.train("d", class_level=2, out="run", **QUICK)
    assert mw.train("d", out="run", progress=False)["runs"] == before["runs"]


def test_class_folders_overrule_the_label_pattern_of_a_run():
    put(*(f"old/{pet}_{i}.png" for pet in ("cat", "dog") for i in range(8)))
    put("new/cat/cat_1.png", "new/dog/cat_2.png", "new/dog/dog_1.png")
    mw.train("d/old", label_pattern="^(.+)_", out="run", **QUICK)
    assert [sum(row) for row in mw.evaluate(mw.load("run"), "d/new", corruptions=[]).confusion] == [1, 2]
