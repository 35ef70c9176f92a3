"""What belongs together stays on one side of a split, and what merely looks alike does not."""

import numpy as np
import pytest
from helpers import ALONE, TINY, scene
from layouts import (
    PETS,
    open_and_split,
    open_checked,
    put,
    rows,
    write,
    write_columns,
)
from layouts import here as here
from near_copies import CROPS, burst, cell, recompressed
from PIL import ImageDraw, ImageEnhance, ImageOps

import mixwell as mw
from mixwell.data.grouping import find_links
from mixwell.data.leaks import find_leaks
from mixwell.data.open import open_dataset
from mixwell.data.scan import scan
from mixwell.experiments.check import check

CHANGES = {
    "resized": lambda image: recompressed(image.resize((60, 45))),
    "cropped": lambda image: image.crop((5, 2, 93, 68)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "mirrored": ImageOps.mirror,
}


def sides(data, key):
    return [{key(name) for name in images.names} for images in data.splits.values()]


def are_apart(sets):
    return sum(map(len, sets)) == len(set.union(*sets)) and len(sets) == 3


@pytest.mark.parametrize("change", CHANGES)
def test_near_duplicates_stay_on_one_side(change):
    data = open_and_split([(image, i % 2) for i in range(60) for image in (scene(i), CHANGES[change](scene(i)))])
    assert are_apart(sides(data, lambda name: int(name.split()[1]) // 2))
    assert [len(images) for images in data.splits.values()] == [88, 8, 24]


def test_the_frames_of_a_video_stay_on_one_side():
    frames = [
        (scene(video, 300, 100).crop((4 * t, t % 3, 96 + 4 * t, 72 + t % 3)), video % 2)
        for video in range(16)
        for t in range(25)
    ]
    assert are_apart(sides(open_and_split(frames), lambda name: int(name.split()[1]) // 25))


def linked(samples):
    """Return the cluster of each image. They are numbered in order of appearance."""
    pool = scan(open_dataset(samples), ALONE).data.pooled()[0]
    return find_links(pool).clusters(len(pool)).tolist()


@pytest.mark.parametrize(("scenes", "bursts", "length"), [(20, 2, 9), (8, 3, 30), (4, 2, 200), (6, 7, 6)])
def test_all_bursts_of_a_scene_are_linked(scenes, bursts, length):
    frames = [(frame, i % 2) for i in range(scenes) for at in range(bursts) for frame in burst(i, at, length)]
    assert linked(frames) == np.repeat(range(scenes), bursts * length).tolist()


def test_bursts_are_linked_although_their_labels_change():
    frames = [(frame, at) for i in range(12) for at in range(2) for frame in burst(i, at, 10)]
    assert linked(frames) == np.repeat(range(12), 20).tolist()


def test_check_finds_a_second_burst_in_the_test_split():
    train = [(frame, i % 2) for i in range(8) for frame in burst(i, 0, 12)]
    test = [(frame, i % 2) for i in range(6, 10) for frame in burst(i, 1, 12)]
    pool, splits = scan(open_dataset({"train": train, "test": test}), ALONE).data.pooled()
    assert sorted(find_leaks(pool, splits, find_links(pool))[:, 0]) == list(range(6 * 12, 8 * 12))


@pytest.mark.parametrize("crop", CROPS)
def test_a_crop_is_linked_to_its_original(crop):
    originals = [scene(i, *size) for i, size in enumerate([(128, 96), (144, 96), (171, 96), (96, 171)] * 3)]
    samples = [(image, i % 2) for i, original in enumerate(originals) for image in (original, CROPS[crop](original))]
    assert linked(samples) == np.repeat(range(12), 2).tolist()


def test_crops_are_found_among_more_images_than_are_searched_exhaustively():
    others = [(scene(i, 48, 48), i % 2) for i in range(100, 1200)]
    pairs = [(image, 0) for i in range(20) for image in (scene(i), CROPS["everything"](scene(i)))]
    assert linked(pairs + others) == [*np.repeat(range(20), 2), *range(20, 1120)]


def test_a_copy_under_another_label_is_linked():
    samples = [(scene(i), i % 2) for i in range(10)]
    assert linked([*samples, (CROPS["3%"](scene(0)), 1)]) == [*range(10), 0]


def test_different_cells_of_a_few_designs_are_not_linked_but_a_mirrored_copy_is():
    cells = [(cell(i), i % 2) for i in range(300)]
    assert linked([*cells, (ImageOps.mirror(cell(0)), 0)]) == [*range(300), 0]


def test_different_cells_are_not_linked_if_their_label_is_their_design():
    cells = [(cell(i, design=i % 4, max_grain=30), i % 2) for i in range(200)]
    assert linked(cells) == list(range(200))


@pytest.mark.parametrize("name", ["s{i}_jpg.rf.{k}f00.png", "s{i}_aug_{k}.png", "clip{i}-frame-00{k}.png"])
def test_an_exports_variants_stay_with_their_source(tmp_path, name):
    for i in range(30):
        for k in range(3):
            folder = tmp_path / "ab"[i % 2]
            folder.mkdir(exist_ok=True)
            scene(i).rotate(90 * k + 20).save(folder / name.format(i=f"{i:02}", k=k))
    assert are_apart(sides(open_and_split(tmp_path), lambda path: path.rpartition("/")[2].strip("sclip")[:2]))


@pytest.mark.parametrize("heading", ["patient_id", "Subject", "lesionID"])
def test_a_table_is_split_by_patient(tmp_path, heading):
    for i in range(45):
        scene(i).save(tmp_path / f"{i}.png")
    lines = [f"{i}.png,{'ab'[i // 3 % 2 if i < 30 else i % 2]},{i // 3},{i % 2}" for i in range(45)]
    (tmp_path / "x.csv").write_text("\n".join([f"path,label,{heading},age_group", *lines]))
    data = open_and_split(tmp_path)
    assert are_apart(sides(data, lambda path: int(path.rpartition("/")[2][:-4]) // 3))
    assert 6 <= len(data.splits["test"]) <= 12
    assert all(set(images.labels) == {0, 1} for images in data.splits.values())


def part(seed, jitter):
    rng, image = np.random.default_rng(seed), scene(0, 96, 96).convert("L")
    (x, y), draw = 48 + rng.uniform(-jitter, jitter, 2), ImageDraw.Draw(image)
    draw.ellipse((x - 22, y - 22, x + 22, y + 22), fill=220)
    if seed % 2:
        a = rng.uniform(-12, 6)
        draw.line((x + a, y - a, x + a + 8, y - a + 5), fill=60, width=2)
    return np.clip(np.asarray(image) + rng.normal(0, 5, (96, 96)), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("jitter", [0, 3, 20])
def test_look_alike_parts_are_not_merged(jitter):
    parts = [(part(i, jitter), i % 2) for i in range(240)]
    assert np.bincount(open_and_split(parts).splits["test"].labels).tolist() == [24, 24]
    data = open_and_split({"train": parts[:200], "test": parts[200:]})
    assert len(data.splits["train"]) + len(data.splits["val"]) >= 190


def test_the_users_own_splits_lose_near_duplicates_of_the_same_label(tmp_path):
    for i in range(24):
        folder = tmp_path / "train" / "ab"[i % 2]
        folder.mkdir(parents=True, exist_ok=True)
        scene(i).save(folder / f"{i}.png")
    for name, i in ("a", 0), ("b", 2):  # The second is a near-duplicate under another label.
        (tmp_path / "test" / name).mkdir(parents=True)
        CHANGES["resized"](scene(i)).save(tmp_path / "test" / name / "copy.jpg")
    assert check(tmp_path).findings.leaks == [f"{tmp_path}/train/a/0.png ≈ {tmp_path}/test/a/copy.jpg"]
    names = set.union(*sides(open_and_split(tmp_path), str))
    assert f"{tmp_path}/train/a/0.png" not in names
    assert f"{tmp_path}/train/a/2.png" in names
    results = mw.train(tmp_path, recipe="cutout", model="small", out=tmp_path / "run", **TINY)
    assert results["data"]["counts"] == {"train": 24, "test": 2}
    assert "Kept 1 image in train" in results["data"]["notes"][0]


def test_a_run_is_not_scored_on_near_duplicates_of_what_it_trained_on(tmp_path):
    mw.train([(scene(i), i % 2) for i in range(50)], model="small", out=tmp_path / "run", **TINY)
    others = [(list(CHANGES.values())[i % 4](scene(i)), i % 2) for i in range(80)]
    assert mw.evaluate(mw.load(tmp_path / "run"), others, corruptions=[]).protocol["images"] == 10 + 30


def test_the_split_does_not_depend_on_the_order_of_the_files():
    images = [(image, i % 2) for i in range(20) for image in (scene(i), CHANGES["cropped"](scene(i)))]
    assert set(open_and_split(images).splits["test"].digests) == set(
        open_and_split(images[::-1]).splits["test"].digests
    )


def clusters():
    pool = scan(open_checked("d"), ALONE).data.pooled()[0]
    return find_links(pool).clusters(len(pool))


def test_the_groups_of_two_tables_both_count():
    write_columns("label", PETS)
    write("a.csv", "image,patient_id", *rows("{i}.png,{pet}1"))
    write("b.csv", "image,lesion_id", *rows("{i}.png,{i}"))
    assert len(set(clusters())) == 2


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
