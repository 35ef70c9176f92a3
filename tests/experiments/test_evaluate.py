import types
import weakref

import numpy as np
import pytest
import torch
from helpers import from_pil, noise, seeded, small_net, tinted, to_pil, write_classes
from PIL import Image
from torch import nn
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing
from mixwell.evaluation.corruptions import BENCHMARK, HELD_OUT
from mixwell.evaluation.mce import ALEXNET, ErrorRates, with_mce
from mixwell.evaluation.predictor import Predictor
from mixwell.models.classifier import Classifier
from mixwell.runs.scores import Scores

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
    unused = {"ece": 0, "rms_calibration_error": 0, "nll": 0, "brier": 0, "reliability": []}
    errors, protocol = {"a": {"1": 0.4}, "b": {"1": 0.3}}, {"corruptions": {"averaged": ["a", "b"]}}
    ours = Scores(accuracy=0.9, errors=errors, protocol=protocol, **unused)
    scores = with_mce(ours, ErrorRates(0.4, {"a": 0.8, "b": 0.5}), "theirs")
    assert (scores.mce, scores.relative_mce) == pytest.approx((0.55, (0.3 / 0.4 + 0.2 / 0.1) / 2))
    assert np.mean(list(ALEXNET.corrupted.values())) == pytest.approx(0.788993, abs=1e-6)
    plain = mw.evaluate(Tint(), DATA, corruptions=["frost", "saturate"])
    assert plain.mce is None
    assert plain.mean_corruption_error == pytest.approx(np.mean(list(plain.errors["frost"].values())))
    model = small_net()
    named = mw.evaluate(model, DATA, corruptions=["fog"], baseline="alexnet")
    assert named.mce == pytest.approx(named.mean_corruption_error / 0.819324)
    assert named.mce > 0
    assert mw.evaluate(model, DATA, corruptions=["fog"], baseline=named).mce == 1
    with pytest.raises(ValueError, match="other corrupted images"):
        mw.evaluate(model, DATA, corruptions=["fog"], baseline=named, seed=1)


def test_generated_corruptions_say_so():
    scores = mw.evaluate(Tint(), DATA, samples=7, seed=4)
    protocol = scores.protocol["corruptions"]
    assert scores.accuracy == 1
    assert list(scores.errors) == list(BENCHMARK)
    assert scores.protocol["images"] == 12
    assert [protocol[key] for key in ("source", "table", "seed", "images", "partial")] == [
        "generated",
        32,
        4,
        12,
        False,
    ]
    assert protocol["per_image"] == 7 * 75 // 12
    assert "CIFAR" not in str(scores.to_dict())


def test_the_images_do_not_depend_on_the_batch_size_or_the_other_corruptions():
    first, second = Tint(), Tint()
    mw.evaluate(first, DATA, corruptions=["snow"], severities=[2])
    mw.evaluate(second, DATA, corruptions=["fog", "snow"], severities=[1, 2], batch_size=5)
    assert torch.equal(first.inputs[-1], torch.cat(second.inputs)[-len(DATA) :])


def test_the_model_and_the_global_generator_are_left_alone():
    model = small_net()
    state = torch.get_rng_state()
    mw.evaluate(model, DATA, corruptions=["snow"])
    assert model.training
    assert model[1].num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())


def test_normalisation():
    model = Tint()
    mw.evaluate(model, [(to_pil(image), label) for image, label in DATA], mean=0.5, std=0.25, corruptions=[])
    torch.testing.assert_close(model.inputs[-1][0], (DATA[0][0] / 255 - 0.5) / 0.25)
    with pytest.raises(ValueError, match="give mean= and std="):
        mw.evaluate(model, TensorDataset(torch.randn(4, 3, 8, 8), torch.zeros(4).long()))


