"""The public loader: its batches, its threads, its cache and its shares of the ranks."""

import gc
import pickle
import threading
import time

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, scene, write_classes
from PIL import Image
from torch.utils.data import ConcatDataset, DistributedSampler, TensorDataset, WeightedRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mixwell as mw
from mixwell.data import dataset as dataset_module
from mixwell.data import reader
from mixwell.distributed import World

CROP = [mw.RandomResizedCrop(12), mw.RandomHorizontalFlip(), mw.Normalize(0.5, 0.25)]


def numbered(count):
    """Each image is filled with its label, which is its position."""
    return TensorDataset(torch.arange(count).byte().view(-1, 1, 1, 1).expand(-1, 3, 4, 5), torch.arange(count))


def labels_of(loader):
    return [labels.tolist() for _, labels in loader]


def same_batches(first, second):
    return all(torch.equal(a, b) for pair in zip(first, second, strict=True) for a, b in zip(*pair, strict=True))


@pytest.fixture
def decodings(monkeypatch):
    """The sizes at which files are decoded. Files count as old enough to be cached."""
    sizes, read_rgb = [], reader.read_rgb

    def counted(*arguments):
        image, peak = read_rgb(*arguments)
        sizes.append(image.size)
        return image, peak

    monkeypatch.setattr(reader, "read_rgb", counted)
    monkeypatch.setattr(dataset_module, "is_settled", bool)
    return sizes


