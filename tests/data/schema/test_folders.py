"""Classes and splits that folder names give."""

import pytest
from helpers import write_classes
from layouts import first_advice, labelled, open_checked, put, read, rows, write
from layouts import here as here


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("TrainingSet/{pet}", "TestSet/{pet}"),
        ("seg_train/seg_train/{pet}", "seg_test/seg_test/{pet}"),
        ("repository/data/train/{pet}", "repository/data/test/{pet}"),
        ("{pet}/train", "{pet}/test"),
    ],
)
def test_splits_under_other_names(train, test):
    wanted = labelled(train + "/{i}.png") | labelled(test + "/{i}.png", "test")
    put(*wanted)
    assert read() == wanted


def test_a_repository_with_one_data_folder():
    wanted = labelled("dataset/{pet}/{i}.png")
    put(*wanted, "banner.png")
    write("README.txt", "See banner.png for more")
    assert read() == wanted
    put("docs/figure.png")
    assert first_advice("d") == ["cat", "dog"]


def test_folders_that_hold_the_same_names_are_not_taken_for_classes():
    wanted = labelled("day/{pet}/{i}.png") | labelled("night/{pet}/{i}.png")
    put(*wanted)
    assert first_advice("d") == ["cat", "dog"]
    assert read(class_level=2) == wanted
    assert {label for label, _ in read(class_level=1).values()} == {"day", "night"}


def test_an_unlabelled_test_folder_is_left_out():
    wanted = labelled("train/{pet}/{i}.png")
    put(*wanted, "test/1.png", "val/images/1.png")
    assert read() == wanted


@pytest.mark.parametrize("folders", [("train", "test1"), ("images", "annotations"), ("images_part_1", "images_part_2")])
def test_parts_of_a_download_are_not_classes(folders):
    put(*(name for folder in folders for name in rows(folder + "/{i}.png")))
    with pytest.raises(ValueError, match="do not look like classes"):
        read()


def test_images_to_predict_and_a_second_copy_are_left_out():
    put(*rows("train/{pet}/{i}.png"), *rows("test/{pet}/{i}.png"), "pred/pred/0.png", "copy/train/cat/0.png")
    assert read() == labelled("train/{pet}/{i}.png") | labelled("test/{pet}/{i}.png", "test")


def test_labels_come_from_the_training_classes(tmp_path):
    write_classes(tmp_path / "Train", "abc", 1)
    write_classes(tmp_path / "VALID", "bc", 1)
    assert open_checked(tmp_path).splits["val"].labels.tolist() == [1, 2]
    write_classes(tmp_path / "test", "d", 1)
    with pytest.raises(ValueError, match="train split has no class 'd'"):
        open_checked(tmp_path)


def test_unclear_folders_are_refused(tmp_path):
    write_classes(tmp_path / "train", "ab", 1)
    write_classes(tmp_path, ["extra"], 1)
    with pytest.raises(ValueError, match="beside 'extra'"):
        open_checked(tmp_path)
    with pytest.raises(ValueError, match="in no class folder"):
        open_checked(tmp_path / "extra")
    with pytest.raises(ValueError, match="no file or folder"):
        open_checked(tmp_path / "missing")


def test_splits_never_become_classes(tmp_path):
    with pytest.raises(ValueError, match="in no class folder"):
        open_checked(write_classes(tmp_path / "flat", ["train", "val", "test"], 1))
    for split in "training_set", "test_set":
        write_classes(tmp_path / "named" / split, "ab", 1)
    assert list(open_checked(tmp_path / "named").splits) == ["train", "test"]
