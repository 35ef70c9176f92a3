"""One patient in two of the user's own splits is a leak, as one image is."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ALONE
from layouts import here as here
from layouts import put, write

from mixwell.config import DataSettings, LayoutSettings
from mixwell.data.findings import find_problems
from mixwell.data.grouping import find_links
from mixwell.data.open import open_dataset
from mixwell.data.prepare import restore_dataset, split_dataset
from mixwell.data.scan import scan
from mixwell.runs.data_records import SplitRecord


def table(header="patient", **ids_by_split):
    """Write a cat and a dog for each id of each split."""
    rows = [(split, id_, pet) for split, ids in ids_by_split.items() for id_ in ids for pet in ("cat", "dog")]
    put(*(f"images/{split}-{id_}-{pet}.png" for split, id_, pet in rows))
    lines = [f"{split}-{id_}-{pet}.png,{pet},{split},{id_}" for split, id_, pet in rows]
    write("labels.csv", f"image,label,split,{header}", *lines)


def folders(pattern, **ids_by_split):
    for split, ids in ids_by_split.items():
        put(*(pattern.format(split=split, id=id_, pet=pet) for id_ in ids for pet in ("cat", "dog")))


def scanned(**layout):
    result = scan(open_dataset("d", LayoutSettings(**layout)), ALONE)
    return result, find_links(result.data.pooled()[0])


def prepare(keep_leaks=False, val_fraction=0, **layout):
    return split_dataset(*scanned(**layout), DataSettings(keep_leaks=keep_leaks, val_fraction=val_fraction))


def ids(prepared):
    """Return the ids in each split of what `table` wrote."""
    splits = prepared.dataset.splits.items()
    return {split: "".join(sorted({name.split("-")[-2] for name in images.names})) for split, images in splits}


def test_a_shared_patient_is_left_out_of_the_earlier_split():
    table(train="abcde", val="bfg", test="agh")
    prepared = prepare()
    assert ids(prepared) == {"train": "cde", "val": "bf", "test": "agh"}
    in_val, in_train = prepared.summary.notes[-2:]
    assert in_val.startswith("Left 2 images out of val because of a group that is also in test")
    assert in_train.startswith("Left 4 images out of train because of a group")
    assert "--group-column none" in in_train
    leaks = find_problems(*scanned()).leaks
    assert [line.partition(", such as")[0] for line in leaks] == [
        "The group patient=a has images in train (2) and test (2)",
        "The group patient=b has images in train (2) and val (2)",
        "The group patient=g has images in val (2) and test (2)",
    ]


def test_the_flags_keep_it():
    table(train="abc", test="ad")
    kept = prepare(keep_leaks=True)
    assert ids(kept) == ids(prepare(group_column="none")) == {"train": "abc", "test": "ad"}
    assert kept.summary.notes[-1].startswith("Kept 2 images in train with a group")
    assert find_problems(*scanned(group_column="none")).leaks == []


def test_a_stored_run_keeps_its_splits():
    table(train="abc", test="ad")
    dataset, summary = prepare(keep_leaks=True)
    stored = {split: SplitRecord(list(images.names), list(images.digests)) for split, images in dataset.splits.items()}
    assert ids(restore_dataset(scanned()[0].data, summary, stored)) == {"train": "abc", "test": "ad"}


def test_validation_that_is_all_leaks_is_made_anew():
    table(train="abcdefgh", val="xy", test="xy")
    splits = ids(prepare(val_fraction=0.25))
    assert len(splits["val"]) == 2
    assert sorted(splits["train"] + splits["val"]) == list("abcdefgh")


def test_a_patient_leaks_under_another_label_and_by_any_group_column():
    put(*(f"images/{index}.png" for index in range(7)))
    rows = ["cat,train,1,a", "cat,train,2,b", "cat,train,3,c", "dog,train,4,d", "dog,test,1,e", "cat,test,5,b"]
    lines = [f"{index}.png,{row}" for index, row in enumerate([*rows, "dog,train,,"])]
    write("labels.csv", "image,label,split,patient_id,lesion_id", *lines)
    assert [Path(name).stem for name in prepare().dataset.splits["train"].names] == ["2", "3", "6"]


def test_one_shared_image_does_not_take_its_patient_with_it():
    table(train="abc", test="de")
    shutil.copy("d/images/test-d-cat.png", "d/images/train-a-cat.png")
    assert np.bincount(prepare().dataset.splits["train"].labels).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("pattern", "num_train"),
    [
        ("{split}/{pet}/patient_{id}/x.png", 4),
        ("{pet}/{split}/video_{id}/x.png", 4),
        ("{split}/{pet}/{id}/x.png", 6),
    ],
)
def test_groups_from_folders(pattern, num_train):
    folders(pattern, train=[1, 2, 3], test=[3, 4])
    assert len(prepare(class_level=1).dataset.splits["train"]) == num_train


def test_sites_in_both_splits_are_refused_with_flags_that_work():
    folders("{split}/site{id}/{pet}/x.png", train=range(10), test=range(10))
    with pytest.raises(ValueError, match=r"No training image of d is left.*--group-column none.*--keep-leaks"):
        prepare(class_level=2)
    assert len(prepare(class_level=2, group_column="none").dataset.splits["train"]) == 20
    assert len(prepare(class_level=2, keep_leaks=True).dataset.splits["train"]) == 20


def test_leaks_that_take_a_whole_class_are_refused():
    folders("{split}/{pet}/patient_{id}/x.png", train=[1, 2], test=[3])
    put("train/emu/patient_3/x.png")
    with pytest.raises(ValueError, match="No training image of 'emu' in d is left without those whose group"):
        prepare(class_level=1)
    shutil.copytree("d/train/emu", "d/test/emu")
    with pytest.raises(ValueError, match=r"'emu' in d is left without those that are also.*--keep-leaks"):
        prepare(class_level=1, group_column="none")
