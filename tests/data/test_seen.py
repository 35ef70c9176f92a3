"""A model is never scored on what it has seen: images, copies of them, and their groups."""

import dataclasses
import shutil

import numpy as np
import pytest
from helpers import ALONE, TINY, scene
from near_copies import CROPS, burst, cell
from PIL import ImageOps
from scipy.fft import dctn

import mixwell as mw
from mixwell.config import LayoutSettings
from mixwell.data.group_hashes import hash_groups, match_groups
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.data.seen import SeenImages
from mixwell.evaluation.datasets import EvalDataOpener
from mixwell.models.seen_images import read_seen_images
from mixwell.runs import RunDir, storage

QUICK = TINY | {"epochs": 1}


def scanned(images, frames_per_label=1):
    return scan(
        open_dataset([(image, index // frames_per_label % 2) for index, image in enumerate(images)]), ALONE
    ).data.pooled()[0]


def write_patients(root, patients, visit, header="donor"):
    """Write two images of each patient, which are unlike those of any other patient or visit."""
    root.mkdir()
    lines = [f"path,label,{header}"]
    for patient in patients:
        for index in range(2):
            scene(10_000 * visit + 10 * patient + index).save(root / f"{patient}-{index}.png")
            lines.append(f"{patient}-{index}.png,{'ab'[patient % 2]},{patient}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root


def patients_in(run, *splits):
    stored = RunDir(run).read_splits()
    return {int(name.rpartition("/")[2].partition("-")[0]) for split in splits for name in stored[split].names}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on patients 0 to 19, whose column of groups has to be named."""
    root = tmp_path_factory.mktemp("patients")
    data = write_patients(root / "first", range(20), visit=0)
    mw.train(data, model="small", group_column="donor", out=root / "run", **QUICK)
    return root / "run"


def test_new_images_of_known_patients_are_left_out_and_counted(run, tmp_path):
    later = write_patients(tmp_path / "later", range(25), visit=1)
    scores = mw.evaluate(mw.load(run), later, corruptions=[], shifted=[later])
    assert len(patients_in(run, "test")) == 4
    assert scores.protocol["images"] == 2 * (4 + 5)
    assert scores.protocol["split"] == "all but 32 from groups that the model has seen"
    assert scores.shifted["later"].images == 2 * (4 + 5)
    assert "Left out 32 new images of groups" in " ".join(scores.protocol["notes"])
    assert "Left out 32 new images of groups" in scores.shifted["later"].notes[0]


def test_further_training_holds_out_no_known_patient_and_inherits_them(run, tmp_path):
    known = patients_in(run, "train", "val")
    second = write_patients(tmp_path / "second", range(10, 36), visit=1, header="Patient ID")
    results = mw.train(second, model=run, out=tmp_path / "2", **QUICK)
    assert not known & patients_in(tmp_path / "2", "val", "test")
    assert f"Kept {2 * len(known - set(range(10)))} new images of groups" in results["data"]["notes"][0]
    third = write_patients(tmp_path / "third", range(10), visit=2)
    scores = mw.evaluate(mw.load(tmp_path / "2"), third, corruptions=[])
    assert scores.protocol["images"] == 2 * len(set(range(10)) - known)


def test_further_training_finds_the_column_that_the_first_run_was_given_and_resumes(run, tmp_path):
    second = write_patients(tmp_path / "second", range(30), visit=1)
    results = mw.train(second, model=run, out=tmp_path / "2", **QUICK)
    assert not patients_in(run, "train", "val") & patients_in(tmp_path / "2", "val", "test")
    assert mw.train(second, model=run, out=tmp_path / "2", **QUICK)["data"]["counts"] == results["data"]["counts"]
    assert (
        mw.evaluate(mw.load(tmp_path / "2"), second, corruptions=[]).protocol["images"]
        == results["data"]["counts"]["test"]
    )


def test_data_without_groups_says_that_known_patients_cannot_be_left_out(run):
    scores = mw.evaluate(mw.load(run), [(scene(9000 + i), "ab"[i % 2]) for i in range(4)], corruptions=[])
    assert "this data names none" in " ".join(scores.protocol["notes"])


def test_data_of_known_patients_alone_is_refused_with_the_reason(run, tmp_path):
    later = write_patients(tmp_path / "later", patients_in(run, "train"), visit=1)
    with pytest.raises(ValueError, match=r"28 new images of groups .* pass --new-groups"):
        mw.evaluate(mw.load(run), later, corruptions=[])
    with pytest.raises(ValueError, match=r"28 new images of groups .* pass --new-groups"):
        mw.train(later, model=run, out=tmp_path / "2", **QUICK)


def test_groups_whose_ids_only_collide_can_be_declared_new(run, tmp_path):
    other = write_patients(tmp_path / "other", range(20), visit=1)
    assert mw.evaluate(mw.load(run), other, new_groups=True, corruptions=[]).protocol["images"] == 40
    results = mw.train(other, model=run, new_groups=True, out=tmp_path / "2", **QUICK)
    assert results["data"]["counts"] == {"train": 28, "val": 4, "test": 8}


@pytest.mark.parametrize(
    ("known", "key", "matches"),
    [
        ("patient_id=7", "PatientID=007", True),
        ("patient_id=7", "patient_7", True),
        ("Patient7", "patient=7", True),
        ("patient_id=patient_7", "patient_7", True),
        ("patient_id=p7", "subject=P7", True),
        ("st-marys", "site=st-marys", True),
        ("patient_id=7\0lesion_id=1", "patient_id=8\0lesion_id=1", True),
        ("patient_id=7\0lesion_id=1", "patient_id=1\0lesion_id=7", False),
        ("patient_id=7", "patient_id=8\0study_id=7", False),
        ("patient_id=7", "patient_id=70", False),
        ("patient_id=7", None, False),
    ],
)
def test_a_group_is_recognised_however_it_is_spelt(known, key, matches):
    assert match_groups([key], hash_groups([known])[0]).tolist() == [matches]


def test_a_group_with_a_recorded_image_is_known_without_its_id():
    images = scanned(map(scene, range(4)))
    seen = SeenImages().including([images.subset([0])])
    assert seen.contains(dataclasses.replace(images, groups=["a", "a", "b", None])).tolist() == [1, 1, 0, 0]


def test_a_union_has_seen_what_either_has():
    images = dataclasses.replace(scanned(map(scene, range(5))), groups=["a", "b", "c", "c", "d"])
    first = SeenImages(test_digests=frozenset(images.digests[3:])).including([images.subset([0])])
    second = SeenImages().including([images.subset([2])])
    assert first.union(second).contains(images.subset([0, 1, 3, 4])).tolist() == [1, 0, 1, 0]
    assert first.union(SeenImages()).test_digests == first.test_digests


def test_scored_images_carry_their_clusters():
    rows = [{"image": scene(index), "label": index % 2, "donor": index // 2} for index in range(6)]
    rows.append({"image": scene(0).resize((60, 45)), "label": 0, "donor": 9})
    layout = LayoutSettings(group_column="donor")
    opener = EvalDataOpener(
        runtime=ALONE, skip_unreadable=False, decode_options=None, seen=SeenImages(), train_layout=layout
    )
    for images in opener.select_test_images(opener.open(rows, layout)).images, opener.open_shifted(rows, None)[0]:
        assert np.unique(images.clusters, return_inverse=True)[1].tolist() == [0, 0, 1, 1, 2, 2, 0]


@pytest.mark.parametrize("size", [(128, 96), (144, 96), (171, 96), (96, 171)], ids=str)
def test_crops_of_recorded_images_are_recognised_and_others_are_not(size):
    originals = [scene(index, *size) for index in range(12)]
    seen = SeenImages().including([scanned(originals[:6])])
    for name, crop in CROPS.items():
        assert seen.contains(scanned(map(crop, originals))).tolist() == [True] * 6 + [False] * 6, name


def test_the_originals_of_recorded_crops_are_recognised():
    originals = [scene(index, 171, 96) for index in range(8)]
    for name, crop in CROPS.items():
        seen = SeenImages().including([scanned(map(crop, originals[:4]))])
        assert seen.contains(scanned(originals)).tolist() == [True] * 4 + [False] * 4, name


def test_a_second_burst_of_a_recorded_scene_is_recognised():
    seen = SeenImages().including([scanned([frame for index in range(4) for frame in burst(index, 0, 30)], 30)])
    later = scanned([frame for index in range(2, 8) for frame in burst(index, 1, 30)], 30)
    assert seen.contains(later).tolist() == [True] * 60 + [False] * 120


def test_few_new_look_alike_images_are_taken_for_recorded_ones():
    cells = [cell(index, max_grain=30) for index in range(300)]
    seen = SeenImages().including([scanned(cells[:200])])
    assert seen.contains(scanned(cells[200:])).mean() <= 0.1  # The faintest grain is lost in a hash's rounding.
    assert seen.contains(scanned(map(ImageOps.mirror, cells[:10]))).all()


def test_a_folder_with_the_coarse_hashes_of_format_4_still_recognises_copies(run, tmp_path):
    originals = [scene(index, 128, 96) for index in range(500, 512)]
    vertical, horizontal = np.mgrid[:32, :32]
    spectra = dctn(scanned(originals[:6]).thumbnails, axes=(1, 2), norm="ortho") * np.hypot(vertical, horizontal)
    values = spectra[:, (vertical + horizontal > 0) & (vertical + horizontal <= 14)]
    sketches = np.rint(127 * values / np.abs(values).max(1, keepdims=True)).astype(np.int8)
    old = shutil.copytree(run, tmp_path / "old")
    storage.write_arrays(old / "seen.safetensors", {"digests": np.zeros((0, 8), np.uint8), "sketches": sketches})
    mw.train([(scene(index), index % 2) for index in range(600, 620)], model=old, out=tmp_path / "new", **QUICK)
    for folder in old, tmp_path / "new":
        is_seen = read_seen_images(RunDir(folder)).contains(scanned(map(CROPS["3%"], originals)))
        assert is_seen.tolist() == [True] * 6 + [False] * 6
