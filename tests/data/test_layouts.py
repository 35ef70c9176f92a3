"""Data as people really lay it out. A picture's name says what its class and split must come out as."""

import json
import shlex
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise
from layouts import PETS, labelled, put, read, rows, write
from layouts import here as here

from mixwell.cli import main
from mixwell.config import LayoutSettings
from mixwell.data.open import open_dataset


def follow_the_advice(source, monkeypatch, capsys):
    with pytest.raises(ValueError, match="mixwell check") as refusal:
        open_dataset(source)
    command = shlex.split(str(refusal.value)[str(refusal.value).index("mixwell check") :].split(". If")[0])
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code and "2: cat (" in capsys.readouterr().out


@pytest.mark.parametrize("source", ["d", "d/train.csv"])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_a_competition(source, suffix):
    put(*(wanted := labelled("train_images/{i}.jpg")), *rows("test_images/{i}.jpg"))
    write("train.csv", "image_id,label", *rows("{i}" + suffix + ",{pet}"))
    write("sample_submission.csv", "image_id,label", *rows("{i}" + suffix + ",cat"))
    write("test.csv", "image_id", *rows("{i}" + suffix))
    assert read(source) == wanted == read(source, images="train_images", path_column="image_id", label_column="label")


@pytest.mark.parametrize("source", ["d", "d/labels.csv"])
def test_ids_with_no_suffix_and_a_label_of_any_name(source):
    put(*(wanted := labelled("train/ab{i}.jpg")), "test/zz.jpg")
    write("labels.csv", "id,breed", *rows("ab{i},{pet}"))
    write("sample_submission.csv", "id,cat,dog", "zz,0.5,0.5")
    assert read(source) == wanted


def test_a_table_in_a_sibling_folder(monkeypatch, capsys):
    put(*(wanted := labelled("images/f{i}.jpg")), "test/x.jpg", "test/y.jpg")
    write(
        "data/legend.csv",
        "user.id,image,emotion",
        *(f"{628 + i // 3},{row}" for i, row in enumerate(rows("f{i}.jpg,{pet}"))),
    )
    assert read() == wanted
    follow_the_advice("d/data/legend.csv", monkeypatch, capsys)
    put(*rows("thumbs/f{i}.jpg"))
    follow_the_advice("d", monkeypatch, capsys)


def test_one_hot_tables_in_split_folders():
    wanted = {}
    for folder, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        put(*(own := labelled(folder + "/{i}.jpg", split)))
        write(f"{folder}/_classes.csv", "filename, cat, dog", *(f"{i}.jpg, {1 - i % 2}, {i % 2}" for i in range(6)))
        wanted |= own
    assert read() == wanted


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl"])
def test_metadata_overrules_folders_that_are_no_classes(kind):
    put(*(wanted := {f"part{i // 3}/{i}.png": (pet, "train") for i, pet in enumerate(PETS)}))
    separator = {"csv": ",", "tsv": "\t"}.get(kind)
    lines = [
        f"{name}{separator}{pet}" if separator else json.dumps({"file_name": name, "label": pet})
        for name, (pet, _) in wanted.items()
    ]
    write(f"metadata.{kind}", *[f"file_name{separator}label"] * bool(separator), *lines)
    assert read() == wanted


def test_tiny_imagenet():
    put(
        *(train := labelled("train/{pet}/images/{pet}_{i}.JPEG")),
        *(val := labelled("val/images/val_{i}.JPEG", "val")),
        "test/images/test_0.JPEG",
    )
    for pet in "cat", "dog":
        write(
            f"train/{pet}/{pet}_boxes.txt",
            *(f"{pet}_{i}.JPEG\t{i}\t{i // 4}\t63\t6{i}" for i in range(6) if PETS[i] == pet),
        )
    write("val/val_annotations.txt", *rows("val_{i}.JPEG\t{pet}\t0\t{i}\t44\t62"))
    write("words.txt", "cat\ttabby, tabby cat", "dog\thound")
    write("wnids.txt", "cat", "dog")
    assert read() == train | val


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
    ("train", "test"),
    [
        ("TrainingSet/{pet}", "TestSet/{pet}"),
        ("seg_train/seg_train/{pet}", "seg_test/seg_test/{pet}"),
        ("repository/data/train/{pet}", "repository/data/test/{pet}"),
        ("{pet}/train", "{pet}/test"),
    ],
)
def test_splits_under_other_names(train, test):
    put(*(wanted := labelled(train + "/{i}.png") | labelled(test + "/{i}.png", "test")))
    assert read() == wanted


def test_a_repository_with_one_data_folder(monkeypatch, capsys):
    put(*(wanted := labelled("dataset/{pet}/{i}.png")), "banner.png")
    write("README.txt", "See banner.png for more")
    assert read() == wanted
    put("docs/figure.png")
    follow_the_advice("d", monkeypatch, capsys)


def test_folders_that_hold_the_same_names_are_not_taken_for_classes(monkeypatch, capsys):
    put(*(wanted := labelled("day/{pet}/{i}.png") | labelled("night/{pet}/{i}.png")))
    follow_the_advice("d", monkeypatch, capsys)
    assert read(class_level=2) == wanted and {label for label, _ in read(class_level=1).values()} == {"day", "night"}


def test_an_unlabelled_test_folder_is_left_out():
    put(*(wanted := labelled("train/{pet}/{i}.png")), "test/1.png", "val/images/1.png")
    assert read() == wanted


