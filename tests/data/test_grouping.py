"""What belongs together stays on one side of a split, and what merely looks alike does not."""

import io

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
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import mixwell as mw
from mixwell.data.grouping import find_links
from mixwell.data.scan import scan
from mixwell.experiments.check import check


def recompressed(image):
    out = io.BytesIO()
    image.save(out, "JPEG", quality=30)
    return Image.open(out)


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
