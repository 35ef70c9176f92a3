"""Layouts in which a plausible wrong reading lies close to the right one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ALONE
from layouts import PETS, labelled, put, read, rows, write
from layouts import here as here
from PIL import Image

import mixwell as mw
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan


def table(head, *columns):
    put(*rows("images/{i}.png"))
    write(
        "labels.csv",
        f"image,{head}",
        *(",".join(map(str, [f"{i}.png", *own])) for i, own in enumerate(zip(*columns, strict=True))),
    )


@pytest.mark.parametrize("heading", ["category_id", "LabelID", "class_name"])
def test_a_labels_id_is_the_label(heading):
    table(f"{heading},location", PETS, "nnnsss")
    assert read() == labelled("images/{i}.png")


@pytest.mark.parametrize("heading", ["lesion", "species_id"])
def test_a_column_is_not_the_label_because_the_likelier_was_ruled_out(heading):
    table(f"{heading},sex", PETS, "mmmfff")
    with pytest.raises(ValueError, match="could be the label"):
        read()


@pytest.mark.parametrize("marker", ["NA", "nan", "-1"])
def test_a_marker_is_no_class(marker):
    table("label", [0, 1, 0, 1, 0, marker])
    with pytest.raises(ValueError, match="line 7 has no label"):
        read()


@pytest.mark.parametrize("labels", [["NA", "EU"], ["-1", "1"], ["3+3", "3+4", "4+3", "4+4", "negative", "3+3"]])
def test_classes_that_look_like_markers_or_sums(labels):
    table("label", (labels * 3)[:6])
    assert {label for label, _ in read().values()} == set(labels)


@pytest.mark.parametrize("classes", ["car,person", "bus,train", "invalid,valid"])
def test_one_hot_classes_keep_their_role(classes):
    table(classes, [1, 0] * 3, [0, 1] * 3)
    assert list(read().values()) == [(name, "train") for name in classes.split(",") * 3]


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
    table(f"label,{heading}", PETS, cells)
    assert [split for _, (_, split) in sorted(read().items())] == wanted.split()


@pytest.mark.parametrize(("first", "second", "split"), [("trainval", "test", "test"), ("train", "dev", "val")])
def test_a_held_out_file_stays_held_out_whatever_its_folds(first, second, split):
    put(*rows("images/a{i}.png"), *rows("images/b{i}.png"))
    write(f"{first}.csv", "image,label,fold", *rows("a{i}.png,{pet},{i}"))
    write(f"{second}.csv", "image,label,fold", *rows("b{i}.png,{pet},{i}"))
    assert read() == labelled("images/a{i}.png") | labelled("images/b{i}.png", split)


def test_of_several_numbered_splits_the_first_is_taken():
    put(*(names := rows("{pet}/{i}.png")))
    for number, order in (1, names), (2, names[::-1]):
        write(f"train{number}.txt", *order[:4])
        write(f"test{number}.txt", *order[4:])
    assert [read()[name][1] for name in names] == ["train"] * 4 + ["test"] * 2


@pytest.mark.parametrize(("name", "row"), [("test.csv", "b{i}.png,cat"), ("sample_submit.csv", "b{i}.png,{pet}")])
def test_placeholders_are_not_the_truth(name, row):
    put(*rows("train/a{i}.png"), *rows("test/b{i}.png"))
    write("train.csv", "image,label", *rows("a{i}.png,{pet}"))
    write(name, "image,label", *rows(row))
    assert read() == labelled("train/a{i}.png")


@pytest.mark.parametrize("folders", [("train", "test1"), ("images", "annotations"), ("images_part_1", "images_part_2")])
def test_parts_of_a_download_are_not_classes(folders):
    put(*(name for folder in folders for name in rows(folder + "/{i}.png")))
    with pytest.raises(ValueError, match="do not look like classes"):
        read()


def test_pictures_to_predict_and_a_second_copy_are_left_out():
    put(*rows("train/{pet}/{i}.png"), *rows("test/{pet}/{i}.png"), "pred/pred/0.png", "copy/train/cat/0.png")
    assert read() == labelled("train/{pet}/{i}.png") | labelled("test/{pet}/{i}.png", "test")


@pytest.mark.parametrize(
    ("image", "mask"), [("images/{pet}/{i}.png", "masks/{pet}/{i}.png"), ("{pet}/img_{i}.png", "{pet}/mask_{i}.png")]
)
def test_other_masks(image, mask):
    put(*rows(image), *rows(mask))
    assert read() == labelled(image)


def test_labels_in_metadata_parquet():
    put(*rows("images/{i}.png"))
    pq.write_table(pa.table({"file_name": rows("images/{i}.png"), "label": PETS}), "d/metadata.parquet")
    assert read() == labelled("images/{i}.png")


def test_the_groups_of_two_tables_both_count():
    table("label", PETS)
    write("a.csv", "image,patient_id", *rows("{i}.png,{pet}1"))
    write("b.csv", "image,lesion_id", *rows("{i}.png,{i}"))
    assert len(set(clusters())) == 2


def clusters():
    pool = scan(open_dataset("d"), ALONE).data.pooled()[0]
    return find_links(pool).clusters(len(pool))


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["patient_1/a", "patient_1/b", "patient_2/a"], 2),
        (["img1", "img1_rotate_90", "rotated_img1", "img1_vflip", "img2"], 4),
        ([f"vid{video}_frame_{frame}" for video in (1, 2) for frame in range(6)], 4),
        (["a/0_crop", "b/0_crop"], 4),
    ],
)
def test_what_names_tie_together(names, count):
    put(*(f"{pet}/{name.replace('/0', pet + '/0')}.png" for pet in ("cat", "dog") for name in names))
    assert len(set(clusters())) == count


def test_one_stuck_pixel_does_not_set_the_range(tmp_path):
    rng = np.random.default_rng(0)
    for name in rows("{pet}/{i}.png") + rows("{pet}/1{i}.png"):
        put(name)
        values = rng.integers(0, 4096, (16, 16), np.uint16)
        values[0, 0] = 65535 if name == "cat/0.png" else 0
        Image.fromarray(values).save(f"d/{name}")
    assert mw.train("d", epochs=1, progress=False)["input"]["white"] == 4095


def test_a_run_reads_data_as_it_read_its_own():
    put(*(names := [f"images/{i}.png" for i in range(20)]), *(others := [f"../night/{i}.png" for i in range(4)]))
    for k, name in enumerate(others):
        Image.fromarray(np.random.default_rng(k).integers(0, 255, (8, 8, 3), np.uint8)).save(f"d/{name}")
    write("labels.csv", "image,label,fixed", *(f"{name},{'xy'[i % 2]},{PETS[i % 2]}" for i, name in enumerate(names)))
    write("../night/labels.csv", "image,label,fixed", *(f"{i}.png,{'xy'[i % 2]},{PETS[i % 2]}" for i in range(4)))
    [trained] = mw.train("d", label_column="fixed", epochs=1, out="run", progress=False)["runs"]
    scores = mw.evaluate(mw.load("run"), "d", corruptions=[], shifted=["night"])
    assert scores.confusion == trained["confusion"] and scores.shifted["night"].images == 4
