"""The declarations of the settings, and how settings are merged."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
from helpers import resolved_settings
from hypothesis import given
from hypothesis import strategies as st

from mixwell.config import RUN_SETTINGS, SETTINGS, LayoutSettings, NotStored, Request, Settings, merge
from mixwell.config.declaration import AUTO

LAYERS = st.one_of(
    st.fixed_dictionaries({}, optional={"lr": st.sampled_from([0.1, 0.2]), "seed": st.integers(0, 3)}),
    st.sampled_from([{"epochs": 1}, {"minutes": 2.0}, {"minutes": 1.0, "steps": [3]}, {"model": "a"}, {"models": "b"}]),
    st.sampled_from([{"options": {"mixup": {"alpha": 1}}}, {"options": {"mixup": {"p": 0}, "cutout": {"size": 2}}}]),
)


@given(LAYERS, LAYERS, LAYERS)
def test_merging_in_steps_equals_merging_at_once(first, second, third):
    """The commands rely on it: they merge the user's layers before they know the folder's."""
    assert merge(first, merge(second, third)) == merge(first, second, third)


def test_a_later_length_replaces_an_earlier_one_of_any_kind():
    assert merge({"minutes": 1, "steps": [3], "lr": 0.1}, {"epochs": 2}) == {"lr": 0.1, "epochs": 2}


def test_options_are_merged_one_by_one():
    merged = merge({"options": {"mixup": {"alpha": 1, "p": 1}}}, {"options": {"mixup": {"p": 0}, "cutout": {}}})
    assert merged["options"] == {"mixup": {"alpha": 1, "p": 0}, "cutout": {}}


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("image_size", "64x256", [64, 256]),
        ("image_size", (32, 32), 32),
        ("mean", 0.5, [0.5, 0.5, 0.5]),
        ("epochs", np.int64(3), 3),
        ("weights", Path("w.pt"), "w.pt"),
        ("head", "fc, aux", ["fc", "aux"]),
        ("samples", "20", 20),
    ],
)
def test_each_spelling_is_stored_in_one_form(name, value, stored):
    assert Request.parse({name: value}) == {name: stored}


def test_no_trainable_blocks_means_a_frozen_backbone():
    assert Request.parse({"freeze": 0})["freeze"] is True
    assert Request.parse({"freeze": False})["freeze"] is False


def test_every_fixed_default_passes_its_own_check():
    for setting in SETTINGS.values():
        if setting.default is not AUTO and setting.default is not None:
            assert setting.parse(setting.default) == setting.default


def test_resolved_settings_need_every_choice_and_survive_json():
    with pytest.raises(TypeError, match="'lr'"):
        Settings.from_values({"model": "small"})
    settings = resolved_settings(ema=0.9, freeze=2, image_size=[8, 16])
    assert settings.to_dict().keys() == RUN_SETTINGS.keys()
    assert msgspec.json.decode(msgspec.json.encode(settings), type=Settings) == settings


def test_what_a_folder_cannot_store_is_asked_for_only_if_it_is_missing():
    stored = {"model": NotStored("pass it again")}
    assert merge(stored, {"model": "small"}).get_object("model") == "small"
    with pytest.raises(ValueError, match="pass it again"):
        merge(stored, {}).get_object("model")


def test_a_layout_prints_as_flags():
    layout = LayoutSettings(label_column="dx", class_level=1, keep_masks=True, na_classes=["NA", "null"])
    assert " ".join(layout.to_flags()) == "--label-column dx --class-level 1 --keep-masks --na-classes NA,null"
    assert LayoutSettings().to_flags() == []
