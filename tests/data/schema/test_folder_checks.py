"""Folders that are not classes are refused with commands that work, and ordinary folders are not."""

import shutil

import pytest
from layouts import advice, first_advice, open_checked, refusal, touch, write
from layouts import here as here

PLANTS = ["fern", "moss"]


def grow(*patterns, count=6, classes=PLANTS):
    touch(*(pattern.format(c=name, i=i) for pattern in patterns for name in classes for i in range(count)))


@pytest.mark.parametrize(
    "parents",
    [
        ["set/amazon", "set/webcam"],
        ["a/b/amazon", "a/b/webcam"],
        ["office/amazon", "office/webcam", "home/art", "home/photo"],
        ["v1/amazon", "v1/webcam", "v2/amazon", "v2/webcam"],
        ["amazon/images", "webcam/images"],
        ["set/amazon/images", "set/webcam/images"],
    ],
)
def test_classes_below_sets_and_domains(parents):
    grow(*(parent + "/{c}/{i}.png" for parent in parents))
    assert first_advice() == PLANTS
    assert f"gives {12 * len(parents)} images in 2 classes: 'fern'" in refusal()


@pytest.mark.parametrize(
    "pattern", ["set/{s}/{d}/C", "set/{d}/{s}/C", "set/{d}/C/{s}", "{s}/{d}/C", "{d}/C/{s}", "{d}_set/{d}/{s}/C"]
)
def test_the_suggested_level_keeps_the_splits(pattern):
    folders = [pattern.format(s=split, d=domain) for split in ("train", "test") for domain in ("amazon", "webcam")]
    grow(*(folder.replace("C", "{c}") + "/{i}.png" for folder in folders))
    assert first_advice() == PLANTS
    assert "48 images (24 train, 24 test) in 2 classes: 'fern'" in refusal()


@pytest.mark.parametrize("copy", ["cell_images", "cells/cells", "a, b"])
@pytest.mark.parametrize("classes", [PLANTS, ["0", "1"]])
def test_a_nested_copy_is_named(copy, classes):
    grow("{c}/{i}.png", classes=classes)
    for name in classes:
        shutil.copytree(f"d/{name}", f"d/{copy}/{name}")
    assert refusal().startswith(f"d/{copy} holds {classes[0]!r} and {classes[1]!r} again")
    assert first_advice() == classes


@pytest.mark.parametrize("copy", ["fern - Copy", "backup_of_one/fern", "favourites", "moss/fern"])
def test_a_copy_of_one_class(copy):
    grow("{c}/{i}.png")
    shutil.copytree("d/fern", f"d/{copy}")
    assert first_advice() == PLANTS


@pytest.mark.parametrize("folder", ["resized", "fern/cell_images", "moss"])
@pytest.mark.parametrize("split", ["", "train/"])
def test_the_classes_again_with_other_bytes(folder, split):
    grow(split + "{c}/{i}.png", split + folder + "/{c}/{i}.jpg")
    assert "gives 12 images in 2 classes: 'fern' and 'moss'" in refusal().splitlines()[3]
    assert first_advice() == PLANTS


@pytest.mark.parametrize(
    "name",
    ["{c}_{i}.jpg", "{c}.{i}.jpg", "{c}{i}.jpg", "{c} ({i}).jpg", "{c}-{i}-left.jpg", "{c}_a{i}f{i}.jpg"],
)
def test_a_repository_with_the_class_in_each_file_name(name):
    grow("IMAGES/" + name, count=30)
    grow("Validation_Images/" + name, count=3)
    touch("Workflow_Images/workflow1.png", "Workflow_Images/workflow2.png")
    found = advice()
    assert "--label-pattern" in next(iter(found))
    assert PLANTS in found.values()
    assert "66 images (60 train, 6 val) in 2 classes: 'fern' and 'moss'" in refusal()


@pytest.mark.parametrize(
    ("folder", "others"),
    [
        ("", []),
        ("images/", []),
        ("leaves/", []),
        ("Leaves/", [f"Overview/{k}.png" for k in range(5)]),
        ("images/", ["images/logo.png"]),
        ("", ["a/x.png", "b/y.png"]),
    ],
)
def test_other_places_for_files_named_by_class(folder, others):
    grow(folder + "{c}_{i}.jpg", classes=["sea_fern", "moss"], count=12)
    touch(*others)
    assert first_advice() == ["moss", "sea_fern"]


def test_a_competition_with_the_class_in_each_file_name():
    grow("train/{c}.{i}.jpg")
    touch(*(f"test1/{i}.jpg" for i in range(20)))
    assert first_advice() == PLANTS


