"""What `check` takes and returns, and how its result is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from mixwell.config import LAYOUT_SETTINGS, SETTINGS
from mixwell.report.display import Block, Displayable, Line, Table, to_data_frame
from mixwell.text import escape_line, join_words

if TYPE_CHECKING:
    import pandas

    from mixwell.data.findings import Findings

CHECK_SETTINGS = LAYOUT_SETTINGS | {name: SETTINGS[name] for name in ("folds", "keep_leaks")}
_MAX_LINES = 10
_MAX_LINE_LENGTH = 1000


class Section(NamedTuple):
    """One kind of finding. If it `is_error`, any line makes the check fail."""

    title: str
    lines: Sequence[str]
    is_error: bool = True

    @property
    def is_long(self) -> bool:
        """Whether shortening it would leave anything out."""
        return len(self.lines) > _MAX_LINES or any(len(line) > _MAX_LINE_LENGTH for line in self.lines)

    def describe(self, *, shorten: bool) -> list[Line]:
        """Return its heading and its lines."""
        lines = self.lines
        if shorten:
            lines = [line if len(line) <= _MAX_LINE_LENGTH else f"{line[:_MAX_LINE_LENGTH]}…" for line in lines]
            if len(lines) > _MAX_LINES:
                lines = [*lines[:_MAX_LINES], f"and {len(lines) - _MAX_LINES:,} more"]
        heading = Line(f"{self.title}: {len(self.lines):,}", bold=True) if lines else Line(f"{self.title}: none")
        return [heading, *(Line(f"  {escape_line(line)}") for line in lines)]


@dataclass(frozen=True, repr=False)
class CheckResult(Displayable):
    """How a data set is read, and what is wrong with it. It prints the first ten findings of each kind.

    Attributes:
        summary: The lines that `train` would begin with.
        findings: The counts and sizes of the images, and the full list of each kind of problem.
        is_trainable: Whether `train` accepts the images that can be read.
    """

    summary: list[str]
    findings: "Findings"
    is_trainable: bool

    @property
    def passed(self) -> bool:
        """Whether the data can be trained on, and has no label conflicts, leaks or unreadable files."""
        return not self.describe_failure()

    def to_pandas(self) -> "pandas.DataFrame":
        """Return the number of images, with a row for each class and a column for each split. This needs pandas."""
        counts = self.findings.counts
        rows = [{"class": name} | {split: counts[split][name] for split in counts} for name in self._classes]
        return to_data_frame(rows).set_index("class")

    @property
    def sections(self) -> list[Section]:
        """The findings by kind."""
        return [
            Section("Label conflicts", self.findings.label_conflicts),
            Section("Leaks between splits", self.findings.leaks),
            Section("Unreadable files", self.findings.unreadable),
            Section("Copies and near-duplicates within a split", self.findings.duplicates, is_error=False),
        ]

    def describe_data(self) -> list[Block]:
        """Return the summary, the table of classes and the sizes of the images."""
        counts, splits = self.findings.counts, list(self.findings.counts)
        rows = [[name, *(f"{counts[split][name]:,}" for split in splits)] for name in self._classes]
        totals = [f"{len(rows)} classes", *(f"{self.findings.totals[split]:,}" for split in splits)]
        smallest, median, largest = (f"{width}×{height}" for height, width in self.findings.sizes)
        return [
            Line("\n".join(self.summary)),
            Table(["class", *(["images"] if splits == ["train"] else splits)], [*rows, totals]),
            Line(f"Sizes: {smallest} to {largest}, median {median}"),
        ]

    def describe_failure(self) -> list[Line]:
        """Return a line that says why the check failed, or none if it passed."""
        errors = [section.title.lower() for section in self.sections if section.is_error and section.lines]
        failures = [f"has {join_words(errors)}"] if errors else []
        if not self.is_trainable:
            failures.append("cannot be trained on, as the note above explains")
        return [Line(f"Check failed: the data {', and '.join(failures)}.", bold=True)] if failures else []

    @property
    def _classes(self) -> list[str]:
        return list(next(iter(self.findings.counts.values())))

    def _blocks(self) -> list[Block]:
        findings = [line for section in self.sections for line in section.describe(shorten=True)]
        return [*self.describe_data(), *findings, *self.describe_failure()]
