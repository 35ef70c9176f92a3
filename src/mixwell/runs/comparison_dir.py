"""The folder of a comparison, which holds a folder for each of its runs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from mixwell.files import PathLike, write_bytes
from mixwell.runs.folder import SETTINGS, STUDENT_SUFFIX, Folder
from mixwell.runs.keys import RunKey, folder_name
from mixwell.runs.run_dir import RunDir

_RUN_FOLDER = re.compile(r"seed-.*")
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"\\|?*\x00-\x1f]|[. ]$')


@dataclass(frozen=True)
class ComparisonDir(Folder):
    """The folder of a comparison. It adopts runs that `train` wrote into the right places beforehand."""

    kind: ClassVar[str] = "comparison"

    @classmethod
    def default_for(cls, data_name: str, *, has_teacher: bool = False) -> Self:
        """Return the folder that a comparison on this data goes to if the user names none."""
        name = f"compare-{Path(data_name).resolve().stem}{STUDENT_SUFFIX if has_teacher else ''}"
        folder = cls(Path("runs", name))
        if _FORBIDDEN_ON_WINDOWS.search(name) and not folder.has_setup:  # Earlier releases kept every character.
            return cls(Path("runs", folder_name(name)))
        return folder

    @classmethod
    def around(cls, run_dir: RunDir) -> Self | None:
        """Return the comparison in which this folder has the place of a run, or None."""
        comparison = cls(run_dir.path.absolute().parent.parent)
        if not _RUN_FOLDER.fullmatch(run_dir.path.name) or not comparison.has_work:
            return None
        return comparison if comparison.read_setup().kind == cls.kind else None

    def run_dir(self, key: RunKey, first_model: str) -> RunDir:
        """Return the folder of one run."""
        return RunDir(self.path / key.relative_path(first_model))

    def started_runs(self) -> list[RunDir]:
        """Return every run here that has at least a checkpoint."""
        return [run_dir for entry in sorted(self.path.glob("*")) for run_dir in _runs_in(entry) if run_dir.has_work]

    def runs_of_model(self, model: str | None) -> list[RunDir]:
        """Return the started runs of the model with this name, or of the first model if it is None."""
        wanted = None if model is None else folder_name(model)
        return [run_dir for run_dir in self.started_runs() if self.model_of(run_dir) == wanted]

    @staticmethod
    def model_of(run_dir: RunDir) -> str | None:
        """Return the folder name of the model that belongs in this run's folder, or None for the first model."""
        return run_dir.path.absolute().parent.name.partition("@")[2] or None

    def _may_adopt(self, entry: Path) -> bool:
        return super()._may_adopt(entry) or bool(_runs_in(entry))

    def write_tables(self, *, csv: str, markdown: str, latex: str) -> None:
        """Write the tables of results."""
        for suffix, text in {"csv": csv, "md": markdown, "tex": latex}.items():
            write_bytes(self.path / f"results.{suffix}", text.encode())


def _runs_in(method_folder: Path) -> list[RunDir]:
    folders = [file.parent for file in sorted(method_folder.glob(f"*/{SETTINGS}"))]
    return [RunDir(folder) for folder in folders if _RUN_FOLDER.fullmatch(folder.name)]


def open_folder(path: PathLike) -> RunDir | ComparisonDir:
    """Open an existing folder as the kind that it is."""
    run_dir = RunDir(Path(path))
    if not run_dir.has_setup:
        raise ValueError(f"{run_dir} is not a run folder: it has no {SETTINGS}")
    return run_dir if run_dir.read_setup().kind == RunDir.kind else ComparisonDir(run_dir.path)


def open_model_run(path: PathLike) -> RunDir:
    """Open a finished run, or the run that a comparison recommends."""
    folder = open_folder(path)
    verdict = folder.read_results().verdict
    if isinstance(folder, RunDir):
        folder.check_weights()
        return folder
    if verdict is None or verdict.run is None:
        raise ValueError(f"{folder} recommends no method: name one of its runs, <method>/seed-<n>")
    return open_model_run(folder.path / verdict.run)
