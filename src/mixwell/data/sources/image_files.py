"""The image files of a data set on disk, and the ways in which a table's cells can name them."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mixwell.config import LayoutSettings
from mixwell.data.decode import has_image_suffix, is_image_file
from mixwell.data.layout import require_path, require_paths
from mixwell.data.sources.masks import find_masks
from mixwell.data.sources.tree import walk
from mixwell.data.words import to_nfc

_MAX_PATH_LENGTH = 1000
_SNIFFED_BYTES = 1 << 16
_SEPARATORS_TO_NEWLINES = str.maketrans(dict.fromkeys(',;\t|"', "\n"))


class ImageFiles:
    """The images that lie with the data, or in the folder that the `images` setting names.

    They are listed on first use, since a table of exact paths needs no listing.

    Attributes:
        data_path: The folder or table that the user gave.
        data_folder: That folder, or the table's folder.
        images_folder: The folder that the `images` setting names, if it is set.
        root: The folder that is searched for images.
        excluded: The folders and files that the `exclude` setting leaves out.
        other_files: The files in a given folder that have no image suffix.
        table_files: Those of them that were tried as tables, whether or not they could be parsed.
    """

    def __init__(self, data_path: Path, layout: LayoutSettings, files: Sequence[Path] | None = None) -> None:
        """`files` are the files under `data_path`, if that is a folder."""
        self.data_path = data_path
        self.data_folder = data_path.parent if files is None else data_path
        self.images_folder = None if layout.images is None else require_path(layout.images, self.data_folder, "folder")
        self.root = self.images_folder or self.data_folder
        self.excluded = require_paths(layout.exclude, self.data_folder, "folder or file") if layout.exclude else []
        self.other_files = [file for file in self._included(files or ()) if not has_image_suffix(str(file))]
        self.table_files: Sequence[Path] = ()
        self._files_in_root = None if self.images_folder else files
        self._keep_masks = layout.keep_masks

    @property
    def is_folder(self) -> bool:
        """Whether the user gave a folder rather than a table."""
        return self.data_path == self.data_folder

    @functools.cached_property
    def masks(self) -> set[Path]:
        """The segmentation masks that are left out."""
        return set() if self._keep_masks else find_masks(self._images_and_masks)

    @functools.cached_property
    def paths(self) -> list[Path]:
        """The images, sorted."""
        if not self.masks:
            return self._images_and_masks
        return [path for path in self._images_and_masks if path not in self.masks]

    def base_folder(self, table_file: Path) -> Path:
        """Return the folder to which the paths in a table are relative."""
        return self.images_folder or table_file.parent

    def has_name(self, cell: str) -> bool:
        """Return whether any image has the name in which `cell` ends, with or without its suffix."""
        parts = _normalised_parts(cell)
        return bool(parts) and parts[-1] in self._by_name

    def is_named_by(self, cell: str, table_file: Path) -> bool:
        """Return whether a cell of this table names an image, by its exact path or by its name."""
        if has_image_suffix(cell) and is_exact_path(cell, join_cell(self.base_folder(table_file), cell)):
            return True
        return self.has_name(cell)

    def are_mentioned_in(self, file: Path) -> bool:
        """Return whether the start of a file names several images. The file need not be a valid table."""
        with file.open("rb") as stream:
            text = stream.read(_SNIFFED_BYTES).replace(b"\0", b"").decode(errors="ignore")
        cells = text.translate(_SEPARATORS_TO_NEWLINES).split("\n")
        return sum(self._is_in_cell(cell.strip()) for cell in cells) > 1

    def has_path_ending_in(self, cell: str) -> bool:
        """Return whether the path of any image ends in all the folders and the name that `cell` spells."""
        return bool(self._ending_in(_normalised_parts(cell)))

    def search(self, cells: Sequence[str]) -> list[list[Path]]:
        """Return the images whose paths end in each cell, ignoring the suffix, letter case and Unicode form.

        If nothing matches, leading folders that all cells share are dropped. They may be those of another machine.
        """
        rows = [_normalised_parts(cell) for cell in cells]
        while True:
            matches = [self._ending_in(parts) for parts in rows]
            if any(matches):
                return matches
            first_parts = {parts[0] for parts in rows if parts}
            if len(first_parts) != 1 or max(map(len, rows)) < 2:
                return matches
            rows = [parts[1:] for parts in rows]

    @functools.cached_property
    def _images_and_masks(self) -> list[Path]:
        files = walk(self.root) if self._files_in_root is None else self._files_in_root
        return list(filter(is_image_file, self._included(files)))

    def is_excluded(self, path: Path) -> bool:
        """Return whether a file is left out, or lies in a folder that is."""
        return _as_prefix(path).startswith(self._excluded_prefixes)

    def _included(self, files: Sequence[Path]) -> Sequence[Path]:
        return [file for file in files if not self.is_excluded(file)] if self.excluded else files

    @functools.cached_property
    def _excluded_prefixes(self) -> tuple[str, ...]:
        return tuple(map(_as_prefix, self.excluded))

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for path in self.paths:
            for name in {path.name, path.stem}:
                by_name[to_nfc(name).casefold()].append(path)
        return by_name

    def _is_in_cell(self, cell: str) -> bool:
        """The cell may be a whole line, if spaces separate the columns."""
        return self.has_name(cell) or any(has_image_suffix(word) and self.has_name(word) for word in cell.split())

    def _ending_in(self, parts: tuple[str, ...]) -> list[Path]:
        if not parts:
            return []
        paths, folders = self._by_name.get(parts[-1], []), parts[:-1]
        if not folders:
            return paths
        return [path for path in paths if _absolute_parts(path.parent)[-len(folders) :] == folders]


def join_cell(folder: Path, cell: str) -> Path:
    """Return the path that a cell spells out, with either kind of slash."""
    return folder / cell.replace("\\", "/")


def is_exact_path(cell: str, path: Path) -> bool:
    """Return whether the `path` that a cell spells out is a file. A bare number is an id and never a path."""
    return len(cell) < _MAX_PATH_LENGTH and not cell.isdecimal() and os.path.isfile(path)  # noqa: PTH113 (never raises)


def _as_prefix(path: Path) -> str:
    return os.path.abspath(path) + os.sep  # noqa: PTH100 (links must not be resolved)


def _normalised_parts(path: str) -> tuple[str, ...]:
    parts = to_nfc(path).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _absolute_parts(folder: Path) -> tuple[str, ...]:
    return _normalised_parts(os.path.abspath(folder))  # noqa: PTH100 (links must not be resolved)
