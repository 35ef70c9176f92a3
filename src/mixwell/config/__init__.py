"""Every setting, declared once, and the one function that merges them.

To add a setting, add a field to one of the classes here. That makes it a keyword of `train` and `compare`, a flag, a
key of settings files and a row of the reference, and run folders then store and remember it. If its
default depends on the model or the data, `training/defaults.py` chooses that default.
"""

from mixwell.config.declaration import Command, Scope, Section, Setting
from mixwell.config.layout import LAYOUT_SETTINGS, LayoutSettings
from mixwell.config.request import NotStored, Request, merge
from mixwell.config.settings import (
    RUN_SETTINGS,
    SETTINGS,
    ComparisonSettings,
    DataSettings,
    Options,
    Settings,
    Size,
    settings_of,
    shape_of,
)

__all__ = [
    "LAYOUT_SETTINGS",
    "RUN_SETTINGS",
    "SETTINGS",
    "Command",
    "ComparisonSettings",
    "DataSettings",
    "LayoutSettings",
    "NotStored",
    "Options",
    "Request",
    "Scope",
    "Section",
    "Setting",
    "Settings",
    "Size",
    "merge",
    "settings_of",
    "shape_of",
]
