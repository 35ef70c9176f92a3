"""Turn a `LayoutError` into a message whose commands are known to work.

Each answer is tried on the listing, and is shown with the classes that it gives. An answer that leads to another
question is combined with that question's answers, so that the user needs only one round of advice.
"""

from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from mixwell.config import LayoutSettings
from mixwell.data.dataset import ImageDataset
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.sources.base import DataInput
from mixwell.files import shell_command
from mixwell.text import count_of, quote_some

MAX_TRIALS = 30
MAX_COMBINED_ANSWERS = 4
_SAMPLED_FILES = 100
_FLAGS_WORK_EVERYWHERE = "train, compare and evaluate take the same flags. In Python they are keywords, with _ for -."

Reader = Callable[[DataInput, LayoutSettings], ImageDataset]


class _Trial(NamedTuple):
    """The data and the settings to try, and the conditions of the answers that led to them."""

    data: DataInput
    layout: LayoutSettings
    conditions: tuple[str, ...] = ()

    def follow(self, answer: Answer) -> "_Trial":
        """Return this trial with an answer applied."""
        data = self.data if answer.data is None else DataInput(answer.data)
        return _Trial(data, self.layout.replace(**answer.changes), (*self.conditions, answer.condition))


def advise(error: LayoutError, data: DataInput, layout: LayoutSettings, read: Reader) -> str:
    """Return the message for an error that `read(data, layout)` raised."""
    advisor = _Advisor(read)
    advisor.try_answers(error, _Trial(data, layout))
    if not advisor.suggestions:
        return "\n".join([f"{error} {error.otherwise}".strip(), *advisor.failures])
    closing = [] if data.in_python else [_FLAGS_WORK_EVERYWHERE]
    return "\n".join([str(error), *advisor.suggestions.values(), *advisor.failures, *closing])


class _Advisor:
    """Tries answers depth first.

    Attributes:
        suggestions: The text for each answer that works, by a hash of its samples, so that equal readings appear once.
        failures: The text for each answer that does not work and asks to be reported.
    """

    def __init__(self, read: Reader) -> None:
        self.suggestions: dict[int, str] = {}
        self.failures: list[str] = []
        self._read = read
        self._tried: list[tuple[str, LayoutSettings]] = []

    def try_answers(self, error: LayoutError, origin: _Trial) -> None:
        """Try the answers to the error that `origin` raised."""
        is_first_question = not origin.conditions
        for answer in error.answers:
            trial = origin.follow(answer)
            key = (trial.data.name, trial.layout)
            if key in self._tried or key == (origin.data.name, origin.layout):
                continue
            if is_first_question or (len(self._tried) < MAX_TRIALS and not answer.is_last_resort):
                self._tried.append(key)
                self._try(trial, answer)

    def _try(self, trial: _Trial, answer: Answer) -> None:
        try:
            dataset = self._read(trial.data, trial.layout)
        except (ValueError, TypeError, OSError) as error:
            num_suggestions = len(self.suggestions)
            may_combine = len(trial.conditions) < MAX_COMBINED_ANSWERS and not answer.is_last_resort
            if isinstance(error, LayoutError) and may_combine:
                self.try_answers(error, trial)
            if answer.reports_failure and len(trial.conditions) == 1 and len(self.suggestions) == num_suggestions:
                self.failures.append(f"If {answer.condition}, the data cannot be read. {error}")
            return
        if _is_usable(dataset):
            text = f"If {', and '.join(trial.conditions)}:\n    {_command(trial)}\n    {_describe(dataset)}"
            self.suggestions.setdefault(_hash_samples(dataset), text)


def _is_usable(dataset: ImageDataset) -> bool:
    """Return whether there are several classes, more images than classes, and most of the image files exist."""
    pool, _ = dataset.pooled()
    counts = pool.class_counts()
    if (counts > 0).sum() < 2 or counts.max() < 2:
        return False
    files = [item for item in pool.items[:: len(pool) // _SAMPLED_FILES + 1] if isinstance(item, str)]
    return 2 * sum(Path(file).is_file() for file in files) >= len(files)


def _hash_samples(dataset: ImageDataset) -> int:
    samples = set()
    classes = dataset.classes
    for split, images in dataset.splits.items():
        for name, label, fold in zip_longest(images.names, images.labels, images.folds):
            samples.add((split, name, dataset.task.format_label(label, classes), fold))
    return hash(frozenset(samples))


def _command(trial: _Trial) -> str:
    if trial.data.in_python:
        return "pass " + ", ".join(f"{name}={value!r}" for name, value in trial.layout.given().items())
    return shell_command(["mixwell", "check", trial.data.name, *trial.layout.to_flags()])


def _describe(dataset: ImageDataset) -> str:
    sizes = {split: len(images) for split, images in dataset.splits.items()}
    images = count_of(sum(sizes.values()), "image")
    if len(sizes) > 1:
        images += f" ({', '.join(f'{size:,} {split}' for split, size in sizes.items())})"
    return f"gives {images} in {len(dataset.classes):,} classes: {quote_some(dataset.classes, 6)}"
