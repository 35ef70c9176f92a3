"""Tables that name image files, laid out as people really do. An image's name says what its class must be."""

import json
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from layouts import PETS, first_advice, labelled, open_checked, put, read, rows, write
from layouts import here as here
from PIL import Image

import mixwell as mw


@pytest.mark.parametrize("source", ["d", "d/train.csv"])
@pytest.mark.parametrize("suffix", [".jpg", ""])
def test_a_competition(source, suffix):
    wanted = labelled("train_images/{i}.jpg")
    put(*wanted, *rows("test_images/{i}.jpg"))
    write("train.csv", "image_id,label", *rows("{i}" + suffix + ",{pet}"))
    write("sample_submission.csv", "image_id,label", *rows("{i}" + suffix + ",cat"))
    write("test.csv", "image_id", *rows("{i}" + suffix))
    assert read(source) == wanted == read(source, images="train_images", path_column="image_id", label_column="label")


@pytest.mark.parametrize("source", ["d", "d/labels.csv"])
def test_ids_with_no_suffix_and_a_label_of_any_name(source):
    wanted = labelled("train/ab{i}.jpg")
    put(*wanted, "test/zz.jpg")
    write("labels.csv", "id,breed", *rows("ab{i},{pet}"))
    write("sample_submission.csv", "id,cat,dog", "zz,0.5,0.5")
    assert read(source) == wanted


def test_a_table_in_a_sibling_folder():
    wanted = labelled("images/f{i}.jpg")
    put(*wanted, "test/x.jpg", "test/y.jpg")
    write(
        "data/legend.csv",
        "user.id,image,emotion",
        *(f"{628 + i // 3},{row}" for i, row in enumerate(rows("f{i}.jpg,{pet}"))),
    )
    assert read() == wanted
    assert first_advice("d/data/legend.csv") == ["cat", "dog"]
    put(*rows("thumbs/f{i}.jpg"))
    assert first_advice("d") == ["cat", "dog"]


def test_one_hot_tables_in_split_folders():
    wanted = {}
    for folder, split in ("train", "train"), ("valid", "val"), ("test", "test"):
        in_folder = labelled(folder + "/{i}.jpg", split)
        put(*in_folder)
        write(f"{folder}/_classes.csv", "filename, cat, dog", *(f"{i}.jpg, {1 - i % 2}, {i % 2}" for i in range(6)))
        wanted |= in_folder
    assert read() == wanted


@pytest.mark.parametrize("kind", ["csv", "tsv", "jsonl"])
def test_metadata_overrules_folders_that_are_no_classes(kind):
    wanted = {f"part{i // 3}/{i}.png": (pet, "train") for i, pet in enumerate(PETS)}
    put(*wanted)
    separator = {"csv": ",", "tsv": "\t"}.get(kind)
    lines = [
        f"{name}{separator}{pet}" if separator else json.dumps({"file_name": name, "label": pet})
        for name, (pet, _) in wanted.items()
    ]
    header = [f"file_name{separator}label"] if separator else []
    write(f"metadata.{kind}", *header, *lines)
    assert read() == wanted


def test_tiny_imagenet():
    train, val = labelled("train/{pet}/images/{pet}_{i}.JPEG"), labelled("val/images/val_{i}.JPEG", "val")
    put(*train, *val, "test/images/test_0.JPEG")
    for pet in "cat", "dog":
        write(
            f"train/{pet}/{pet}_boxes.txt",
            *(f"{pet}_{i}.JPEG\t{i}\t{i // 4}\t63\t6{i}" for i in range(6) if PETS[i] == pet),
        )
    write("val/val_annotations.txt", *rows("val_{i}.JPEG\t{pet}\t0\t{i}\t44\t62"))
    write("words.txt", "cat\ttabby, tabby cat", "dog\thound")
    write("wnids.txt", "cat", "dog")
    assert read() == train | val


def test_lists_of_names_give_the_splits_and_a_table_the_groups():
    put(*rows("{pet}/{i}.png"))
    write("meta/train.txt", *rows("{pet}/{i}")[:4])
    write("meta/test.txt", *rows("{pet}/{i}")[4:])
    write("people.csv", "file,Patient ID", *rows("{i}.png,p{i}"))
    assert [split for _, split in dict(sorted(read().items())).values()] == ["train", "train", "test"] * 2
    assert set(open_checked("d").splits["test"].groups) == {"Patient ID=p4", "Patient ID=p5"}


def test_a_models_answers_never_overrule_class_folders():
    wanted = labelled("{pet}/{i}.png")
    put(*wanted)
    write("labels.csv", "path,label,probability", *rows("d/{pet}/{i}.png,{pet},0.9")[:3])
    assert read() == wanted
    write("labels.csv", "path,label,probability", *rows("d/{pet}/{i}.png,cat,0.9"))
    assert first_advice("d") == ["cat", "dog"]
    assert read(table="none") == wanted
    assert {label for label, _ in read(table="labels.csv").values()} == {"cat"}


def test_a_column_of_cameras_never_overrules_class_folders():
    put(*rows("{pet}/{i}.png"))
    write("credits.csv", "file,camera", *(f"{i}.png,{'AB'[i // 3]}" for i in range(6)))
    with pytest.raises(ValueError, match="--table none"):
        read()


@pytest.mark.parametrize(
    "cell", ["été/ç{i}.png", "ÉTÉ\\Ç{i}.PNG", "/content/drive/été/ç{i}.png", "C:\\data\\été\\ç{i}.png"]
)
def test_paths_as_another_machine_wrote_them(cell):
    wanted = labelled(unicodedata.normalize("NFD", "été/ç{i}.png"))
    put(*wanted)
    write("x.csv", "path,label", *rows(cell + ",{pet}"))
    assert read("d/x.csv") == wanted


def test_a_log_is_no_table_of_labels():
    wanted = labelled("{pet}/{i}.png")
    put(*wanted)
    write("log.csv", "epoch,phase", *rows("{i},{i}"))
    write("notes.txt", "0 0.5 0.5 0.1 0.1")
    assert read() == wanted


def test_of_several_numbered_splits_the_first_is_taken():
    names = rows("{pet}/{i}.png")
    put(*names)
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


def test_labels_in_metadata_parquet():
    put(*rows("images/{i}.png"))
    pq.write_table(pa.table({"file_name": rows("images/{i}.png"), "label": PETS}), "d/metadata.parquet")
    assert read() == labelled("images/{i}.png")


def test_a_run_reads_data_as_it_read_its_training_data():
    names, others = [f"images/{i}.png" for i in range(20)], [f"../night/{i}.png" for i in range(4)]
    put(*names, *others)
    for k, name in enumerate(others):
        Image.fromarray(np.random.default_rng(k).integers(0, 255, (8, 8, 3), np.uint8)).save(f"d/{name}")
    write("labels.csv", "image,label,fixed", *(f"{name},{'xy'[i % 2]},{PETS[i % 2]}" for i, name in enumerate(names)))
    write("../night/labels.csv", "image,label,fixed", *(f"{i}.png,{'xy'[i % 2]},{PETS[i % 2]}" for i in range(4)))
    [trained] = mw.train("d", label_column="fixed", epochs=1, out="run", progress=False)["runs"]
    scores = mw.evaluate(mw.load("run"), "d", corruptions=[], shifted=["night"])
    assert scores.confusion == trained["confusion"]
    assert scores.shifted["night"].images == 4