def test_a_folder_gives_what_torchvision_does(tmp_path):
    write_classes(tmp_path, count=3, size=(70, 90), suffix=".jpg")
    transform = v2.Compose([v2.Resize(32), v2.CenterCrop(28), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    loader, expected = mw.Loader(tmp_path, transform, batch_size=4), ImageFolder(tmp_path, transform)
    images, labels = map(torch.cat, zip(*loader, strict=True))
    assert (len(loader), len(loader.dataset), loader.classes) == (3, 9, expected.classes)
    assert labels.tolist() == expected.targets
    torch.testing.assert_close(images, torch.stack([image for image, _ in expected]), rtol=0, atol=1.01 / 255)


@pytest.mark.parametrize("source", ["folder", "dataset"])
def test_batches_depend_on_the_seed_and_not_on_the_threads(source, tmp_path, monkeypatch):
    write_classes(tmp_path, count=5, size=(70, 90))
    monkeypatch.setattr("mixwell.data.reader.PIXELS_PER_GROUP", 15_000)
    monkeypatch.setattr("mixwell.data.loader_sources.PIXELS_PER_GROUP", 15_000)
    data = tmp_path if source == "folder" else ImageFolder(tmp_path, v2.RandomRotation(20))
    steps = [v2.RandomPerspective(), *CROP, mw.CutMix(num_classes=3)]

    def epochs(workers):
        torch.manual_seed(1)
        loader = mw.Loader(data, steps, batch_size=7, shuffle=True, drop_last=True, workers=workers)
        return list(loader), list(loader), torch.rand(())

    first, second, next_draw = epochs(0)
    threaded = epochs(3)
    assert [images.shape for images, _ in first] == [(7, 3, 12, 12)] * 2
    assert same_batches(first + second, threaded[0] + threaded[1])
    assert next_draw == threaded[2]
    assert not same_batches(first, second)


def test_labels_follow_their_images_and_each_comes_once(tmp_path, monkeypatch):
    monkeypatch.setattr("mixwell.data.reader.PIXELS_PER_GROUP", 600)
    loader = mw.Loader(write_classes(tmp_path), mw.RandomResizedCrop(8), batch_size=8, shuffle=True, workers=2)
    batches = list(loader)
    assert all(torch.equal(images.float().mean((2, 3)).argmax(1), labels) for images, labels in batches)
    assert torch.cat([labels for _, labels in batches]).bincount().tolist() == [14, 14, 14]


def test_a_later_batch_changes_no_earlier_one(folder):
    loader = mw.Loader(folder, CROP, batch_size=5, seed=0, workers=2)
    cloned = [(images.clone(), labels.clone()) for images, labels in loader]
    loader.set_epoch(0)
    assert same_batches(list(loader), cloned)


def test_changing_a_batch_changes_no_later_epoch(folder):
    loader = mw.Loader(folder, batch_size=1)
    first = [images.clone() for images, _ in loader]
    for images, _ in loader:
        images.zero_()
    assert all(torch.equal(images, expected) for (images, _), expected in zip(loader, first, strict=True))


def test_a_seed_resumes_an_epoch():
    loader, resumed = (mw.Loader(numbered(12), batch_size=4, shuffle=True, seed=3) for _ in range(2))
    epochs = [labels_of(loader) for _ in range(3)]
    resumed.sampler.set_epoch(2)
    assert labels_of(resumed) == epochs[2] != epochs[1]
    assert len({str(next(iter(loader))[1]) for _ in range(5)}) == 5


def test_threads_end_with_their_iterator():
    loader = mw.Loader(numbered(20), batch_size=2, workers=3)
    gc.collect()
    num_threads = threading.active_count()
    for _ in range(40):
        next(iter(loader))
        for _ in loader:
            break
    assert threading.active_count() == num_threads
    assert labels_of(loader) == np.arange(20).reshape(10, 2).tolist()


def test_a_dataset_is_read_without_threads_unless_they_are_asked_for():
    class Shared:
        """It mixes its items up if two threads read it at once, as one open file would."""

        def __len__(self):
            return 16

        def __getitem__(self, index):
            self.position = index
            time.sleep(0.001)
            return noise(3, 4, 5), self.position

    assert labels_of(mw.Loader(Shared(), batch_size=2)) == np.arange(16).reshape(8, 2).tolist()


def test_an_error_names_its_item(tmp_path):
    write_classes(tmp_path, count=3)
    (tmp_path / "b/1.png").write_bytes(b"\x89PNG\r\n\x1a\n broken")
    with pytest.raises(ValueError, match=r"b.1\.png"):
        list(mw.Loader(tmp_path, CROP, batch_size=2, workers=2))
    Image.new("RGB", (9, 9)).save(tmp_path / "b/1.png")
    with pytest.raises(ValueError, match=r"b.1\.png.*image of 9×9"):
        list(mw.Loader(tmp_path, mw.RandomCrop(12), batch_size=4, workers=2))
    with pytest.raises(ValueError, match="same shape"):
        list(mw.Loader(tmp_path, batch_size=9))

    class Broken(list):
        def __getitem__(self, index):
            return {0: (noise(3, 4, 5), 0)}[index]

    with pytest.raises(KeyError, match="item 1 of the Dataset"):
        list(mw.Loader(Broken([0, 0]), workers=2))


def test_a_dataset_keeps_the_structure_of_its_samples(monkeypatch):
    monkeypatch.setattr("mixwell.data.loader_sources.PIXELS_PER_GROUP", 100)
    modes = "RGB", "L", "P", "RGBA"
    rows = [{"pixel_values": Image.new(mode, (20 + n, 20)), "labels": n, "name": mode} for n, mode in enumerate(modes)]
    [batch] = mw.Loader(rows, [*CROP, mw.Mixup(num_classes=4)], batch_size=4)
    assert (batch["pixel_values"].shape, batch["labels"].shape, batch["name"]) == ((4, 3, 12, 12), (4, 4), list(modes))


def test_a_validation_folder_that_lacks_a_class(tmp_path):
    write_classes(tmp_path / "train", "abc", 2)
    write_classes(tmp_path / "val", "ac", 1, seed=50)
    write_classes(tmp_path / "more", "c", 1, seed=70)
    assert labels_of(mw.Loader(tmp_path / "val", batch_size=2)) == [[0, 2]]
    (tmp_path / "more").rename(tmp_path.with_suffix(".more"))
    assert labels_of(mw.Loader(tmp_path, split="val", batch_size=2)) == [[0, 2]]
    assert labels_of(mw.Loader(tmp_path / "val", batch_size=2, classes=list("cba"))) == [[2, 0]]
    assert len(mw.Loader(tmp_path)) == 6
    with pytest.raises(ValueError, match="no test split"):
        mw.Loader(tmp_path, split="test")
    with pytest.raises(ValueError, match="no class 'c'"):
        mw.Loader(tmp_path / "val", classes=["a", "b"])


@pytest.mark.parametrize(("train", "val"), [("train", "valid"), ("seg_train/seg_train", "seg_test/seg_test")])
def test_the_training_folder_is_read_with_the_same_layout(tmp_path, train, val):
    write_classes(tmp_path / train / "fruit", "abcz", 1)
    write_classes(tmp_path / val / "fruit", "bcz", 1, seed=50)
    loader = mw.Loader(tmp_path / val, batch_size=2, class_level=2, exclude="fruit/b")
    assert (labels_of(loader), loader.labels.tolist(), len(loader.classes)) == ([[1, 2]], [1, 2], 3)
    write_classes(tmp_path / val / "fruit", "d", 1, seed=70)
    with pytest.raises(ValueError, match="would not agree"):
        mw.Loader(tmp_path / val, class_level=2)


def test_datasets_that_number_their_classes_differently_are_refused(tmp_path):
    train, val = (ImageFolder(write_classes(tmp_path / names, names, 1)) for names in ("abc", "ac"))
    for data, split in ({"train": train, "val": val}, "val"), (ConcatDataset([train, val]), None):
        with pytest.raises(ValueError, match="number their classes differently"):
            mw.Loader(data, split=split)


@pytest.mark.parametrize("rewinds", [False, True])
def test_a_dataset_that_repeats_its_draws_for_a_mask_gets_no_threads(rewinds):
    class Pairs:
        def __len__(self):
            return 8

        def __getitem__(self, index):
            state, draws = torch.get_rng_state(), []
            for _ in range(2):
                torch.set_rng_state(state) if rewinds else torch.manual_seed(index)
                draws.append(torch.rand(3, 4, 5))
            return {"image": draws[0], "mask": draws[1]}

    with pytest.warns(UserWarning, match="uses no threads"):
        batches = list(mw.Loader(Pairs(), batch_size=2, workers=2))
    assert all(torch.equal(batch["image"], batch["mask"]) for batch in batches)


def test_a_pickled_loader_gives_the_same_batches(folder):
    loader = mw.Loader(
        folder,
        [v2.ToImage(), v2.GaussianNoise(), *CROP],
        batch_size=9,
        sampler=WeightedRandomSampler([1.0] * 42, 18),
        seed=0,
    )
    state = torch.get_rng_state()
    assert same_batches(list(pickle.loads(pickle.dumps(loader))), list(loader))
    assert torch.equal(torch.get_rng_state(), state)


def test_an_old_iterator_or_the_loader_does_not_undo_an_epoch():
    sampler = DistributedSampler(range(6), 1, 0)
    loader = mw.Loader(numbered(6), batch_size=2, sampler=sampler)
    old = iter(loader)
    next(old)
    assert labels_of(loader) != labels_of(loader)
    next(old)
    sampler.set_epoch(7)
    list(loader)
    assert (loader.epoch, sampler.epoch) == (3, 7)


def test_grey_images_of_a_colour_dataset_are_rgb_in_a_batch_of_their_own():
    colour, grey = Image.new("RGB", (5, 4)), Image.new("L", (5, 4))
    assert [images.shape[1] for images, _ in mw.Loader([(grey, 0), (colour, 1), (grey, 1)])] == [3, 3, 3]
    assert [[part.shape for part in batch] for batch in mw.Loader([(grey, colour)])] == [[(1, 1, 4, 5), (1, 3, 4, 5)]]


def test_a_table_and_its_layout(tmp_path):
    write_classes(tmp_path, "ab", 1)
    (tmp_path / "labels.csv").write_text("file,shape,colour\na/0.png,round,red\nb/0.png,flat,white\n")
    assert labels_of(mw.Loader(tmp_path / "labels.csv", batch_size=2, label_column="shape")) == [[1, 0]]
    with pytest.raises(ValueError, match="Did you mean 'label_column'"):
        mw.Loader(tmp_path / "labels.csv", label_colum="shape")


def test_twelve_bit_images_are_read_as_train_reads_them(tmp_path, decodings):
    for name, value in ("train/a", 4095), ("train/b", 819), ("val/b", 819):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (70, 70), 7).save(tmp_path / name / "0.png")
        Image.fromarray(np.full((70, 70), value, np.uint16)).save(tmp_path / name / "1.png")
    for _ in "cold", "warm":
        assert [images.unique().item() for images, _ in mw.Loader(tmp_path / "train")] == [7, 255, 7, 51]
        assert [images.unique().item() for images, _ in mw.Loader(tmp_path / "val", class_level=1)] == [7, 51]


def write_photos(root, image, suffix=".jpg", **options):
    for name in "ab":
        (root / name).mkdir()
        image.save(root / name / f"0{suffix}", quality=95, **options)
    return root


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_the_cache_changes_nothing_and_saves_decoding(tmp_path, decodings, suffix):
    write_photos(tmp_path, scene(0, 411, 309), suffix)
    epochs = [list(mw.Loader(tmp_path, CROP, batch_size=2, seed=0, cache=cache)) for cache in (False, True)]
    decodings.clear()
    epochs.append(list(mw.Loader(tmp_path, CROP, batch_size=2, seed=0)))
    assert decodings == []
    assert same_batches(epochs[0], epochs[1])
    assert same_batches(epochs[0], epochs[2])

    Image.new("RGB", (411, 309), "white").save(tmp_path / f"a/0{suffix}")
    [(images, _)] = mw.Loader(tmp_path, CROP, batch_size=2)
    assert images[0].unique().tolist() == [2]


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_image_is_cropped_at_the_same_place(tmp_path, decodings, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    write_photos(tmp_path, scene(0, 96, 72).resize((1003, 757)), exif=exif)
    transform = mw.Compose([mw.CenterCrop((500, 601)), mw.RandomHorizontalFlip(1), mw.Resize((40, 44))])
    (images, _), _ = mw.Loader(tmp_path, transform, cache=False)
    assert set(map(max, decodings)) == {126}
    assert (images[0].float() - transform(mw.read_image(tmp_path / "a/0.jpg"))).abs().mean() < 3


def test_small_crops_keep_their_detail(tmp_path, decodings):
    """Large crops come first, and fill the cache with reduced copies."""
    image = Image.fromarray(noise(600, 800, 3).numpy())
    write_photos(tmp_path, image, ".png")
    list(mw.Loader(tmp_path, mw.RandomResizedCrop(32, (0.9, 1))))
    small_crop = mw.Compose([mw.CenterCrop(40), mw.Resize(32)])
    assert torch.equal(next(iter(mw.Loader(tmp_path, small_crop)))[0][0], small_crop(from_pil(image)))


def test_views_share_one_decoding_at_the_scale_that_the_smallest_crop_needs(tmp_path, decodings):
    write_photos(tmp_path, scene(0, 640, 480))
    views = mw.MultiView([mw.Resize((16, 16)), [mw.CenterCrop(200), mw.Resize(32)]])
    [((whole, centre), labels)] = mw.Loader(tmp_path, views, batch_size=2, cache=False)
    assert decodings == [(160, 120)] * 2
    assert (whole.shape, centre.shape, labels.tolist()) == ((2, 3, 16, 16), (2, 3, 32, 32), [0, 1])


def on_ranks(monkeypatch, loaders, function):
    """Call `function` with each rank's loader, with another global seed for each."""
    results = []
    for rank, loader in enumerate(loaders):
        monkeypatch.setattr(World, "current", lambda rank=rank: World(rank, len(loaders)))
        results.append(function(loader))
    return results


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    ("count", "ranks", "batch_size"), [(16, 1, 4), (17, 1, 4), (16, 2, 4), (17, 2, 4), (17, 3, 2), (19, 2, 4)]
)
def test_ranks_get_disjoint_shares_and_equal_numbers_of_batches(monkeypatch, count, ranks, batch_size, drop_last):
    loaders = [
        mw.Loader(numbered(count), batch_size=batch_size, shuffle=True, drop_last=drop_last, workers=0)
        for _ in range(ranks)
    ]

    def take_exactly_len(loader):
        iterator = iter(loader)
        return [next(iterator)[1].tolist() for _ in range(len(loader))]

    on_ranks(monkeypatch, loaders, len)
    next(iter(loaders[-1]))  # One rank looks at a batch.
    epochs = [on_ranks(monkeypatch, loaders, take) for take in (take_exactly_len, take_exactly_len, labels_of)]
    for shares in epochs:
        used = [label for batches in shares for batch in batches for label in batch]
        assert len(used) == len(set(used)) == (count - count % (ranks * batch_size) if drop_last else count)
        assert [len(batches) for batches in shares] == on_ranks(monkeypatch, loaders, len) == [len(shares[0])] * ranks
        assert [sum(map(len, batches)) for batches in shares] == on_ranks(
            monkeypatch, loaders, lambda each: len(each.sampler)
        )
        assert all(0 < len(batch) <= batch_size for batches in shares for batch in batches)
    assert len({str(shares[0]) for shares in epochs}) == 3


def test_ranks_with_samplers_or_alone(monkeypatch):
    def shares(**options):
        loaders = [mw.Loader(numbered(5), batch_size=options.pop("batch_size", 5), **options)] * 2
        return on_ranks(monkeypatch, loaders, labels_of)

    assert shares(distributed=False) == [[[0, 1, 2, 3, 4]]] * 2
    assert shares(sampler=[4, 4, 0, 1]) == [[[4, 0]], [[4, 1]]]
    assert shares(sampler=DistributedSampler(range(5), 2, 1, shuffle=False)) == [[[1, 3, 0]]] * 2
    assert shares(batch_size=1) == [[[0], [2], [4]], [[1], [3], [1]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"num_workers": 2}, "Did you mean 'workers'"),
        ({"shuffle": True, "sampler": [0]}, "sampler"),
        ({"split": "val"}, "split"),
        ({"transform": "augmix"}, "callable"),
        ({"data": iter([])}, "can be indexed"),
        ({"data": []}, "empty"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mw.Loader(**{"data": numbered(2)} | arguments)
