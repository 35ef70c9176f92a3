"""The tests that run on the pretend device. test_pretend_device.py starts them, in a process of their own."""

import copy
import functools
from contextlib import suppress

import numpy as np
import pytest
import timm
import torch
from devices.pretend_device import DEVICE, DeviceFault, take_syncs
from helpers import TINY, model_spec, noise, seeded, small_net, tinted
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

import mixwell as mw
from mixwell.evaluation.predictor import Predictor
from mixwell.methods.registry import GROUPS
from mixwell.models.providers.base import NetworkConfig
from mixwell.models.providers.dinov2 import VARIANTS, _Network
from mixwell.transforms.base import Transform
from mixwell.transforms.mixer import Mixer

ON_DEVICE = TINY | {"device": DEVICE.type, "epochs": 1, "batch_size": 6}
SEARCH_STEPS = 2
SYNCS_IN_A_STEP = {"augmax": 1 + SEARCH_STEPS, "augmax-released": 1 + SEARCH_STEPS}
"""AugMax checks its targets, and asks at each step of its search which images have stopped. No other method waits."""
ARGUMENTS = {
    mw.CenterCrop: (14,),
    mw.ColorJitter: (0.4, 0.4, 0.4, 0.2),
    mw.Compose: ([mw.RandomResizedCrop(9), mw.RandomApply([mw.AugMix()]), mw.RandomErasing(value="random")],),
    mw.GaussianBlur: (5,),
    mw.Normalize: (0.5, 0.25),
    mw.RandomAffine: (30, (0.1, 0.1), None, 10, "bilinear"),
    mw.RandomApply: ([mw.RandomGrayscale(1)],),
    mw.RandomCrop: (10, 3, False, 0, "reflect"),
    mw.RandomResizedCrop: (8,),
    mw.RandomRotation: (30,),
    mw.RandomSolarize: (0.5,),
    mw.Resize: (20,),
}
TRANSFORMS = [
    public
    for public in map(vars(mw).get, mw.__all__)
    if isinstance(public, type) and issubclass(public, Transform) and public not in (mw.AugMax, mw.MultiView, mw.OneOf)
]


with suppress(ImportError, AttributeError):  # Listing the ONNX operators anew is half the time of each export.
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))


def ones(*shape, **keywords):
    return torch.ones(shape, device=DEVICE, **keywords)


def two_stages(classes=3):
    return nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.ReLU(), *small_net(classes, channels=4))


class SyncsByStep(mw.Callback):
    def __init__(self):
        self.syncs = []

    def on_step(self, run, step):
        assert step.loss.device == DEVICE
        self.syncs.append(take_syncs())


# The device itself.

FAULTS = {
    "mixed devices": [
        lambda: ones(2) + torch.ones(2),
        lambda: torch.cat([torch.ones(2), ones(2)]),
        lambda: torch.ones(2)[ones(1, dtype=torch.int64)],
        lambda: torch.zeros(()).add_(ones()),
        lambda: nn.Linear(2, 2)(ones(1, 2)),
    ],
    "CPU generator": [
        lambda: ones(2).normal_(generator=seeded()),
        lambda: torch.rand(2, device=DEVICE, generator=seeded()),
    ],
    "numpy": [lambda: ones(2).numpy(), lambda: np.asarray(ones(2))],
    "float64": [
        lambda: ones(2).double(),
        lambda: torch.from_numpy(np.ones(2)).to(DEVICE),
        lambda: torch.as_tensor(np.ones(2), device=DEVICE),
    ],
    "32 bits": [lambda: torch.randint(2**62, (2,), device=DEVICE), lambda: ones(2, dtype=torch.int64).random_()],
    "antialiased": [
        lambda: interpolate(ones(1, 1, 4, 4, requires_grad=True), 2, mode="bilinear", antialias=True).sum().backward()
    ],
}


