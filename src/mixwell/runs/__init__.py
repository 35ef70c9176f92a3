"""Run folders: what they record, how they are laid out, and how earlier formats are read.

`RunDir` and `ComparisonDir` alone know a folder's files, and `migrations` alone knows earlier formats.
docs/run-folder.md describes the format for users.
"""

from mixwell.runs.comparison_dir import ComparisonDir, open_folder, open_model_run
from mixwell.runs.keys import RunKey
from mixwell.runs.run_dir import RunDir

__all__ = ["ComparisonDir", "RunDir", "RunKey", "open_folder", "open_model_run"]
