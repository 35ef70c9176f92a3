"""Heat maps, on networks whose weights are set so that the right answer is known."""

import copy

import numpy as np
import pytest
import timm
import torch
from helpers import TINY, seeded
from PIL import Image
from torch import nn

import mixwell as mw
from mixwell.data.preprocessing import Preprocessing
from mixwell.models.classifier import Classifier
from mixwell.models.explain import iterate_explanations
from mixwell.models.feature_maps import FeatureRecorder
from mixwell.models.heat_maps import NoGradientError, heat_maps
from mixwell.models.inputs import list_images
from mixwell.models.networks import NETWORKS
from mixwell.models.onnx_classifier import OnnxClassifier
from mixwell.models.providers import dinov2
from mixwell.nn.mlp_head import MLPHead
from mixwell.report.overlay import overlay

RED, GREEN, BLUE = range(3)


def marked(*marks, shape=(32, 40), side=8):
    """Return a dark noisy image with a bright square for each (channel, top, left)."""
    image = torch.rand(3, *shape, generator=seeded()) * 0.1
    for channel, top, left in marks:
        image[channel, top : top + side, left : left + side] = 1
    return image


def peak(heat_map):
    return divmod(int(heat_map.argmax()), heat_map.shape[1])


def peak_cell(heat_map, side=8):
    """Return the top and left of the square that holds the peak."""
    return tuple(position // side * side for position in peak(heat_map))


def one_map(model, image, class_index=RED, **options):
    return heat_maps(model, image[None], torch.tensor([class_index]), **options)[0]


def colour_features(stride=4):
    conv = nn.Conv2d(3, 3, stride, stride, bias=False)
    conv.weight.data = torch.eye(3)[..., None, None].repeat(1, 1, stride, stride) / stride**2
    return conv


def colour_net(stride=4):
    """Each logit is the mean of one colour."""
    return nn.Sequential(colour_features(stride), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@torch.no_grad()
def colour_vit(shape=(32, 40), patch_size=8, depth=2, num_classes=3, **options):
    """Patch tokens hold their colour in channels 0 to 2. Uniform attention averages it into the logits' 4 to 6."""
    vit = timm.models.VisionTransformer(
        shape, patch_size, num_classes=num_classes, embed_dim=16, depth=depth, num_heads=1, **options
    )
    for name, parameter in vit.named_parameters():
        if "norm" not in name:
            parameter.zero_()
    vit.patch_embed.proj.weight[:3] = colour_features(patch_size).weight
    vit.pos_embed[..., 14:] = torch.tensor([2.0, -2.0])
    for block in vit.blocks:
        block.attn.qkv.weight[32:35, :3] = torch.eye(3)
        block.attn.proj.weight[4:7, :3] = torch.eye(3)
    if num_classes:
        vit.head.weight[:, 4:7] = torch.eye(3)
    return vit.eval()


def token_grids(model, shape):
    """Return the token of each cell, for every layer of a transformer."""
    images = torch.rand(1, 3, *shape).requires_grad_().clone()
    with FeatureRecorder(images) as recorder:
        output = model(images)
    [backbone] = recorder.backbones(output.sum())
    return [layer.to_grid(torch.arange(layer.activations.shape[1]).view(1, -1, 1))[0] for layer in backbone.tokens]


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def colour_classifier(preprocessing):
    return Classifier(colour_net(2), ["red", "green", "blue"], preprocessing, [0] * 3, [1] * 3).eval()


def photo_with_dot(x, y, size=(48, 32), colour="red"):
    image = Image.new("RGB", size)
    image.paste(colour, (x - 1, y - 1, x + 2, y + 2))
    return image


@pytest.mark.parametrize("make", [colour_net, colour_vit])
def test_each_class_peaks_on_its_own_mark(make):
    image = marked((RED, 8, 24), (GREEN, 16, 0))
    maps = heat_maps(make(), image.expand(2, -1, -1, -1), torch.tensor([RED, GREEN]))
    assert maps.shape == (2, 32, 40)
    assert maps.dtype == torch.float32
    assert [peak_cell(heat_map) for heat_map in maps] == [(8, 24), (16, 0)]
    assert maps.amax((1, 2)).tolist() == [1, 1]
    assert maps[0, 18:22, 2:6].max() == 0


@pytest.mark.parametrize("options", [{"depth": 1}, {"depth": 3, "reg_tokens": 4}, {"global_pool": "avg"}], ids=str)
def test_a_vit_peaks_on_the_bright_patch_wherever_it_lies(options):
    places = [(top, left) for top in range(0, 32, 8) for left in range(0, 40, 8)]
    images = torch.stack([marked((RED, *place)) for place in places])
    maps = heat_maps(colour_vit(**options), images, torch.full((20,), RED), batch_size=20)
    assert [peak_cell(heat_map) for heat_map in maps] == places


def test_register_tokens_are_not_taken_for_patches():
    grids = token_grids(colour_vit(reg_tokens=4), (32, 40))
    assert grids[-1].tolist() == torch.arange(5, 25).view(4, 5).tolist()


def test_tokens_are_found_in_any_order_and_without_a_convolution():
    def forward(images, embed, norm):
        by_column = images.unfold(2, 8, 8).unfold(3, 8, 8).permute(0, 3, 2, 1, 4, 5).flatten(3).flatten(1, 2)
        return norm(torch.cat([embed(by_column), torch.ones(len(images), 5, 6)], dim=1)).mean(1)

    [grid] = token_grids(Function(forward, nn.Linear(192, 6), nn.LayerNorm(6)), (32, 40))
    assert grid.tolist() == torch.arange(20).view(5, 4).T.tolist()


def test_merged_tokens_keep_their_place():
    def forward(images, embed, norm, merged_norm):
        tokens = norm(embed(images).flatten(2).transpose(1, 2))
        return merged_norm(tokens.view(-1, 4, 2, 5, 2, 3).transpose(2, 3).reshape(-1, 20, 12)).mean(1)

    grids = token_grids(Function(forward, colour_features(), nn.LayerNorm(3), nn.LayerNorm(12)), (32, 40))
    assert [grid.tolist() for grid in grids] == [
        torch.arange(80).view(8, 10).tolist(),
        torch.arange(20).view(4, 5).tolist(),
    ]


def test_an_attention_sink_is_not_the_peak():
    def add_sink(block, inputs, tokens):
        sink = torch.zeros(21, 16)
        sink[1, RED] = 100
        return tokens + sink

    vit = colour_vit(depth=3)
    vit.blocks[0].register_forward_hook(add_sink)
    assert peak_cell(one_map(vit, marked((RED, 16, 24)))) == (16, 24)


def test_a_patch_that_stands_out_from_the_start_is_no_sink():
    vit = colour_vit()
    vit.pos_embed.data *= 0.01
    assert peak_cell(one_map(vit, marked((RED, 16, 24)))) == (16, 24)


def test_the_rules_leave_the_logits_of_torchs_own_transformer_as_they_are():
    def forward(images, embed, encoder):
        return encoder(embed(images).flatten(2).transpose(1, 2))[:, 0]

    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
    model, images = Function(forward, nn.Conv2d(3, 8, 8, 8), encoder).eval(), marked()[None].requires_grad_()
    with FeatureRecorder(images):
        logits = model(images)
    torch.testing.assert_close(logits, model(images))
    assert one_map(model, marked()).max() == 1


def test_channels_last_feature_maps():
    def forward(images, embed, norm):
        fine = embed(images).permute(0, 2, 3, 1)
        merged = fine.unflatten(1, (4, 2)).unflatten(3, (5, 2)).mean((2, 4))
        return norm(merged).mean((1, 2))

    model = Function(forward, colour_features(), nn.LayerNorm(3, eps=1))
    assert peak_cell(one_map(model, marked((RED, 8, 24)))) == (8, 24)


@pytest.mark.parametrize("variant", ["dinov2-convnext-160", "dinov2-convnext"])
def test_the_default_network_shows_the_evidence_of_both_backbones(variant):
    convnext = colour_net()
    convnext.num_features = 3
    config = type("Config", (), {"hidden_units": 1, "classes": "ab"})
    network = dinov2._Network(colour_vit((32, 32), 4, 4, 0), convnext, dinov2.VARIANTS[variant], config)
    assert isinstance(network.head, MLPHead)
    with torch.no_grad():  # The transformer's last class token reports red, and the other backbone green.
        network.head.hidden.weight.zero_()
        network.head.hidden.weight[0, -3 - 2 * 16 + 4 + RED] = 0.2
        network.head.hidden.weight[0, -3 + GREEN] = 1
        network.head.hidden.bias.fill_(3)
        network.head.output.weight[1] = 1
    image = marked((RED, 8, 40), (GREEN, 40, 8), (BLUE, 40, 40), shape=(64, 64), side=16)
    heat_map = one_map(network.requires_grad_(False), image, 1)
    assert heat_map[16, 48] > 0.3
    assert heat_map[48, 16] > 0.3
    assert heat_map[48, 48] < 0.05


def test_softmax_classes_are_explained_against_the_others_and_labels_alone():
    head = nn.Linear(3, 2)
    head.weight.data = torch.tensor([[1.0, 2, 0], [0, 2, 0]])  # Green raises both logits alike.
    model, image = nn.Sequential(colour_net(), head), marked((RED, 8, 24), (GREEN, 16, 0))
    assert peak_cell(one_map(model, image, 0, exclusive=True)) == (8, 24)
    assert peak_cell(one_map(model, image, 0, exclusive=False)) == (16, 0)


def test_a_network_without_feature_maps_is_explained_by_its_pixels():
    model = Function(lambda images: -images.mean((2, 3)))
    assert peak_cell(one_map(model, 1 - marked((RED, 8, 24)))) == (8, 24)


def test_a_backbone_under_its_own_no_grad_is_explained():
    model = Function(torch.no_grad()(lambda images, network: network(images)), colour_net())
    assert peak_cell(one_map(model, marked((RED, 8, 24)))) == (8, 24)


def test_a_detached_backbone_is_an_error():
    model = Function(lambda images, network, head: head(network(images).detach()), colour_net(), nn.Linear(3, 2))
    with pytest.raises(NoGradientError, match="no gradient leads"):
        one_map(model, marked())


def test_gradient_checkpointing_is_an_error():
    vit = colour_vit()
    vit.set_grad_checkpointing()
    with pytest.raises(NoGradientError, match="checkpointing"):
        one_map(vit, marked())


def test_concatenated_feature_maps_are_one_backbone():
    def forward(images, conv):
        return torch.cat([nn.functional.avg_pool2d(images, 4), conv(images), conv(-images)], dim=1).mean((2, 3))

    images = marked()[None].requires_grad_().clone()
    with FeatureRecorder(images) as recorder:
        output = Function(forward, colour_features())(images)
    [backbone] = recorder.backbones(output.sum())
    assert backbone.feature_maps[0].activations.shape == (1, 9, 8, 10)


def test_a_model_that_ignores_the_image_has_an_empty_map():
    assert one_map(Function(lambda images, net: 0 * net(images), colour_net()), marked()).eq(0).all()


def random_vit():
    return timm.models.VisionTransformer((32, 40), 8, num_classes=3, embed_dim=16, depth=2, num_heads=2)


@pytest.mark.parametrize("make", [lambda: NETWORKS["small"](3), random_vit], ids=["small", "vit"])
class TestAnyState:
    images = torch.rand(3, 3, 32, 40, generator=seeded())
    classes = torch.arange(3)

    def test_freezing_and_grad_modes_give_the_same_map(self, make):
        model = make()
        expected = heat_maps(model, self.images, self.classes)
        assert expected.amax((1, 2)).tolist() == [1, 1, 1]
        with torch.no_grad():
            torch.testing.assert_close(heat_maps(model, self.images, self.classes), expected)
            assert not torch.is_grad_enabled()
        with torch.inference_mode():
            loaded = copy.deepcopy(model)
            torch.testing.assert_close(heat_maps(loaded, self.images.clone(), self.classes.clone()), expected)
        torch.testing.assert_close(heat_maps(loaded, self.images, self.classes), expected)
        torch.testing.assert_close(heat_maps(model.requires_grad_(False), self.images, self.classes), expected)

    def test_nothing_is_left_behind(self, make):
        model = make().train()
        state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        maps = heat_maps(model, self.images, self.classes)
        assert not maps.requires_grad
        assert not self.images.requires_grad
        assert all(parameter.grad is None for parameter in model.parameters())
        assert all(parameter.requires_grad for parameter in model.parameters())
        assert all(layer.training for layer in model.modules())
        assert not any(layer._forward_hooks or layer._backward_hooks for layer in model.modules())
        assert torch.equal(torch.get_rng_state(), random_state)
        torch.testing.assert_close(model.state_dict(), state)

    def test_a_map_does_not_depend_on_the_batch(self, make):
        model = make()
        alone = heat_maps(model, self.images, self.classes, batch_size=1)
        torch.testing.assert_close(heat_maps(model, self.images, self.classes), alone, atol=1e-3, rtol=0)


PREPROCESSINGS = {
    "center": Preprocessing(32),
    "crop": Preprocessing(28, crop=0.875),
    "squash": Preprocessing(32, crop=0.8, mode="squash"),
    "border": Preprocessing(48, mode="border"),
    "cropped border": Preprocessing(40, crop=0.8, mode="border"),
    "whole": Preprocessing((24, 64), whole_from=1.0),
}


@pytest.mark.parametrize("name", PREPROCESSINGS)
@pytest.mark.parametrize("orientation", [1, 6])
def test_the_peak_is_on_the_mark_in_the_upright_image(name, orientation, tmp_path):
    stored = photo_with_dot(12, 6)
    if orientation == 6:
        stored = stored.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored.save(tmp_path / "image.png", exif=exif)
    [explanation] = iterate_explanations(colour_classifier(PREPROCESSINGS[name]), list_images(tmp_path))
    assert explanation.class_index == RED
    assert explanation.image.size == (48, 32)
    assert explanation.heat_map.shape == (32, 48)
    assert peak(explanation.heat_map) == pytest.approx((6, 12), abs=1)
    green_channel = torch.tensor(np.array(overlay(explanation.image, explanation.heat_map))[..., GREEN])
    assert peak(green_channel) == pytest.approx((6, 12), abs=1)


def test_the_map_is_zero_outside_the_crop():
    image = photo_with_dot(8, 16)
    [heat_map] = mw.explain(colour_classifier(Preprocessing(32)), image)
    assert heat_map[16, 8] > 0.5
    assert heat_map[:, :8].max() == 0


def test_maps_of_mixed_sizes_have_the_input_size_and_cover_their_images():
    images = [photo_with_dot(12, 6), photo_with_dot(16, 40, size=(32, 64))]
    maps = mw.explain(colour_classifier(Preprocessing(32)), images)
    assert maps.shape == (2, 32, 32)
    assert peak(maps[0]) == pytest.approx((6, 8), abs=1)
    assert peak(maps[1]) == pytest.approx((20, 16), abs=1)


def test_classes_are_chosen_by_name():
    classifier, image = colour_classifier(Preprocessing(32)), marked((RED, 0, 8), (GREEN, 16, 16), shape=(32, 32))
    each = mw.explain(classifier, [image] * 3, classes=["green", "red", "green"], batch_size=2)
    assert [peak_cell(heat_map) for heat_map in each] == [(16, 16), (0, 8), (16, 16)]
    assert [peak_cell(heat_map) for heat_map in mw.explain(classifier, [image] * 2, classes="red")] == [(0, 8)] * 2
    with pytest.raises(ValueError, match="Did you mean 'green'"):
        mw.explain(classifier, image, classes="gren")
    with pytest.raises(ValueError, match="each of the 1 images, got 2"):
        mw.explain(classifier, image, classes=["red", "green"])
    with pytest.raises(TypeError, match="names such as 'red', got 1"):
        mw.explain(classifier, image, classes=1)


def test_a_trained_run_shows_its_planted_shortcut(tmp_path):
    def sample(index):
        """Odd images carry a red square."""
        image = torch.rand(3, 32, 32, generator=seeded(index)) * 0.5
        top, left = index // 2 % 4 * 8, index // 8 % 4 * 8
        image[RED, top : top + 8, left : left + 8] += 0.5 * (index % 2)
        return image, index % 2

    splits = {"train": range(48), "val": range(48, 56), "test": range(56, 64)}
    data = {name: [sample(index) for index in indices] for name, indices in splits.items()}
    options = TINY | {"model": "small", "method": "none", "image_size": 32, "epochs": 6, "lr": 0.01}
    with mw.use_backend("torch"):
        mw.train(data, out=tmp_path / "run", **options)
    with torch.inference_mode():
        maps = mw.explain(tmp_path / "run", [sample(index)[0] for index in (65, 75, 85, 95)], device="cpu")
    assert [peak_cell(heat_map) for heat_map in maps] == [(0, 0), (8, 8), (16, 16), (24, 24)]


def test_an_exported_file_is_refused():
    with pytest.raises(ValueError, match="give the folder of the run"):
        mw.explain(OnnxClassifier.__new__(OnnxClassifier), [])


@pytest.mark.parametrize("colour", ["black", "white", "grey", "yellow", "red"])
def test_only_heat_has_colour_in_an_overlay(colour):
    drawn = overlay(Image.new("RGB", (30, 10), colour), torch.tensor([[0, 0.5, 1]]))
    cold, warm, hot = (np.array(drawn.getpixel((x, 5))) for x in (0, 15, 29))
    assert drawn.size == (30, 10)
    assert np.ptp(cold) == 0
    assert np.ptp(warm) > 80
    assert hot[GREEN] - warm[GREEN] > 80
