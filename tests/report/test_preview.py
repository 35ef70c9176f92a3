import numpy as np
import torch
from helpers import SAMPLE_IMAGES, seeded, to_pil
from PIL import Image

import mixwell as mw
from mixwell.report import preview

SIDE = 168  # A tile's own, so that nothing is resized.


def tile(sheet, row, column, top):
    x, y = 8 + column * (SIDE + 8), top + row * (SIDE + 28)
    return torch.from_numpy(np.array(sheet.crop((x, y, x + SIDE, y + SIDE)))).permute(2, 0, 1)


def test_each_column_shows_its_method_and_says_its_labels(tmp_path, monkeypatch):
    paths, captions, draw = [tmp_path / "black.png", tmp_path / "white.png"], [], preview._draw_grid
    for path in paths:
        Image.new("RGB", (SIDE, SIDE), path.stem).save(path)
    monkeypatch.setattr(
        preview, "_draw_grid", lambda rows, titles: captions.extend(e.caption for e in rows[0]) or draw(rows, titles)
    )
    sheet = preview.method_sheet(paths, "none,mixup(alpha=9),cutmix(alpha=9),cutout", size=SIDE, seed=0)
    original, blend, pasted, holed = (tile(sheet, 0, column, 36) for column in range(4))
    assert original.max() == 0
    assert tile(sheet, 1, 0, 36).min() == 255
    assert holed.unique().tolist() == [0, 128]
    assert len(blend.unique()) == 1
    assert pasted.unique().tolist() == [0, 255]
    assert captions[0] == captions[3] == "A"
    for image, caption in (blend, captions[1]), (pasted, captions[2]):
        shares = {name: int(share.strip("%")) for share, name in map(str.split, caption.split(" + "))}
        assert abs(shares["B"] - image.float().mean() / 2.55) <= 0.7


def test_each_tile_shows_its_corruption(tmp_path):
    image = mw.read_image(SAMPLE_IMAGES / "cat.jpg")[:, :SIDE, :SIDE]
    to_pil(image).save(tmp_path / "cat.png")
    sheet = preview.corruption_sheet([tmp_path / "cat.png"], severity=4, size=SIDE, seed=5)
    assert torch.equal(tile(sheet, 0, 0, 8), image)
    assert torch.equal(tile(sheet, 0, 1, 8), mw.corrupt(image, "gaussian_noise", severity=4, generator=seeded(5)))
    assert torch.equal(tile(sheet, 2, 0, 8), mw.corrupt(image, "contrast", severity=4))


def test_preview_takes_images_in_any_form(tmp_path):
    image = mw.read_image(SAMPLE_IMAGES / "cat.jpg")[:, :32, :32]
    to_pil(image).save(tmp_path / "cat.png")
    forms = [tmp_path / "cat.png", tmp_path, to_pil(image), np.array(to_pil(image)), image, image[None], [image]]
    sheets = [mw.preview(form, methods="none,cutout", size=32) for form in forms]
    assert all(sheet == sheets[0] for sheet in sheets)
    assert [path.name for path in tmp_path.iterdir()] == ["cat.png"]


def test_preview_takes_method_objects_and_repeats_their_draws():
    def darken(image):
        return (image * torch.rand(())).to(torch.uint8)

    methods = {"mine": darken, "hole": mw.Cutout()}
    first, again, other = (mw.preview(methods=methods, size=16, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first.size == mw.preview(methods=["none", darken], size=16).size
    assert mw.preview(methods=mw.Cutout(), size=16).width < first.width