def test_the_temperature_comes_from_validation_images():
    validation = [(image, label if i % 4 else (label + 1) % 3) for i, (image, label) in enumerate(DATA)]
    others = [(tinted(i % 3, 100 + i), i % 3) for i in range(12)]
    scores = mw.evaluate(Tint(), others, validation=validation, corruptions=["fog"])
    logits = Tint()(torch.stack([image for image, _ in DATA]) / 255)
    best = mw.fit_temperature(logits, torch.tensor([k for _, k in validation]))
    assert scores.temperature == pytest.approx(best ** (12**2 / (12**2 + 16**2)), rel=1e-3)
    assert scores.scaled_nll > scores.nll
    assert mw.evaluate(Tint(), DATA, corruptions=[]).temperature is None


def test_a_cifar_c_folder(tmp_path):
    np.save(tmp_path / "labels.npy", np.array([0, 1] * 5, np.uint8))
    for name in BENCHMARK + HELD_OUT:  # Severity 2 has one wrong of its two; the held-out four have all wrong.
        tints = [0, 1, 2, 1, 0, 1, 0, 1, 0, 1] if name in BENCHMARK else [2] * 10
        np.save(tmp_path / f"{name}.npy", np.stack([np.array(to_pil(tinted(tint, 0))) for tint in tints]))
    scores = mw.evaluate(Tint(), DATA, released=tmp_path)
    assert scores.errors["fog"] == {"1": 0, "2": 0.5, "3": 0, "4": 0, "5": 0}
    assert scores.errors["spatter"]["1"] == 1
    assert scores.corrupted_accuracy == pytest.approx(0.9)
    assert [scores.protocol["corruptions"][key] for key in ("source", "images", "partial")] == ["released", 2, False]
    (tmp_path / "fog.npy").unlink()
    protocol = mw.evaluate(Tint(), DATA, released=tmp_path).protocol["corruptions"]
    assert protocol["partial"]
    assert protocol["missing"] == ["fog"]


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
    assert scores.protocol["images"] == 9
    assert scores.nll == pytest.approx(model.result["nll"], abs=1e-5)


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
    for dataset, validation in (tmp_path, tmp_path / "test"), (DATA, DATA), (DATA, Subset(DATA, [3])), (DATA, DATA[:]):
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


class Table(nn.Module):
    """Answers with the row of `outputs` that an image's first byte names."""

    def __init__(self, outputs, finish=lambda x: x):
        super().__init__()
        self.outputs, self.finish = torch.as_tensor(outputs).float(), finish

    def forward(self, x):
        return self.finish(self.outputs[(x[:, 0, 0, 0] * 255).round().long()] + 0 * x.mean())


def numbered(labels):
    return [(torch.full((3, 8, 8), index, dtype=torch.uint8), label) for index, label in enumerate(labels)]


def test_scores_that_cannot_flatter():
    scores = mw.evaluate(
        Table(3 * torch.eye(3)[[0] * 8 + [1, 0]]), numbered([0] * 7 + [1, 1, 2]), corruptions=[torch.clone]
    )
    assert scores.confusion == [[7, 0, 0], [1, 1, 0], [1, 0, 0]]
    assert scores.accuracy == 0.8
    assert (scores.recall, scores.precision) == ([1, 0.5, 0], [7 / 9, 1, None])
    assert scores.balanced_accuracy == 0.5
    assert (scores.majority_accuracy, scores.majority_balanced_accuracy) == (0.7, 1 / 3)
    assert np.array_equal(scores.corrupted_confusion, 5 * np.array(scores.confusion))
    assert scores.corrupted_balanced_accuracy == 0.5
    assert scores.selective_accuracy == [0.8] * 50


@pytest.mark.parametrize("samples", [1, 3])
def test_clean_and_corrupted_figures_describe_the_same_images(samples):
    rng = np.random.default_rng(0)
    model, data = Table(rng.normal(size=(37, 3))), numbered(rng.integers(0, 3, 37).tolist())
    scores = mw.evaluate(model, data, corruptions=dict.fromkeys("abcdefghijklmno", torch.clone), samples=samples)
    assert scores.corrupted_accuracy == pytest.approx(scores.accuracy)
    assert scores.corrupted_recall == scores.recall


def test_a_condition_may_take_the_severity():
    model = Table(9 * torch.eye(2)[[0, 0, 0, 1, 1, 1]])
    scores = mw.evaluate(model, numbered([0]), corruptions={"up": lambda image, severity: image + severity})
    assert scores.errors == {"up": {"1": 0, "2": 0, "3": 1, "4": 1, "5": 1}}