@pytest.mark.parametrize("message", FAULTS)
def test_planted_faults_are_caught(message):
    for fault in FAULTS[message]:
        with pytest.raises(DeviceFault, match=message):
            fault()


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[x > 0],
        lambda x: x[torch.arange(2)],
        lambda x: torch.equal(x, x),
        lambda x: torch.ones(2).to(x.device),
        lambda x: torch.tensor([1, 2], device=x.device),
    ],
)
def test_planted_syncs_are_counted(wait):
    x = ones(2)
    take_syncs()
    wait(x * 2 + torch.tensor(1))
    assert take_syncs() == ["on_device.<lambda>"]


# The commands.


@pytest.mark.parametrize("method", GROUPS["all"])
def test_every_method_trains_scores_and_predicts(method, folder, tmp_path):
    options = {method: {"steps": SEARCH_STEPS, "tau": SEARCH_STEPS}} if method in SYNCS_IN_A_STEP else {}
    steps = SyncsByStep()
    train = functools.partial(mw.train, folder, model=two_stages, out=tmp_path, callbacks=[steps], **ON_DEVICE)
    [result] = train(method=method, options=options)["runs"]
    _, *middle, last = steps.syncs  # The first step checks the model, and fills caches.
    assert len(middle) >= 2
    for syncs in middle:
        assert len(syncs) == SYNCS_IN_A_STEP.get(method, 0), syncs
    assert len(last) == SYNCS_IN_A_STEP.get(method, 0) + 1, last  # It checks that the loss is finite.

    on_cpu, on_device = mw.load(tmp_path, model=two_stages), mw.load(tmp_path, model=two_stages).to(DEVICE)
    scores = mw.evaluate(on_device, folder, corruptions=["contrast"], severities=[3])
    assert scores.nll == pytest.approx(result["nll"], abs=1e-5)
    assert scores.errors["contrast"]
    file = next(folder.rglob("*.png"))
    [predicted], [expected] = mw.predict(on_device, file), mw.predict(on_cpu, file)
    assert predicted.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
    if method in ("none", "augmax"):  # The export reads the stored weights, with one set of norm layers or two.
        assert mw.export(tmp_path, model=two_stages).exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "muon", "ema": True, "clip_grad": 1.0, "method": "trivialaugment+mixup+cutmix"},
        {"optimizer": "adamw", "balance": True, "label_smoothing": 0.1, "method": "cutmix"},
    ],
)
def test_other_settings_resume_and_add_no_sync(settings, folder, tmp_path):
    class Stop(mw.Callback):
        def on_epoch(self, run, epoch):
            raise KeyboardInterrupt

    train = functools.partial(mw.train, folder, model=two_stages, out=tmp_path, **ON_DEVICE | settings | {"epochs": 2})
    with pytest.raises(KeyboardInterrupt):
        train(callbacks=[Stop()])
    steps = SyncsByStep()
    train(callbacks=[steps])
    assert steps.syncs[1] == []


def test_a_frozen_backbone_with_cached_features(folder, tmp_path):
    train = functools.partial(mw.train, folder, model=two_stages, freeze=True, **ON_DEVICE)
    [on_device], [on_cpu] = (train(out=tmp_path / name, device=name)["runs"] for name in (DEVICE.type, "cpu"))
    assert on_device["nll"] == pytest.approx(on_cpu["nll"], abs=1e-4)


def test_cross_validated_heads_on_cached_views(folder, tmp_path):
    settings = ON_DEVICE | {"model": two_stages, "views": 1, "methods": "cutmix", "corruptions": ["fog"], "samples": 2}
    [on_device], [on_cpu] = (
        mw.compare(folder, out=tmp_path / name, **settings | {"device": name})["runs"] for name in (DEVICE.type, "cpu")
    )
    assert on_device["corrupted_nll"] == pytest.approx(on_cpu["corrupted_nll"], abs=1e-4)