def test_lists_of_names_give_the_splits_and_a_table_the_groups():
    put(*rows("{pet}/{i}.png"))
    write("meta/train.txt", *rows("{pet}/{i}")[:4])
    write("meta/test.txt", *rows("{pet}/{i}")[4:])
    write("people.csv", "file,Patient ID", *rows("{i}.png,p{i}"))
    assert [split for _, split in dict(sorted(read().items())).values()] == ["train", "train", "test"] * 2
    assert set(open_dataset("d").splits["test"].groups) == {"Patient ID=p4", "Patient ID=p5"}


def test_a_models_answers_never_overrule_class_folders(monkeypatch, capsys):
    put(*(wanted := labelled("{pet}/{i}.png")))
    write("labels.csv", "path,label,probability", *rows("d/{pet}/{i}.png,{pet},0.9")[:3])
    assert read() == wanted
    write("labels.csv", "path,label,probability", *rows("d/{pet}/{i}.png,cat,0.9"))
    follow_the_advice("d", monkeypatch, capsys)
    assert read(table="none") == wanted and {label for label, _ in read(table="labels.csv").values()} == {"cat"}


def test_a_column_of_cameras_never_overrules_class_folders():
    put(*rows("{pet}/{i}.png"))
    write("credits.csv", "file,camera", *(f"{i}.png,{'AB'[i // 3]}" for i in range(6)))
    with pytest.raises(ValueError, match="--table none"):
        read()


@pytest.mark.parametrize(
    "lines",
    [
        ["path,label", "0.png,a", "1.png,b", "2.png,a b"],
        ["path,label", "0.png,a", "1.png,b", "2.png,a|c"],
        ["path,label", "0.png,a", "1.png,b", "2.png,\"['a', 'b']\""],
        ["path,a,b", "0.png,1,0", "1.png,0,1", "2.png,1,1"],
        ["path,label", "0.png,a", "0.png,b", "1.png,a", "2.png,b"],
    ],
)
def test_multi_label_data_is_refused(lines):
    put(*rows("{i}.png"))
    write("x.csv", *lines)
    for source in "d", "d/x.csv":
        with pytest.raises(ValueError, match=r"multi-label.*mw\.Objective"):
            read(source)


def test_a_name_of_several_words_is_one_class():
    put(*rows("{i}.png"))
    write("x.csv", "path,label", "0.png,golden retriever", "1.png,retriever", '2.png,"tench, Tinca tinca"')
    assert open_dataset("d").classes == ["golden retriever", "retriever", "tench, Tinca tinca"]


@pytest.mark.parametrize(
    "cell", ["été/ç{i}.png", "ÉTÉ\\Ç{i}.PNG", "/content/drive/été/ç{i}.png", "C:\\data\\été\\ç{i}.png"]
)
def test_paths_as_another_machine_wrote_them(cell):
    put(*(wanted := labelled(unicodedata.normalize("NFD", "été/ç{i}.png"))))
    write("x.csv", "path,label", *rows(cell + ",{pet}"))
    assert read("d/x.csv") == wanted


@pytest.mark.parametrize(
    ("image", "mask"),
    [("{pet}/x ({i}).png", "{pet}/x ({i})_mask_1.png"), ("{pet}/images/{i}.jpg", "{pet}/masks/{i}.png")],
)
def test_masks_are_not_samples(image, mask):
    put(*(wanted := labelled(image)), *rows(mask))
    assert read() == wanted and "Left out 6 segmentation masks" in open_dataset("d").notes[0]


def test_a_class_may_be_called_mask():
    put("mask/1.png", "no_mask/1.png", "no_mask/2_mask.png")
    assert len(read()) == 3


def test_links_to_folders():
    put(*(wanted := labelled("{pet}/{i}.png")), "../elsewhere/far.png")
    for link, target in {"cat/up": "d", "cat/top": ".", "cat/aside": "d/dog", "dog/more": "elsewhere"}.items():
        Path("d", link).symlink_to(Path(target).absolute())
    assert read() == wanted | {"dog/more/far.png": ("dog", "train")}


def test_a_log_is_no_table_of_labels():
    put(*(wanted := labelled("{pet}/{i}.png")))
    write("log.csv", "epoch,phase", *rows("{i},{i}"))
    write("notes.txt", "0 0.5 0.5 0.1 0.1")
    assert read() == wanted


def test_a_run_inside_the_data_is_not_read():
    put(*(wanted := labelled("{pet}/{i}.png")), "runs/a/plot.png")
    for name in "settings.json", "splits.json":
        write(f"runs/a/{name}", "{}")
    assert read() == wanted


def test_labels_in_arrays_of_one():
    assert open_dataset([(noise(3, 4, 4), np.array([k])) for k in (2, 0)]).splits["train"].labels.tolist() == [2, 0]


def test_parquet_has_columns_like_any_table():
    put("x.png")
    images = [{"bytes": Path("d/x.png").read_bytes(), "path": None}] * 6
    columns = {"image": images, "dx": PETS, "lesion_id": [1, 1, 2, 2, 3, 3], "is_valid": [False] * 4 + [True] * 2}
    pq.write_table(pa.table(columns), "x.parquet")
    data = open_dataset("x.parquet", LayoutSettings(label_column="dx"))
    assert data.classes == ["cat", "dog"] and data.splits["val"].groups == ("lesion_id=3",) * 2