@pytest.mark.parametrize(
    "finish",
    [
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: types.SimpleNamespace(logits=z),
        lambda z: z[:, 1:] - z[:, :1],
        lambda z: z[:, 1] - z[:, 0],
        lambda z: (z[:, 1:] - z[:, :1]).sigmoid().flatten(),
    ],
)
@pytest.mark.parametrize("scale", [3, -0.1], ids=["sure", "small"])
def test_however_a_model_ends_its_scores_are_right(finish, scale):
    logits = torch.randn(40, 2, generator=seeded()) * scale + torch.tensor([0, 0.5])
    labels = torch.arange(40) % 2
    scores = mw.evaluate(Table(logits, finish), numbered(labels), corruptions=[])
    wanted = mw.calibration(logits, labels)
    assert (scores.accuracy, scores.ece, scores.nll) == pytest.approx(
        (wanted.accuracy, wanted.ece, wanted.nll), abs=1e-3
    )


@pytest.mark.parametrize("labels", [[0, 0, 0, 1], [0, 1, 1, 1], [0, 0, 1, 1]])
@pytest.mark.parametrize("gap", [0.2, 12])
def test_four_validation_images_leave_the_temperature_near_one(labels, gap):
    data = numbered([*labels, 0])
    assert 0.8 < mw.evaluate(Table([[gap, 0]] * 5), data[4:], validation=data[:4], corruptions=[]).temperature < 1.25


def test_preprocess_is_used_on_a_released_tree(tmp_path):
    write_classes(tmp_path / "c/fog/1", count=1, size=(30, 40))
    model = Tint()
    mw.evaluate(
        model, write_classes(tmp_path / "clean", count=1), released=tmp_path / "c", preprocess=lambda x: x[:, :9, :9]
    )
    assert {tuple(batch.shape[2:]) for batch in model.inputs} == {(9, 9)}


def test_the_protocol_says_which_classes_compete():
    model, data = Table([[1, 0, 5, 0], [0, 1, 5, 0]]), numbered([0, 1])
    every, some = (mw.evaluate(model, data, corruptions=[], restrict_classes=flag) for flag in (False, True))
    assert (every.accuracy, every.protocol["competing_classes"]) == (0, 4)
    assert "--restrict-classes" in every.protocol["notes"][0]
    assert (some.accuracy, some.protocol["competing_classes"]) == (1, 2)
    assert some.nll == pytest.approx(np.log1p(np.exp(-1)))


def test_past_a_limit_no_logits_are_kept(monkeypatch):
    """So memory does not grow with images × classes, for the temperature either."""
    monkeypatch.setattr("mixwell.task.multiclass._MAX_RANKED_LOGITS", 250 * 2500)
    monkeypatch.setattr("mixwell.experiments.calibrate.MAX_STORED_LOGITS", 250 * 2500)
    kept, largest = weakref.WeakSet(), [0]
    call = Predictor.__call__

    def watched(self, images):
        kept.add(logits := call(self, images))
        largest[0] = max(largest[0], sum(map(len, kept)))
        return logits

    monkeypatch.setattr(Predictor, "__call__", watched)
    data = [(noise(3, 4, 4, seed=i), i) for i in range(1500)]
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2500))
    scores = mw.evaluate(model, data[:750], validation=data[750:], corruptions=["contrast"], severities=[1])
    assert largest[0] <= 250
    assert scores.confusion is None
    assert scores.auroc is None
    assert len(scores.recall) == 2500


@pytest.mark.parametrize("order", [sorted(map(str, range(12))), list(map(str, range(12)))], ids=["text", "number"])
def test_numbered_folders_in_either_order(tmp_path, order):
    for output, name in enumerate(order):
        (tmp_path / name).mkdir()
        to_pil(numbered(range(12))[output][0]).save(tmp_path / name / "x.png")
    assert mw.evaluate(Table(9 * torch.eye(12)), tmp_path, corruptions=[]).accuracy == 1