def test_a_label_pattern():
    grow("{i}_{c}.jpg")
    assert open_checked(label_pattern="_(.+)").classes == PLANTS
    assert "one group" in refusal(label_pattern="_.+")
    assert "regular expression" in refusal(label_pattern="(")
    grow("../night/{c}/img_{i}.jpg")
    assert "finds only 'img'" in refusal("night", label_pattern="(.+)_")
    touch("logo.png")
    assert "logo.png, whose name does not match" in refusal(label_pattern="_(.+)")
    touch("7_nan.jpg")
    assert "1 label is missing" in refusal(label_pattern="([a-z]+)$")


@pytest.mark.parametrize("folder", ["doc", "docs/images", "src", "fig", "results", "Figures", "test_images", "my_app"])
@pytest.mark.parametrize("data", ["", "dataset/", "Plants/"])
def test_the_folders_of_a_repository_are_not_classes(folder, data):
    grow(data + "{c}/{i}.png", count=12)
    touch(f"{folder}/a.png", f"{folder}/b.png")
    write("my_app/main.py", "")
    assert first_advice() == PLANTS


def test_a_repository_without_data():
    grow("{c}/{i}.png", classes=["doc", "fig", "tools"])
    write("tools/main.py", "")
    assert "do not look like classes" in refusal()


def test_domains_whose_classes_lie_at_different_depths():
    grow("amazon/images/{c}/{i}.png", "webcam/{c}/{i}.png")
    assert advice() == {"d/amazon": PLANTS, "d/webcam": PLANTS, "d --class-level 1": ["amazon", "webcam"]}


def test_data_for_detection_gets_no_command():
    for group in "group01", "group02":
        touch(*(f"PCBData/{group}/boards/{group[-1]}{i}_test.jpg" for i in range(9)))
        touch(*(f"PCBData/{group}/boxes/{group[-1]}{i}.txt" for i in range(9)))
    touch("fig/a.png", "tools/b.png")
    for source in "d", "d/PCBData":
        assert "object detection" in refusal(source)
        assert advice(source) == {}


def test_broad_classes_whose_files_are_named_after_finer_ones():
    grow("Fruit/{c}/{c}_{i}.jpg", classes=["Apple", "Kiwi"])
    grow("Greens/{c}/{c}_{i}.jpg", classes=["Kale", "Leek"])
    assert list(advice().values()) == [["Apple", "Kale", "Kiwi", "Leek"], ["Fruit", "Greens"]]


@pytest.mark.parametrize(
    "sizes",
    [
        {"apple": 9, "fig": 6, "pear": 9},
        {"doc": 6, "receipt": 6},
        {"tools": 40, "toys": 6},
        {"common": 60, "rare": 2},
        {"cat_images": 6, "dog_images": 6},
        {"cat": 6, "dog": 6, "unknown": 6},
        {"person_1": 6, "person_2": 6},
        {"bus": 20, "train": 3},
        {"0/1": 4, "0/2": 4, "1/3": 4, "2/4": 4},
        {"cat/indoor": 4, "cat/garden": 4, "dog/park": 4, "dog/beach": 4},
        {"cat/2020/01": 3, "cat/2020/02": 3, "dog/2021/01": 3, "dog/2021/02": 3},
        {"orange": 6, "pepper/orange": 3, "pepper/red": 3},
    ],
)
@pytest.mark.parametrize("name", ["{i}.png", "IMG_{i}.png"])
def test_ordinary_classes_are_read(sizes, name):
    for folder, count in sizes.items():
        grow("{c}/" + name, classes=[folder], count=count)
    write("train.py", "")
    assert open_checked().classes == sorted({folder.split("/")[0] for folder in sizes})


def test_a_large_class_whose_files_are_named_after_patients():
    grow("normal/{c}_{i}.png", classes=["p01", "p02", "p03"])
    grow("rare/{c}_{i}.png", classes=["p04"], count=3)
    assert open_checked().classes == ["normal", "rare"]


def test_excluded_folders_are_left_out_of_tables_too():
    grow("{c}/{i}.png", classes=[*PLANTS, "reed"], count=2)
    write("labels.csv", "path,label", *(f"{c}/{i}.png,{c}" for c in [*PLANTS, "reed"] for i in range(2)))
    assert open_checked(exclude="reed").classes == PLANTS
    assert "no folder or file 'rede'" in refusal(exclude="rede")


def test_two_folders_for_one_split():
    grow("train/{c}/{i}.png", "val/{c}/{i}.png", "valid/{c}/{i}.png")
    assert list(advice()) == ["d --exclude valid", "d --exclude val"]
