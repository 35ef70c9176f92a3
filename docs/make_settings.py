"""Write settings.md from the declarations of the settings."""

from pathlib import Path

from mixwell.config import SETTINGS, Command, Section
from mixwell.experiments.keywords import help_text

INTRODUCTION = """\
<!-- make_settings.py writes this page from src/mixwell/config/settings.py. -->

# Settings

Each setting is a keyword of `mw.train` and `mw.compare`, a key of a `--config` file, and a flag: `batch_size` is
`--batch-size`. On the command line, a list has commas, and `--no-flip` turns `flip` off.
[Training and comparing](training.md#settings) says which place overrides which.
"""


def row(setting):
    sentences = [help_text(setting)]
    if setting.commands != tuple(Command):
        sentences.insert(0, f"*For `{setting.commands[0]}` only.*")
    if setting.python_help:
        sentences.append(f"*In Python:* {setting.python_help}")
    if not setting.has_flag:
        sentences.append("It has no flag.")
    return f"| `{setting.name}` | {' '.join(sentences).replace('<', '&lt;')} |"


def render():
    lines = [INTRODUCTION]
    for section in Section:
        rows = [row(setting) for setting in SETTINGS.values() if setting.section is section]
        lines += [f"## {section}\n", "| setting | meaning |", "| --- | --- |", *rows, ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render(), "utf-8")