def test_a_comparison_of_the_default_network(folder, tmp_path):
    results = mw.compare(folder, methods=["none"], corruptions=["fog"], samples=2, out=tmp_path, **ON_DEVICE)
    assert results["runs"][0]["errors"]["fog"]
    assert mw.predict(tmp_path, next(folder.rglob("*.png")), device=DEVICE.type)[0].label


def test_a_model_that_is_on_the_device_already(folder, tmp_path):
    model = two_stages().to(DEVICE)
    mw.train(folder, model=model, method="manifold-mixup", out=tmp_path, **ON_DEVICE)
    assert mw.export(tmp_path, model=model).exists()


@pytest.mark.parametrize("model", [small_net(2), nn.Sequential(small_net(1), nn.Sigmoid())])
def test_scores_equal_those_of_the_cpu(model):
    images = [(tinted(index % 2, index), index % 2) for index in range(12)]
    evaluate = functools.partial(
        mw.evaluate, dataset=images[:6], validation=images[6:], corruptions=["snow"], severities=[1]
    )
    expected, scores = evaluate(model), evaluate(model.to(DEVICE))
    assert scores.nll == pytest.approx(expected.nll, abs=1e-5)
    assert scores.errors == expected.errors


def test_scoring_waits_once_for_a_batch():
    predictor = Predictor(small_net().to(DEVICE), 0.5, 0.25, DEVICE, batch_size=2)
    take_syncs()
    predictor(noise(7, 3, 8, 8))
    assert len(take_syncs()) == 1


def test_training_images_that_are_kept_on_the_device(folder):
    loader = model_spec(folder, image_size=16, batch_size=6, flip=True).train_loader
    expected, _ = loader[0]
    loader._pixels = loader._pixels.to(DEVICE)  # As on CUDA.
    take_syncs()
    images, _ = loader[0]
    assert take_syncs() == []
    assert torch.equal(images.cpu(), expected)


# The user's own loop.


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16])
@pytest.mark.parametrize("transform_class", TRANSFORMS)
def test_every_transform_gives_what_the_cpu_gives(transform_class, dtype):
    images, labels = noise(6, 3, 12, 16), torch.arange(6)
    if dtype != torch.uint8:
        images = (images / 255).to(dtype)
    if issubclass(transform_class, Mixer):
        transform = mw.OneOf([transform_class(num_classes=6), mw.Mixup(num_classes=6)], weights=[0.9, 0.1])
    else:
        transform = transform_class(*ARGUMENTS.get(transform_class, ()))
    expected = transform(images, labels, generator=seeded())
    for labels_device in "cpu", DEVICE:
        outputs = transform(images.to(DEVICE), labels.to(labels_device), generator=seeded())
        assert outputs[0].device == DEVICE
        torch.testing.assert_close([output.cpu() for output in outputs], list(expected))
    if dtype == torch.uint8:
        images = images.to(DEVICE)
        take_syncs()
        transform(images, labels, generator=seeded())
        assert take_syncs() == []


@pytest.mark.parametrize("transform_class", [public for public in TRANSFORMS if issubclass(public, Mixer)])
def test_gradients_pass_through_every_mixer(transform_class):
    gradients = []
    for device in "cpu", DEVICE:
        images = (noise(4, 3, 8, 8) / 255).to(device).requires_grad_()
        mixed, _ = transform_class(num_classes=4)(images, torch.arange(4), generator=seeded())
        gradients.append(torch.autograd.grad(mixed.square().sum(), images)[0].cpu())
    torch.testing.assert_close(*gradients)


