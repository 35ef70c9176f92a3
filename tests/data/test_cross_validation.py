"""The splits and folds that `folds` gives, from the data's own column or without one."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ALONE, write_classes
from layouts import advice, open_checked, png, put, refusal, write
from layouts import here as here

from mixwell.config import DataSettings, LayoutSettings, Request
from mixwell.data.dataset import concatenate
from mixwell.data.grouping import find_links
from mixwell.data.prepare import restore_dataset, split_dataset
from mixwell.data.scan import scan
from mixwell.data.seen import SeenImages
from mixwell.evaluation.datasets import EvalDataOpener
from mixwell.experiments.check import check
from mixwell.experiments.prepare_data import prepare_data
from mixwell.runs.data_records import SplitRecord

LABELS = ["cat", "dog"] * 6
FOLDS = [1, 1, 2, 2, 3, 3] * 2
FROM_ZERO = dict(enumerate([0, 0, 1, 1, 2, 2] * 2))
LAST_ARE_TEST = ["train"] * 10 + ["test"] * 2


def write_table(name="labels.csv", rows=range(12), **columns):
    if not Path("d/images").exists():
        put(*(f"images/{row}.png" for row in range(12)))
    columns = {"image": [f"{row}.png" for row in range(12)], "label": LABELS} | columns
    write(name, ",".join(columns), *(",".join(str(cells[row]) for cells in columns.values()) for row in rows))


def prepare(source="d", seen=None, **settings):
    scanned = scan(open_checked(source, **LayoutSettings.from_values(settings).to_dict()), ALONE)
    return split_dataset(scanned, find_links(scanned.data.pooled()[0]), DataSettings(**settings), seen)


def numbers_of(images):
    return [int(Path(name).stem.split()[-1]) for name in images.names]


def folds_of(prepared):
    train = prepared.dataset.splits["train"]
    return dict(zip(numbers_of(train), train.folds.tolist(), strict=True))


def first(count):
    return {row: FROM_ZERO[row] for row in range(count)}


def records_of(dataset):
    return {
        split: SplitRecord(
            list(images.names), list(images.digests), images.clusters.tolist(), folds=list(images.folds) or None
        )
        for split, images in dataset.splits.items()
    }


def stored_run(prepared):
    setup = SimpleNamespace(data=prepared.summary, input=None, settings=SimpleNamespace(folds=3))
    return SimpleNamespace(run_dir="run", setup=setup, splits=records_of(prepared.dataset), is_same_model=True)


@pytest.mark.parametrize(
    ("splits", "test_fraction"),
    [("train", None), ("train val", None), ("train val", 0.3), ("train test", None), ("train val test", None)],
)
def test_the_test_split_is_the_same_as_without_folds_and_the_rest_is_train(splits, test_fraction):
    for index, split in enumerate(splits.split()):
        write_classes(Path("d", split), "ab", 6, seed=100 * index)
    if test_fraction:  # Without folds, these copies take their originals out of train before test is held out.
        for index in range(3):
            shutil.copy(f"d/train/a/{index}.png", f"d/val/a/copy{index}.png")
    plain = prepare(test_fraction=test_fraction, split_seed=3)
    dataset, summary = prepare(folds=3, test_fraction=test_fraction, split_seed=3)
    assert list(dataset.splits) == ["train", "test"]
    train, test = dataset.splits.values()
    assert test.names == plain.dataset.splits["test"].names
    assert sorted([*train.names, *test.names]) == sorted(map(str, Path("d").rglob("*.png")))
    assert set(train.folds) == {0, 1, 2}
    assert len(train.folds) == len(train)
    assert len(test.folds) == len(concatenate([train, test]).folds) == 0
    assert "3 stratified folds" in summary.understood["Splits"]
    assert not dataset.has_own_val

    restored = restore_dataset(scan(open_checked(), ALONE).data, plain.summary, records_of(plain.dataset))
    has_own_val = splits == "train val test" or test_fraction is not None
    assert plain.dataset.has_own_val == restored.dataset.has_own_val == has_own_val


def test_a_validation_fraction_and_seen_images_are_refused():
    write_table()
    with pytest.raises(ValueError, match="folds or val_fraction, not both"):
        prepare(folds=3, val_fraction=0.1)
    with pytest.raises(ValueError, match="trained on 2 of these images"):
        prepare(folds=3, seen=np.arange(12) < 2)
    assert len(prepare(folds=3, val_fraction=0, seen=np.zeros(12, bool)).dataset.splits) == 2


def test_a_class_within_one_group_is_named():
    write_table(label=[*LABELS[:10], "emu", "emu"], patient=[*range(10), 10, 10])
    assert any("Only one group or fold has images of 'emu'" in note for note in prepare(folds=2).summary.notes)


@pytest.mark.parametrize(("header", "setting"), [("fold", None), ("kfold", None), ("cv", "cv")])
def test_folds_that_cover_every_image_leave_no_test_split(header, setting):
    write_table(**{header: FOLDS})
    prepared = prepare(folds=3, split_column=setting)
    assert folds_of(prepared) == FROM_ZERO
    assert prepared.summary.understood["Splits"] == f"12 train (3 folds from the column '{header}')"
    assert prepared.summary.notes == []


def test_the_column_is_read_as_splits_without_folds_and_can_be_ignored():
    write_table(fold=FOLDS)
    assert numbers_of(prepare().dataset.splits["test"]) == [0, 1, 6, 7]
    assert "2 stratified folds" in prepare(folds=2, split_column="none").summary.understood["Splits"]
    held_out = prepare(folds=3, test_fraction=0.2)
    assert len(held_out.dataset.splits["test"]) == 2
    assert folds_of(held_out).items() < FROM_ZERO.items()


@pytest.mark.parametrize("setting", [None, "fold", "split", "split,fold"])
@pytest.mark.parametrize("cells", [["", "NaN"], [-1, -1.0], [1, 9]])
def test_folds_beside_a_split_column(cells, setting):
    write_table(fold=[*FOLDS[:10], *cells], split=["val", *LAST_ARE_TEST[1:]])
    prepared = prepare(folds=3, split_column=setting)
    assert folds_of(prepared) == first(10)
    assert numbers_of(prepared.dataset.splits["test"]) == [10, 11]


@pytest.mark.parametrize("columns", [{}, {"fold": [""] * 12}])
@pytest.mark.parametrize("name", ["test.csv", "val.csv"])
def test_folds_beside_a_held_out_table(name, columns):
    write_table("train.csv", range(10), fold=FOLDS)
    write_table(name, [10, 11], **columns)
    prepared = prepare(folds=3)
    assert folds_of(prepared) == first(10)
    assert numbers_of(prepared.dataset.splits["test"]) == [10, 11]


def test_folds_in_parquet_shards():
    def write_shard(name, rows, folds):
        columns = {"image": [png(row, row) for row in rows], "label": [row % 2 for row in rows], "fold": folds}
        pq.write_table(pa.table(columns), f"d/{name}.parquet")

    write_shard("train-00000-of-00002", range(4), [5, 5, 5, 5])
    write_shard("train-00001-of-00002", range(4, 8), [10.0, 2.0, 10.0, 2.0])
    write_shard("test-00000-of-00001", range(8, 10), [None, float("nan")])
    train, test = prepare(folds=3).dataset.splits.values()
    assert train.folds.tolist() == [1, 1, 1, 1, 2, 0, 2, 0]
    assert len(test) == 2


@pytest.mark.parametrize(
    ("header", "cells"), [("partition", [0] * 6 + [1] * 4 + [2] * 2), ("is_test", [0] * 10 + [1] * 2)]
)
def test_numbered_splits_and_flags_are_not_folds(header, cells):
    write_table(**{header: cells})
    dataset, summary = prepare(folds=3, split_column=header)
    assert numbers_of(dataset.splits["test"]) == [10, 11]
    assert "3 stratified folds" in summary.understood["Splits"]


def test_one_of_several_fold_columns_must_be_named():
    write_table(fold=FOLDS[::-1], kfold=FOLDS, subset=["clinic"] * 12)
    assert list(advice(folds=3)) == ["d --split-column fold --folds 3", "d --split-column kfold --folds 3"]
    assert folds_of(prepare(folds=3, split_column="kfold")) == FROM_ZERO


def test_an_image_listed_in_two_folds_is_refused():
    write_table(fold=FOLDS)
    write("labels.csv", Path("d/labels.csv").read_text().strip(), "0.png,cat,3")
    assert "in fold 3, but another row puts it in fold 1" in refusal(folds=3)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"fold": [0, 0, 1, 1] * 3}, "--folds is 3, but .* have 2 folds in the column 'fold'. Pass --folds 2"),
        ({"fold": [*FOLDS[:10], "", -1]}, r"no fold in the column 'fold' for 2 images outside the test split.*10\.png"),
        ({"fold": [1] * 6 + [2] * 5 + [3], "patient": [0] * 6 + [1] * 6}, "Fold 3 .* would be empty, because those"),
        (
            {"fold": [1] * 5 + [2] * 4 + [3] * 3, "patient": [*range(9), 9, 9, 9], "split": LAST_ARE_TEST},
            "Fold 3 .* would be empty, because all its images are in the test split",
        ),
        ({"fold": [1, 2, 1, 3] * 3}, "one fold holds every image of 'cat'"),
    ],
)
def test_folds_that_cannot_be_used_are_refused(columns, message):
    write_table(**columns)
    with pytest.raises(ValueError, match=message):
        prepare(folds=3)


@pytest.mark.parametrize("labels", [LABELS, LABELS[::-1], sorted(LABELS)])
def test_no_group_or_copy_crosses_folds(labels):
    write_table(label=labels, fold=FOLDS, patient=[0, 0, 0, *range(3, 12)])
    for row in 5, 9:
        shutil.copy("d/images/4.png", f"d/images/{row}.png")
    moved, kept = prepare(folds=3), prepare(folds=3, keep_leaks=True)
    assert folds_of(moved) == FROM_ZERO | {2: 0, 9: 2}
    assert moved.summary.notes[0].startswith("Moved 2 images")
    assert folds_of(kept) == FROM_ZERO
    assert kept.summary.notes[0].startswith("Kept 2 images")


@pytest.mark.parametrize("columns", [{}, {"fold": FOLDS}, {"fold": [*FOLDS[:10], "", ""], "split": LAST_ARE_TEST}])
def test_a_stored_run_gets_its_folds_back_unless_the_column_has_changed(columns):
    write_table(**columns)
    request = Request.parse({"folds": 3})
    prepared = prepare_data("d", request, [None], None, ALONE)
    stored = stored_run(prepared)
    write_table(rows=range(11, -1, -1), **columns)
    restored = prepare_data("d", request, [None], stored, ALONE)
    assert restored.summary == prepared.summary
    assert records_of(restored.dataset) == stored.splits

    other_folds = columns | {"fold": [2, *columns.get("fold", FOLDS)[1:]]}
    for changed in [other_folds, {}] if columns else [other_folds]:
        write_table(**changed)
        with pytest.raises(ValueError, match="other images, labels or splits"):
            prepare_data("d", request, [None], stored, ALONE)


def test_a_model_that_has_seen_a_fold_cannot_join_a_stored_run():
    write_table(fold=FOLDS)
    prepared = prepare(folds=3)
    seen = SeenImages().including([prepared.dataset.splits["train"].subset([0])])
    provider = SimpleNamespace(name="earlier", seen=seen, trained_input=None)
    stored = stored_run(prepared)
    with pytest.raises(ValueError, match="earlier was trained on images that run scores on"):
        prepare_data("d", Request.parse({"folds": 3}), [None, provider], stored, ALONE)


@pytest.mark.parametrize(
    ("columns", "test_fraction"),
    [({"fold": FOLDS}, 0.5), ({"fold": [*FOLDS[:10], "", ""], "split": LAST_ARE_TEST}, None)],
)
def test_evaluation_finds_the_test_images_of_a_run_with_a_fold_column(columns, test_fraction):
    write_table(**columns)
    dataset, summary = prepare(folds=3, test_fraction=test_fraction, split_seed=1)
    opener = EvalDataOpener(
        runtime=ALONE,
        skip_unreadable=False,
        decode_options=None,
        seen=SeenImages().including([dataset.splits["train"]]),
        train_layout=LayoutSettings.from_values(DataSettings(folds=3).to_dict()),
        train_summary=summary,
    )
    shutil.copytree("d", "moved")
    for source in "d", "moved":
        scored = opener.select_test_images(opener.open(source, LayoutSettings())).images
        shifted, _ = opener.open_shifted(source, None)
        assert scored.digests == shifted.digests == dataset.splits["test"].digests


def test_check_describes_the_folds():
    write_table(fold=FOLDS)
    result = check("d", folds=3)
    assert result.is_trainable
    assert "  Splits:  12 train (3 folds from the column 'fold')" in result.summary
    assert not check("d", folds=4).is_trainable
