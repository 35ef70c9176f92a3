"""The user's own networks that are partly frozen, or that take one channel."""

import pytest
import torch
from helpers import TINY, model_spec, noise, small_net, to_pil
from torch import nn

import mixwell as mw
from mixwell.models.finetune import train_unfrozen_layers
from mixwell.models.providers import NetworkConfig, provider_for


class WithBackbone(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.BatchNorm2d(4, affine=False)
        )
        self.norm, self.dropout, self.head = nn.BatchNorm2d(4), nn.Dropout(), nn.Linear(4, classes)

    def forward(self, images):
        return self.head(self.dropout(self.norm(self.backbone(images)).mean((2, 3))))


BACKBONE = {"backbone", "backbone.0", "backbone.1", "backbone.2", "backbone.3"}


@pytest.mark.parametrize(
    ("prepare", "in_eval_mode"),
    [
        (lambda network: network.backbone.requires_grad_(False).eval(), BACKBONE),
        (lambda network: network.eval().backbone.requires_grad_(False), BACKBONE),
        (lambda network: network.backbone[1:].requires_grad_(False).eval(), BACKBONE - {"backbone", "backbone.0"}),
        (lambda network: network.norm.eval(), {"norm"}),
        (lambda network: network.backbone.requires_grad_(False), set()),
        (lambda network: network.backbone.eval(), set()),  # As transformers' from_pretrained returns it.
        (lambda network: network.eval(), set()),
    ],
)
def test_only_the_layers_that_were_frozen_stay_in_eval_mode(prepare, in_eval_mode):
    prepare(network := WithBackbone())
    train_unfrozen_layers(network)
    assert {name for name, layer in network.named_modules() if not layer.training} == in_eval_mode


def with_frozen_backbone(classes):
    network = WithBackbone(classes)
    network.backbone[1].running_mean += 0.3
    network.backbone.requires_grad_(False).eval()
    return network


class Interrupt(mw.Callback):
    def on_epoch(self, run, epoch):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("model", "settings"), [(with_frozen_backbone(3), {}), (with_frozen_backbone, {"method": "afa", "ema": True})]
)
def test_a_frozen_backbone_keeps_its_statistics_also_when_resumed(model, settings, folder, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        mw.train(folder, model=model, out=tmp_path, callbacks=[Interrupt()], **TINY | settings)
    mw.train(folder, model=model, out=tmp_path, same_code=True, **TINY | settings)
    network = mw.load(tmp_path, model=model).network
    expected = dict(with_frozen_backbone(3).backbone.named_buffers())
    torch.testing.assert_close(dict(network.backbone.named_buffers()), expected, rtol=0, atol=0)
    assert network.norm.running_mean.any()


def test_a_wholly_frozen_network_is_told_about_freeze(folder, tmp_path):
    with pytest.raises(ValueError, match=r"nothing to train.*--freeze"):
        mw.train(folder, model=small_net().requires_grad_(False).eval(), out=tmp_path, **TINY)


def grey_net(classes):
    return small_net(classes, channels=1)


def test_a_network_of_one_channel_trains_on_grey_images_and_ships(tmp_path):
    data = [(noise(1, 16, 16, seed=index, high=100) + 150 * (index % 2), index % 2) for index in range(40)]
    settings = TINY | {"model": grey_net, "method": "cutmix", "epochs": 6, "lr": 0.05, "out": tmp_path}
    results = mw.train(data, **settings)
    assert results["runs"][0]["accuracy"] == 1
    assert mw.train(data, **settings) == results  # Its fingerprint is the same, so it needs no `same_code`.

    model, plain, image = mw.load(tmp_path, model=grey_net), grey_net(2).eval(), data[1][0]
    plain.load_state_dict(model.network.state_dict())
    expected = plain((image[None] / 255 - model.mean[0]) / model.std[0])
    torch.testing.assert_close(model(model.preprocess(image)[None]), expected)
    to_pil(image).save(tmp_path / "new.png")
    assert mw.predict(tmp_path, tmp_path / "new.png", model=grey_net)[0].label == "1"
    assert mw.export(tmp_path, model=grey_net).exists()


class Mlp(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.head = nn.Linear(16 * 16, classes)

    def forward(self, images):
        return self.head(images.view(-1, 16 * 16))


@pytest.mark.parametrize(
    ("model", "is_grey"),
    [
        (grey_net, True),
        (Mlp, True),
        (lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(16 * 16, classes)), True),
        (lambda classes: nn.Sequential(nn.Flatten(), nn.LazyLinear(classes)), False),
        (small_net, False),
    ],
)
def test_every_network_is_built_to_take_three_channels(model, is_grey):
    provider = provider_for(model)
    network = provider.build(NetworkConfig("ab", 16), load_weights=False)
    assert network(torch.rand(5, 3, 16, 16)).shape == (5, 2)
    assert provider.is_grey is is_grey


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (grey_net, "takes images of 1 channel, but 30 of 30 sampled training images are in colour"),
        (small_net(channels=4), "to have 4 channels.*mixwell gives it 3 channels"),
        (nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(2 * 26 * 26, 3)), "be multiplied.*--image-size"),
    ],
)
def test_the_message_names_the_channels_if_they_are_at_fault(network, message, folder, tmp_path):
    with pytest.raises(ValueError, match=message):
        mw.train(folder, model=network, out=tmp_path, **TINY)


def test_freezing_does_not_make_a_network_pretrained(folder):
    settings = model_spec(folder, model=small_net, freeze=True).settings
    assert settings.describe_initialisation() == "from its initial weights, with the backbone frozen"


def test_evaluate_says_how_to_score_a_network_of_one_channel(folder):
    from torchvision.transforms import v2

    with pytest.raises(ValueError, match="Grayscale"):
        mw.evaluate(small_net(channels=1), folder, corruptions=[])
    assert mw.evaluate(small_net(channels=1), folder, preprocess=v2.Grayscale(), corruptions=["fog"], samples=1).errors