def test_a_list_of_sizes_and_the_loader(folder):
    images, crop = [noise(3, 12, 16), noise(3, 20, 9)], mw.Compose([mw.RandomResizedCrop(8), mw.Normalize(0.5, 0.25)])
    batch = crop([image.to(DEVICE) for image in images], generator=seeded())
    assert torch.equal(batch.cpu(), crop(images, generator=seeded()))

    steps = [crop, mw.RandomErasing(), mw.CutMix(num_classes=3)]
    loaders = (mw.Loader(folder, steps, batch_size=16, seed=0, device=device) for device in (DEVICE, "cpu"))
    for batch, expected in zip(*loaders, strict=True):
        assert [tensor.device for tensor in batch] == [DEVICE, DEVICE]
        torch.testing.assert_close([tensor.cpu() for tensor in batch], list(expected))


def test_a_generator_on_the_device():
    transform, images = mw.AugMix(), noise(4, 3, 8, 8).to(DEVICE)
    first, again, other = (transform(images, generator=torch.Generator(DEVICE).manual_seed(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("method", ["mixup", "augmax"])
@pytest.mark.parametrize(
    ("labels", "keywords"),
    [
        (torch.arange(4) % 3, {"loss": nn.MultiMarginLoss()}),
        (torch.arange(4) % 3, {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]))}),
        (torch.arange(4) % 3, {"class_counts": [9, 3, 1], "label_smoothing": 0.1}),
        (torch.eye(4)[:, :3], {"loss": binary_cross_entropy_with_logits}),
    ],
)
def test_other_losses_equal_those_of_the_cpu(method, labels, keywords):
    objective, images = mw.Objective(small_net(), method, num_classes=3, **keywords), noise(4, 3, 8, 8)
    on_device = copy.deepcopy(objective).to(DEVICE)
    loss = on_device(images.to(DEVICE), labels.to(DEVICE), generator=seeded()).loss
    loss.backward()
    assert loss.item() == pytest.approx(objective(images, labels, generator=seeded()).loss.item(), abs=1e-4)


def test_augmax_searches_through_the_default_network_for_photographs():
    transformer = timm.create_model("vit_small_patch14_dinov2", num_classes=0, img_size=28, depth=4, embed_dim=12)
    convnext = timm.create_model("convnext_tiny", num_classes=0, depths=(1,) * 4, dims=(8,) * 4)
    network = _Network(transformer, convnext, VARIANTS["dinov2-convnext-160"], NetworkConfig("abc", 40))
    images = noise(2, 3, 40, 40)
    nn.init.normal_(network.head.weight)
    search = functools.partial(mw.AugMax(steps=1, tau=None), labels=torch.arange(2))
    expected = search(network, images, generator=seeded())
    torch.testing.assert_close(search(network.to(DEVICE), images.to(DEVICE), generator=seeded()).cpu(), expected)


def test_the_public_functions_of_logits_and_images():
    logits, labels = torch.randn(200, 3), torch.arange(200) % 3
    assert mw.fit_temperature(logits.to(DEVICE), labels.to(DEVICE)) == mw.fit_temperature(logits, labels)
    assert mw.calibration(logits.to(DEVICE), labels.to(DEVICE)) == mw.calibration(logits, labels)
    assert mw.js_divergence(logits.to(DEVICE), -logits.to(DEVICE)).item() == mw.js_divergence(logits, -logits).item()
    images = noise(2, 3, 16, 16)
    corrupted = mw.corrupt(images.to(DEVICE), "fog", generator=seeded())
    assert torch.equal(corrupted, mw.corrupt(images, "fog", generator=seeded()).to(DEVICE))


@pytest.mark.parametrize("same_views", [False, True])
def test_a_student_and_its_teacher(folder, tmp_path, same_views):
    mw.train(folder, model=small_net, out=tmp_path / "teacher", **TINY | {"epochs": 1})
    teacher = mw.load(tmp_path / "teacher", model=small_net)
    settings = {"teacher": teacher, "same_views": same_views, "method": "cutmix", "balance": True, "image_size": 12}
    [result] = mw.train(folder, model=small_net, out=tmp_path / "student", **ON_DEVICE | settings)["runs"]
    assert teacher.mean.device.type == DEVICE.type
    assert 0 < result["history"][0]["loss"] < 10
