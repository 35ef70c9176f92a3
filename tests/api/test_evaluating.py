import numpy as np
import pytest
import torch
from helpers import from_pil, noise, small_net, tinted, to_pil, write_classes
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing
from mixwell.evaluation.corruptions import BENCHMARK, NAMES
from mixwell.evaluation.scores import ALEXNET, Baseline
from mixwell.models.classifier import Classifier

DATA = [(tinted(i % 3, i), i % 3) for i in range(12)]


class Tint(nn.Module):
    """Predicts the strongest channel, and remembers what it saw."""

    def __init__(self):
        super().__init__()
        self.inputs = []

    def forward(self, x):
        self.inputs.append(x)
        return x.mean((2, 3)) * 10


def test_a_mean_error_is_not_an_mce():
    ours, theirs = Baseline("ours", 0.1, {"a": 0.4, "b": 0.3}), Baseline("alexnet", 0.4, {"a": 0.8, "b": 0.5})
    assert theirs.ratios(ours, ["a", "b"]) == pytest.approx({"mce": 0.55, "relative_mce": (0.3 / 0.4 + 0.2 / 0.1) / 2})
    assert np.mean(list(ALEXNET.errors.values())) == pytest.approx(0.788993, abs=1e-6)
    plain = mw.evaluate(Tint(), DATA, corruptions=["frost", "saturate"])
    assert plain.mce is None and plain.mean_corruption_error == pytest.approx(
        np.mean(list(plain.errors["frost"].values()))
    )
    model = small_net()
    named = mw.evaluate(model, DATA, corruptions=["fog"], baseline="alexnet")
    assert named.mce == pytest.approx(named.mean_corruption_error / 0.819324) and named.mce > 0
    assert mw.evaluate(model, DATA, corruptions=["fog"], baseline=named).mce == 1
    with pytest.raises(ValueError, match="other corrupted images"):
        mw.evaluate(model, DATA, corruptions=["fog"], baseline=named, seed=1)


def test_generated_corruptions_say_so():
    scores = mw.evaluate(Tint(), DATA, samples=7, seed=4)
    protocol = scores.protocol["corruptions"]
    assert scores.accuracy == 1 and list(scores.errors) == list(BENCHMARK) and scores.protocol["images"] == 12
    assert [protocol[key] for key in ("source", "table", "seed", "images", "partial")] == ["generated", 32, 4, 7, False]
    assert "CIFAR" not in str(scores.to_dict())


def test_the_images_do_not_depend_on_the_batch_size_or_the_other_corruptions():
    first, second = Tint(), Tint()
    mw.evaluate(first, DATA, corruptions=["snow"], severities=[2])
    mw.evaluate(second, DATA, corruptions=["fog", "snow"], severities=[1, 2], batch_size=5)
    assert torch.equal(first.inputs[-1], torch.cat(second.inputs[-3:]))


def test_the_model_and_the_global_generator_are_left_alone():
    model = small_net()
    state = torch.get_rng_state()
    mw.evaluate(model, DATA, corruptions=["snow"])
    assert model.training and model[1].num_batches_tracked == 0 and torch.equal(state, torch.get_rng_state())


def test_normalisation():
    model = Tint()
    mw.evaluate(model, [(to_pil(image), label) for image, label in DATA], mean=0.5, std=0.25, corruptions=[])
    torch.testing.assert_close(model.inputs[0][0], (DATA[0][0] / 255 - 0.5) / 0.25)
    with pytest.raises(ValueError, match="give mean= and std="):
        mw.evaluate(model, TensorDataset(torch.randn(4, 3, 8, 8), torch.zeros(4).long()))


def test_the_temperature_comes_from_validation_images():
    validation = [(image, label if i % 4 else (label + 1) % 3) for i, (image, label) in enumerate(DATA)]
    scores = mw.evaluate(Tint(), DATA, validation=validation, corruptions=["fog"])
    logits = Tint()(torch.stack([image for image, _ in DATA]) / 255)
    assert scores.temperature == pytest.approx(
        mw.fit_temperature(logits, torch.tensor([k for _, k in validation])), rel=1e-3
    )
    assert scores.scaled_nll > scores.nll and mw.evaluate(Tint(), DATA, corruptions=[]).temperature is None


