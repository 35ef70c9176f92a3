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
