"""Find the column of a table that names image files, and the file that each of its cells means."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mixwell.data.decode import has_image_suffix
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.columns import select_columns
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.labels import Labels
from mixwell.data.sources.image_files import ImageFiles, is_exact_path, join_cell
from mixwell.data.sources.listing import Column, Table
from mixwell.data.words import Role, header_role, holds_annotations, mentioned_split, to_nfc, tokenize
from mixwell.text import quote_some

_SAMPLED_CELLS = 200
_MIN_DISTINCT_RATIO = 5  # A path column has more than one distinct value for this many rows.
_ID_HEADER_WORDS = {"id", "image", "file", "name"}
_MAX_SUGGESTED_FOLDERS = 4
_NAME_THE_FOLDER = "Correct its paths, or name the folder that holds the images with --images."


def find_path_column(table: Table, context: DatasetContext) -> Column | None:
    """Return the column that names the images, or None if the table names none."""
    if context.layout.path_column is not None:
        best = select_columns(table, context.layout.path_column, Role.PATH)
    else:
        ranks = {column: _rank_as_path(column, table, context.files) for column in table.columns}
        best_rank = max(filter(None, ranks.values()), default=None)
        best = [column for column, rank in ranks.items() if rank and rank == best_rank]
    if len(best) > 1 and len({tuple(Path(cell).stem for cell in column.cells) for column in best}) > 1:
        names = [column.name for column in best]
        problem = f"Cannot infer the path column of {table.name}: any of {quote_some(names)} could be the path."
        raise LayoutError(problem, path_column_answers(best))
    return best[0] if best else None


def names_images(table: Table, files: ImageFiles) -> bool:
    """Return whether any column of a table could be its path column."""
    return any(_rank_as_path(column, table, files) for column in table.columns)


def path_column_answers(columns: Sequence[Column]) -> list[Answer]:
    """Return an answer that names each of these columns as that of the images."""
    return [Answer(f"the column {column.name!r} holds the images", {"path_column": column.name}) for column in columns]


def find_candidates(table: Table, column: Column, files: ImageFiles) -> list[list[Path]]:
    """Return the image files that each cell of the path column may mean."""
    base_folder = files.base_folder(table.file)
    spelled = [join_cell(base_folder, cell) for cell in column.cells]
    if all(map(is_exact_path, column.cells, spelled)):
        return [[path] for path in spelled]
    candidates = files.search(column.cells)
    for row, (cell, path) in enumerate(zip(column.cells, spelled, strict=True)):
        if len(candidates[row]) != 1 and is_exact_path(cell, path):
            candidates[row] = [path]
    return candidates


def narrow_candidates(
    candidates: list[list[Path]], labels: Sequence[Labels | None], splits: Sequence[str | None]
) -> list[list[Path]]:
    """Prefer the files in the folder of the row's split, then of its label, then in a folder that serves all rows.

    A file in a folder of annotations is never preferred to an image of the same name.
    """
    if all(len(paths) <= 1 for paths in candidates):
        return candidates
    rows_served = Counter(folder for paths in candidates for folder in {path.parent for path in paths})
    narrowed = []
    for paths, row_labels, split in zip(candidates, labels, splits, strict=True):
        if len(paths) > 1:
            paths = [path for path in paths if not any(map(holds_annotations, path.parts[-3:-1]))] or paths
        if len(paths) > 1 and split:
            paths = [path for path in paths if split in map(mentioned_split, path.parts[-4:-1])] or paths
        if len(paths) > 1 and row_labels:
            paths = [path for path in paths if to_nfc(path.parent.name) in row_labels] or paths
        if len(paths) > 1:
            paths = [path for path in paths if rows_served[path.parent] == len(candidates)] or paths
        narrowed.append(paths)
    return narrowed


def choose_paths(table: Table, column: Column, candidates: list[list[Path]], context: DatasetContext) -> list[Path]:
    """Return each row's file. A row without a candidate keeps the path that it spells, which the scan will report."""
    for cell, paths in zip(column.cells, candidates, strict=True):
        if len(paths) > 1:
            problem = f"{table.name} names {cell!r}, which could be {paths[0]} or {paths[1]}."
            raise LayoutError(problem, _images_answers(_distinct_ancestors(paths), context), _NAME_THE_FOLDER)
    if not candidates:
        raise ValueError(f"{table.name} has no rows.")
    if not any(candidates):
        example = column.cells[0]
        problem = f"Cannot find the images that {table.name} names, such as {example!r}."
        raise LayoutError(
            problem, _images_answers(_guess_images_folders(table.file, example), context), _NAME_THE_FOLDER
        )
    base_folder = context.files.base_folder(table.file)
    rows = zip(column.cells, candidates, strict=True)
    return [paths[0] if paths else join_cell(base_folder, cell) for cell, paths in rows]


def _rank_as_path(column: Column, table: Table, files: ImageFiles) -> tuple[bool, ...] | None:
    """Return a key that is larger for a more likely path column, or None if the column cannot be one."""
    cells, role = column.cells, header_role(column.name)
    if role is Role.LABEL or _MIN_DISTINCT_RATIO * len(set(cells)) <= len(cells):
        return None
    sample = list(dict.fromkeys(cells[:: len(cells) // _SAMPLED_CELLS + 1]))
    may_hold_ids = column.name.isdecimal() or bool(_ID_HEADER_WORDS.intersection(tokenize(column.name)))
    if all(map(str.isdecimal, sample)) and not may_hold_ids:
        return None  # The epochs in a log would otherwise name 1.jpg, 2.jpg and so on.
    has_path_header, has_suffixes = role is Role.PATH, any(map(has_image_suffix, sample))
    is_declared = table.is_explicit and (has_path_header or has_suffixes)
    if not is_declared and 2 * sum(files.is_named_by(cell, table.file) for cell in sample) < len(sample):
        return None
    return has_suffixes, has_path_header, column.name.lower() == "path", bool(column.name.strip())


def _images_answers(folders: Sequence[Path], context: DatasetContext) -> list[Answer]:
    settings = map(context.setting_for, folders[:_MAX_SUGGESTED_FOLDERS])
    return [Answer(f"the images are in {setting}", {"images": setting}) for setting in settings]


def _distinct_ancestors(paths: Sequence[Path]) -> list[Path]:
    """Return the outermost folders that tell these files apart."""
    depth = len(Path(os.path.commonpath(paths)).parts)
    return list(dict.fromkeys(Path(*path.parent.parts[: depth + 1]) for path in paths))


def _guess_images_folders(table_file: Path, cell: str) -> list[Path]:
    """Return the folders beside the table's own that hold the image which a cell names."""
    folders = sorted(table_file.absolute().parent.parent.iterdir())
    patterns = [f"{glob.escape(name)}*" for name in {cell.strip("/"), Path(cell).name}]
    return [folder for folder in folders if any(any(folder.glob(pattern)) for pattern in patterns)]
