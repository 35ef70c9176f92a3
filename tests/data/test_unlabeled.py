"""No held-out image reaches training through the unlabelled folder."""

from pathlib import Path

import pytest
from helpers import ALONE, scene

from mixwell.config import DataSettings, Request
from mixwell.data.unlabeled import open_unlabeled
from mixwell.experiments.prepare_data import prepare_data


def save(path, seed, size=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = scene(seed)
    (image.resize(size) if size else image).save(path)


def kept(folder, dataset, **settings):
    held_out = {split: images for split, images in dataset.splits.items() if split != "train"}
    images, description = open_unlabeled(str(folder), dataset, held_out, DataSettings(**settings), ALONE)
    return sorted(Path(name).stem for name in images.names), description


def prepared(root):
    return prepare_data(root, Request({"val_fraction": 0}), [], None, ALONE).dataset


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    root = tmp_path_factory.mktemp("plain")
    for seed in range(16):
        save(root / ("train" if seed < 10 else "test") / "ab"[seed % 2] / f"photo{seed}.png", seed)
    return prepared(root)


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    """Patients P0 to P2 are in train, and P3 is in test."""
    root, rows = tmp_path_factory.mktemp("patients"), ["file,label,split,patient_id"]
    for seed in range(8):
        save(root / f"{seed}.png", seed)
        rows.append(f"{seed}.png,{'ab'[seed % 2]},{'test' if seed > 5 else 'train'},P{seed // 2}")
    (root / "labels.csv").write_text("\n".join(rows), "utf-8")
    return prepared(root)


def test_copies_of_test_images_are_left_out_and_counted(plain, tmp_path):
    for seed in range(10, 15):
        save(tmp_path / "deep/er" / f"small{seed}.jpg", seed, (80, 60))
    save(tmp_path / "photo15_aug_1.png", 99)  # Only its name shows where it comes from.
    save(tmp_path / "labelled.png", 0)
    save(tmp_path / "resized-train.png", 1, (80, 60))
    save(tmp_path / "new.png", 100)
    save(tmp_path / "photo10.png", 101)  # Another image with the name of a test image.
    save(tmp_path / "twin.png", 100)
    names, description = kept(tmp_path, plain)
    assert names == ["new", "photo10", "resized-train"]
    assert "Left out 6 as copies or near-duplicates of test images and 2 as labelled already" in description


def test_held_out_groups_are_known_by_folder_or_by_table(patients, tmp_path):
    for seed, patient in enumerate(["P0", "P3", "P9"], 100):
        save(tmp_path / "folders/2026" / patient / f"{patient}.png", seed)
        save(tmp_path / "table" / f"{patient}.png", seed)
    (tmp_path / "table/list.csv").write_text("image,Patient ID\nP0.png,P0\nP3.png,P3\nP9.png,P9\n", "utf-8")
    for folder in "folders", "table":
        names, description = kept(tmp_path / folder, patients)
        assert names == ["P0", "P9"]
        assert "Left out 1 as in a group with test images" in description


def test_images_of_unknown_groups_are_refused_unless_the_user_vouches_for_them(patients, tmp_path):
    save(tmp_path / "x.png", 100)
    save(tmp_path / "video_3/y.png", 101)
    save(tmp_path / "2026/3/z.png", 102)
    with pytest.raises(ValueError, match=r"not known of 3 unlabelled images.*--new-groups"):
        kept(tmp_path, patients)
    assert kept(tmp_path, patients, new_groups=True)[0] == ["x", "y", "z"]


def test_numeric_ids_are_matched_without_their_leading_zeros(tmp_path):
    for seed in range(8):
        save(
            tmp_path / "data" / ("test" if seed > 5 else "train") / "ab"[seed % 2] / f"patient_{seed // 2}/0.png", seed
        )
    save(tmp_path / "pile/patient_003/held-out.png", 100)
    save(tmp_path / "pile/patient_030/new.png", 101)
    assert kept(tmp_path / "pile", prepared(tmp_path / "data"))[0] == ["new"]


def test_a_folder_that_gives_nothing_is_refused(plain, tmp_path):
    with pytest.raises(ValueError, match="there is no folder"):
        kept(tmp_path / "missing", plain)
    with pytest.raises(ValueError, match="holds no images"):
        kept(tmp_path, plain)
    with pytest.raises(ValueError, match="No unlabelled image is left"):
        kept(plain.name, plain)
    save(tmp_path / "good.png", 100)
    (tmp_path / "bad.png").write_bytes(b"not an image")
    with pytest.raises(ValueError, match=r"(?s)cannot be read.*bad\.png"):
        kept(tmp_path, plain)
    assert kept(tmp_path, plain, skip_unreadable=True)[0] == ["good"]
