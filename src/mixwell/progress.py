"""Progress on standard error: a bar with the time left on a terminal, and plain lines elsewhere.

A notebook gets one output, which is updated in place.
"""

import html
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich.console import Console

from mixwell.text import escape_control, format_duration

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BETWEEN_UPDATES = 0.5

# In a notebook without ipywidgets, importing timm or MLflow makes tqdm warn about bars that mixwell does not use.
warnings.filterwarnings("ignore", "IProgress not found")


class Progress:
    """Prints the messages and progress bars of long jobs. With `show=False` it prints nothing."""

    def __init__(self, show: bool = True) -> None:
        self._console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)
        self._notebook = _NotebookOutput() if show and self._console.is_jupyter else None

    def log(self, text: str) -> None:
        """Print a message."""
        if self._notebook is not None:
            self._notebook.log(escape_control(text))
        elif not self._console.quiet:
            self._console.print(escape_control(text), soft_wrap=True)

    def status(self, text: str) -> None:
        """Print a message that the next such message makes obsolete. A notebook keeps only the last of each bar."""
        if self._notebook is not None:
            self._notebook.status = escape_control(text)
        else:
            self.log(text)

    @contextmanager
    def bar(self, label: str, total: float, completed: float = 0) -> Iterator[Callable[[float], None]]:
        """Show progress towards `total`. Yields a function to call with each amount of work done."""
        if self._notebook is not None:
            with self._notebook.bar(_Task(escape_control(label), total, completed)) as advance:
                yield advance
            return
        if not self._console.is_terminal or self._console.quiet:
            yield self._log_periodically(_Task(label, total, completed))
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

    def _log_periodically(self, task: "_Task") -> Callable[[float], None]:
        last_log_time = time.monotonic()

        def advance(amount: float) -> None:
            nonlocal last_log_time
            task.completed += amount
            if time.monotonic() - last_log_time > _SECONDS_BETWEEN_LINES and task.is_under_way:
                last_log_time = time.monotonic()
                self.log(task.describe())

        return advance


class _Task:
    """The work that one bar stands for."""

    def __init__(self, label: str, total: float, completed: float) -> None:
        self.label, self.total, self.completed = label, total, completed
        self._completed_before, self._start_time = completed, time.monotonic()

    @property
    def is_under_way(self) -> bool:
        return self._completed_before < self.completed < self.total

    def describe(self) -> str:
        if not self.is_under_way:
            return self.label
        seconds_per_unit = (time.monotonic() - self._start_time) / (self.completed - self._completed_before)
        time_left = format_duration(seconds_per_unit * (self.total - self.completed))
        return f"{self.label}: {self.completed / self.total:.0%}, {time_left} left"


class _NotebookOutput:
    """The messages so far, above the bars. Rich would need ipywidgets, and would add an output for each message."""

    def __init__(self) -> None:
        self.status = ""
        self._lines: list[str] = []
        self._tasks: list[_Task] = []
        self._display_handle: Any = None
        self._last_update_time = time.monotonic()

    def log(self, text: str) -> None:
        self._lines.append(text)
        self._update()

    @contextmanager
    def bar(self, task: _Task) -> Iterator[Callable[[float], None]]:
        def advance(amount: float) -> None:
            task.completed += amount
            if time.monotonic() - self._last_update_time > _SECONDS_BETWEEN_UPDATES:
                self._update()

        self._tasks.append(task)
        try:
            yield advance
        finally:
            self._tasks.remove(task)
            if self.status:
                self._lines.append(self.status)
                self.status = ""
            if self._lines or self._display_handle is not None:
                self._update()

    def _update(self) -> None:
        from IPython.display import display

        lines = [*self._lines, self.status] if self.status else self._lines
        messages = html.escape("\n".join(lines))
        markup = f'<pre style="white-space: pre-wrap">{messages}</pre>'
        for task in self._tasks:
            bar = f'<progress value="{task.completed}" max="{task.total}"></progress>'
            markup += f"<div>{bar} {html.escape(task.describe())}</div>"
        content = {"text/html": markup, "text/plain": "\n".join([*lines, *(task.describe() for task in self._tasks)])}
        if self._display_handle is None:
            self._display_handle = display(content, raw=True, display_id=True)
        else:
            self._display_handle.update(content, raw=True)
        self._last_update_time = time.monotonic()
