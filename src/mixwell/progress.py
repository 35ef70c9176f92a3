"""Progress on standard error: a bar with the time left on a terminal, and plain lines elsewhere."""

import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

_SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file's name cannot drive a terminal."""
    return "".join(repr(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def listed(names: Sequence[str], word: str = "and") -> str:
    """Such as "a, b and c"."""
    return "".join(names) if len(names) < 2 else f"{', '.join(names[:-1])} {word} {names[-1]}"


def some(names: Sequence[str], most: int = 4) -> str:
    """The first few, quoted, and how many more there are."""
    return listed([repr(name) for name in names[:most]] + [f"{len(names) - most:,} more"] * (len(names) > most))


def duration(seconds: float) -> str:
    """Such as "42 s", "3.5 min" or "1.2 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Where long jobs report. With `show=False` it says nothing."""

    def __init__(self, show: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)

    def note(self, text: str) -> None:
        """One line that stays."""
        self._console.print(printable(text), soft_wrap=True)

    @contextmanager
    def task(self, label: str, total: float, done: float = 0) -> Iterator[Callable[[float], None]]:
        """Yields a function that is told of each amount of work done."""
        if not self._console.is_terminal or self._console.quiet:
            yield self._lines(label, total, done)
            return
        columns = (
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
        )
        with bars.Progress(*columns, console=self._console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(printable(label), total=total, completed=int(done))
            yield lambda amount: bar.advance(task, amount)

    def _lines(self, label: str, total: float, before: float) -> Callable[[float], None]:
        start = last = time.monotonic()
        done = before

        def advance(amount: float) -> None:
            nonlocal done, last
            done += amount
            if (now := time.monotonic()) - last > _SECONDS_BETWEEN_LINES and before < done < total:
                last, left = now, (now - start) * (total - done) / (done - before)
                self.note(f"{label}: {done / total:.0%}, {duration(left)} left")

        return advance