def test_a_cifar_c_folder(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([0, 1] * 5, np.uint8))
    for name in NAMES:  # Severity 2 has one wrong of its two; the held-out four have all wrong.
        tints = [0, 1, 2, 1, 0, 1, 0, 1, 0, 1] if name in BENCHMARK else [2] * 10
        np.save(tmp_path / f"{name}.npy", np.stack([np.array(to_pil(tinted(tint, 0))) for tint in tints]))
    scores = mw.evaluate(Tint(), DATA, released=tmp_path)
    assert scores.errors["fog"] == {"1": 0, "2": 0.5, "3": 0, "4": 0, "5": 0} and scores.errors["spatter"]["1"] == 1
    assert scores.corrupted_accuracy == pytest.approx(0.9)
    assert [scores.protocol["corruptions"][key] for key in ("source", "images", "partial")] == ["released", 2, False]
    (tmp_path / "fog.npy").unlink()
    protocol = mw.evaluate(Tint(), DATA, released=tmp_path).protocol["corruptions"]
    assert protocol["partial"] and protocol["missing"] == ["fog"]


def test_an_imagenet_c_tree_is_not_cropped_again(tmp_path):
    classes = ["n01", "n02", "n03"]
    for severity in range(1, 6):
        (folder := tmp_path / "c" / "weather" / "fog" / str(severity) / "n03").mkdir(parents=True)
        to_pil(tinted(2, 0, (224, 224))).save(folder / "x.JPEG")
    model = Classifier(Tint(), classes, Preprocessing(224, 0.875), [0], [1])
    scores = mw.evaluate(
        model, write_classes(tmp_path / "val", classes, count=1, size=(300, 400)), released=tmp_path / "c"
    )
    assert torch.equal(model.network.inputs[-1][0], from_pil(Image.open(folder / "x.JPEG")) / 255)
    assert scores.accuracy == scores.corrupted_accuracy == 1


def test_classes_are_matched_by_name(tmp_path):
    model = Classifier(Tint(), ["red", "green", "blue"], Preprocessing(16), [0], [1])
    assert mw.evaluate(model, write_classes(tmp_path, ["red", "green"], count=2), corruptions=[]).accuracy == 1
    with pytest.raises(ValueError, match="3 outputs but the data has 2 classes"):
        mw.evaluate(Tint(), tmp_path)
    with pytest.raises(ValueError, match="no class 'pink'"):
        mw.evaluate(model, write_classes(tmp_path, ["pink"], count=2))


def test_a_run_is_never_scored_on_what_it_trained_on(run, folder):
    model = mw.load(run)
    scores = mw.evaluate(model, folder, corruptions=[])
    assert scores.protocol["images"] == 9 and scores.nll == pytest.approx(model.result["nll"], abs=1e-5)


def test_images_of_several_sizes():
    data = [(noise(3, 8, 8), 0), (noise(3, 9, 9), 1)]
    with pytest.raises(ValueError, match="preprocess="):
        mw.evaluate(Tint(), data)
    assert mw.evaluate(Tint(), data, preprocess=lambda image: image[:, :8, :8], corruptions=[]).protocol["images"] == 2


def test_a_run_is_not_scored_on_its_training_images_in_a_dataset(run, folder):
    assert mw.evaluate(mw.load(run), ImageFolder(folder), corruptions=[]).protocol["images"] == 9


def test_the_temperature_is_never_fitted_on_scored_images(tmp_path):
    write_classes(tmp_path / "test", count=2)
    write_classes(tmp_path / "val", count=2, seed=50)
    assert mw.evaluate(Tint(), tmp_path / "test", validation=tmp_path, corruptions=[]).temperature == 1
    for dataset, validation in (tmp_path, tmp_path / "test"), (DATA, DATA):
        with pytest.raises(ValueError, match="none of those that are scored"):
            mw.evaluate(Tint(), dataset, validation=validation)


def test_released_labels_mean_the_right_classes(tmp_path):
    write_classes(tmp_path / "clean", ["0", "10", "2"], count=1)  # Red, green and blue.
    (tmp_path / "tree/fog/1/2").mkdir(parents=True)
    to_pil(tinted(2, 0)).save(tmp_path / "tree/fog/1/2/x.png")
    assert mw.evaluate(Tint(), tmp_path / "clean", released=tmp_path / "tree").corrupted_accuracy == 1
    np.save(tmp_path / "brightness.npy", np.stack([np.array(to_pil(tinted(2, 0)))] * 500))
    np.save(tmp_path / "labels.npy", np.full(500, 1))  # The second by number is "2".
    assert mw.evaluate(Tint(), tmp_path / "clean", released=tmp_path).corrupted_accuracy == 1
    with pytest.raises(ValueError, match="must mean other classes"):
        mw.evaluate(Tint(), DATA, released=tmp_path)
