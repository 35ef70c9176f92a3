"""Progress on standard error: a bar with the time left on a terminal, and plain lines elsewhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from mixwell.text import escape_control, format_duration

_SECONDS_BETWEEN_LINES = 30


class Progress:
    """Prints the messages and progress bars of long jobs. With `show=False` it prints nothing."""

    def __init__(self, show: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)

    def log(self, text: str) -> None:
        """Print a message."""
        self._console.print(escape_control(text), soft_wrap=True)

    @contextmanager
    def bar(self, label: str, total: float, completed: float = 0) -> Iterator[Callable[[float], None]]:
        """Show progress towards `total`. Yields a function to call with each amount of work done."""
        if not self._console.is_terminal or self._console.quiet:
            yield self._log_periodically(label, total, completed)
            return
        columns = (
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("left"),
        )
        with rich.progress.Progress(*columns, console=self._console, transient=True, refresh_per_second=2) as bar:
            task = bar.add_task(escape_control(label), total=total, completed=int(completed))
            yield lambda amount: bar.advance(task, amount)

    def _log_periodically(self, label: str, total: float, completed_before: float) -> Callable[[float], None]:
        start_time = last_log_time = time.monotonic()
        completed = completed_before

        def advance(amount: float) -> None:
            nonlocal completed, last_log_time
            completed += amount
            now = time.monotonic()
            if now - last_log_time > _SECONDS_BETWEEN_LINES and completed_before < completed < total:
                last_log_time = now
                seconds_left = (now - start_time) * (total - completed) / (completed - completed_before)
                self.log(f"{label}: {completed / total:.0%}, {format_duration(seconds_left)} left")

        return advance
