"""What the folder of a run and the folder of a comparison have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import filelock
import msgspec

from mixwell.files import PARTIAL_SUFFIX, write_bytes
from mixwell.runs.records import Gallery, Results, Setup
from mixwell.runs.storage import read_record, write_record

SETTINGS = "settings.json"
RESULTS = "results.json"
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "model.safetensors"
STUDENT_SUFFIX = "-student"
_GALLERY = "gallery.json"
_REPORT = "report.html"
_LOCK = ".lock"


@dataclass(frozen=True)
class Folder:
    """A folder with settings, results and a report. It need not exist yet."""

    path: Path
    kind: ClassVar[str]

    def __str__(self) -> str:
        return str(self.path)

    @property
    def has_setup(self) -> bool:
        """Whether mixwell has started to write here."""
        return self.setup_path.is_file()

    @property
    def has_work(self) -> bool:
        """Whether it holds a checkpoint, weights or results. A folder that failed before that may be used afresh."""
        return self.has_setup and any(any(self.path.rglob(name)) for name in (CHECKPOINT, WEIGHTS, RESULTS))

    @property
    def is_finished(self) -> bool:
        """Whether it holds results, which are written last."""
        return (self.path / RESULTS).exists()

    @property
    def holds_other_files(self) -> bool:
        """Whether it is the user's own file or folder, which mixwell must not write into."""
        if self.has_setup:
            return False
        return self.path.is_file() or any(not self._may_adopt(entry) for entry in self.path.glob("[!.]*"))

    def _may_adopt(self, entry: Path) -> bool:
        return entry == self.teacher_path and Folder(entry).has_setup

    @property
    def teacher_path(self) -> Path:
        """The run folder of the default teacher, which is trained before anything else is written here."""
        return self.path / "teacher"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder and keep other processes out. The system releases the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise ValueError(
                f"another process is writing to {self}. Wait for it, or choose another folder with --out"
            ) from error
        try:
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    @property
    def setup_path(self) -> Path:
        """The file of settings, which `--config` accepts."""
        return self.path / SETTINGS

    def read_setup(self) -> Setup:
        """Read the settings, and the record of the data and the network."""
        return read_record(self.setup_path, Setup)

    def write_setup(self, setup: Setup) -> None:
        """Write what `read_setup` reads."""
        write_record(self.setup_path, setup)

    def read_results(self) -> Results:
        """Read the results. Their `folder` is this one, even if it has been moved."""
        if not self.is_finished:
            raise ValueError(f"{self} has not finished: run the same command again to resume it")
        return msgspec.structs.replace(read_record(self.path / RESULTS, Results), folder=str(self.path))

    def write_results(self, results: Results) -> None:
        """Write the results, which marks the folder as finished."""
        write_record(self.path / RESULTS, results)

    def read_gallery(self) -> Gallery | None:
        """Read the report's images, or return None if the folder has none."""
        path = self.path / _GALLERY
        return read_record(path, Gallery) if path.exists() else None

    def write_gallery(self, gallery: Gallery) -> None:
        """Write the report's images."""
        write_record(self.path / _GALLERY, gallery, indent=None)

    @property
    def report_path(self) -> Path:
        """The HTML report."""
        return self.path / _REPORT

    def write_report(self, html: str) -> None:
        """Write the HTML report."""
        write_bytes(self.report_path, html.encode(errors="replace"))
