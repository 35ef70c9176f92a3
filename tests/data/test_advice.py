"""Every command in a refusal has been tried. `advice` runs each one, and checks the classes that it promises."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import noise
from layouts import PETS, advice, open_checked, png, refusal, rows, touch, write, write_columns
from layouts import here as here


def test_each_answer_is_shown_with_its_classes():
    write_columns("species,site", PETS, "nnnsss")
    assert advice() == {"d --label-column species": ["cat", "dog"], "d --label-column site": ["n", "s"]}


def test_an_answer_that_fails_is_not_suggested_but_explained():
    write_columns("species,site", PETS, ["n", "n", "n", "s", "s", ""])
    assert list(advice()) == ["d --label-column species"]
    assert "line 7 has no label" in refusal()


def test_an_answer_that_leads_to_a_question_is_combined_with_its_answers():
    write_columns("species,region", PETS, ["EU", "NA", "nan"] * 2)
    assert advice()["d --label-column region --na-classes NA,nan"] == ["EU", "NA", "nan"]


def test_a_marker_is_not_offered_as_a_class_beside_an_empty_label():
    write_columns("label", ["EU", "NA", "EU", "NA", "SA", ""])
    assert advice() == {}


def test_no_command_has_a_placeholder():
    touch(*rows("{i}.png"))
    assert advice() == {}
    assert "one folder for each class" in refusal()


def test_an_answer_with_one_image_in_each_class_is_dropped():
    touch(*(f"{site}/{name}/{site}.png" for site in ("x", "y") for name in "ab"))
    write("labels.csv", "path,class,category", "x/a/x.png,p,q", "y/a/y.png,r,s")
    assert list(advice("d/labels.csv")) == []


def test_commands_keep_the_given_flags_and_quote_odd_names():
    touch(*rows("it's $here/{i}.png"))
    write("it's $here/x.csv", "path,Pet (kind),-side", *(f"{i}.png,{PETS[i]},{i // 3}" for i in range(6)))
    found = advice("d/it's $here", keep_masks=True)
    assert list(found.values()) == [["cat", "dog"], ["0", "1"]]
    assert all("--keep-masks" in command for command in found)


def test_commands_are_quoted_for_windows(monkeypatch):
    write_columns("pet kind,site", PETS, "nnnsss")
    monkeypatch.setattr(sys, "platform", "win32")
    assert 'mixwell check d --label-column "pet kind"' in refusal()


def test_parquet_columns_are_tried():
    pq.write_table(pa.table({"image": [{"bytes": png()}] * 6, "pet": PETS, "id": range(6)}), "d/train.parquet")
    assert advice() == {"d --label-column pet": ["cat", "dog"]}


def test_a_dataset_gets_keywords_and_is_read_once():
    class Rows:
        reads = 0

        def __len__(self):
            return 6

        def __getitem__(self, index):
            self.reads += 1
            return {"image": noise(3, 4, 4), "pet": PETS[index], "side": index // 3}

    dataset = Rows()
    assert "pass label_column='pet'\n    gives 6 images in 2 classes: 'cat' and 'dog'" in refusal(dataset)
    assert dataset.reads == 6


@pytest.mark.parametrize("source", ["d", "d/images"])
def test_tables_that_disagree(source):
    touch(*rows("images/{i}.png"))
    write("first.csv", "path,label", *rows("images/{i}.png,{pet}"))
    write("second.csv", "path,label", *(f"images/{i}.png,{'xy'[i // 3]}" for i in range(6)))
    assert list(advice(source).values()) == [["cat", "dog"], ["x", "y"]]


def test_leaving_out_a_damaged_table_keeps_the_splits_of_the_others():
    names = [f"{kind}/{kind}_{i}.jpg" for kind in ("banded", "woven") for i in range(6)]
    touch(*(f"images/{name}" for name in names))
    for number in 1, 2:
        write(f"labels/train{number}.txt", *names[number - 1 :: 2])
        write(f"labels/test{number}.txt", *names[2 - number :: 2])
    write("labels/labels_joint_anno.txt", *(f"{name} banded {'woven' * (i == 3)}" for i, name in enumerate(names)))
    assert next(iter(advice())) == "d --exclude labels/labels_joint_anno.txt"
    assert "(6 train, 6 test)" in refusal()


def test_a_list_names_the_images_and_not_their_trimaps():
    stems = [f"{pet}_{i}" for pet in ("pug", "bengal") for i in range(4)]
    touch(*(f"images/{stem}.jpg" for stem in stems), *(f"annotations/trimaps/{stem}.png" for stem in stems))
    write("annotations/list.txt", *(f"{stem} {stem[:-2]}" for stem in stems))
    assert all(name.endswith(".jpg") for name in open_checked().splits["train"].names)


def test_tiny_folders_are_doubted_only_with_other_evidence():
    touch(*(f"{kind}/{i}.png" for kind, count in {"glass": 40, "paper": 10, "logo": 1}.items() for i in range(count)))
    assert open_checked().classes == ["glass", "logo", "paper"]
    touch(*(f"paper/{i}.png" for i in range(40)), "main.py")
    assert advice()["d --exclude logo"] == ["glass", "paper"]


def test_a_class_called_train_may_hold_folders():
    touch(*(f"{folder}/{i}.png" for folder in ("bus", "car", "train/steam", "train/diesel") for i in range(3)))
    assert advice()["d --class-level 1"] == ["bus", "car", "train"]


@pytest.mark.parametrize(
    "labels",
    [
        ["Pepper,_bell___healthy", "Apple___healthy"],
        ["turn left", "turn right", "no turn left", "no turn right", "stop"],
    ],
)
def test_names_that_are_not_tags(labels):
    touch(*(f"{i}.png" for i in range(2 * len(labels))))
    write("labels.csv", "path,label", *(f'{i}.png,"{label}"' for i, label in enumerate(2 * labels)))
    assert open_checked().classes == sorted(labels)
