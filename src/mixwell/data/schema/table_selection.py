"""Choose which of the tables in a folder describe the data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mixwell.data.decode import is_image_file
from mixwell.data.layout import NONE
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.annotations import Annotations, annotate, find_file_split
from mixwell.data.schema.columns import check_named_columns, column_setting
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.label_columns import has_label_header, suggest_label_columns
from mixwell.data.schema.paths import names_images
from mixwell.data.sources.image_files import ImageFiles
from mixwell.data.sources.listing import Table
from mixwell.data.sources.table_formats import is_named_for_labels
from mixwell.data.sources.tree import group_by_folder
from mixwell.data.words import Role, header_role, tokenize
from mixwell.text import join_words, quote_some

_PREDICTION_WORDS = {"prediction", "predictions", "preds", "submit"}
_SPLIT_LIST_WORDS = {"split", "test", "val"}
_MIN_USED_CLASSES = 0.8


class TableSelection(NamedTuple):
    """The tables that are used, those that name images but are ignored, and notes on what is ignored."""

    used: list[Annotations]
    ignored: list[Annotations]
    notes: list[str]


def select_only_table(tables: Sequence[Table], context: DatasetContext) -> TableSelection:
    """Interpret the table that the user gave as the data. It must name images and label them."""
    file = context.files.data_path
    annotations = annotate(tables[0], context) if tables else None
    if annotations is None:
        raise ValueError(
            f"Cannot infer the path column of {file}. It needs a header with the columns 'path' and 'label', or cells "
            "that name images beside it. If the images are elsewhere, name their folder with --images."
        )
    if not annotations.has_labels:
        answers = suggest_label_columns(annotations.table, [annotations.path_column])
        answers.append(Answer("it only lists images", {}, data=file.parent))
        columns = quote_some(annotations.table.column_names, 12)
        raise LayoutError(f"Cannot infer the label column of {file}. Its columns are {columns}.", answers)
    return TableSelection([annotations], [], [])


def select_tables(tables: Sequence[Table], context: DatasetContext) -> TableSelection:
    """Interpret the tables in a folder. Unless the user named them, ignore those that do not describe the data."""
    files, layout = context
    class_lists = _find_class_lists(tables, files) if layout.table is None else []
    tables = [table for table in tables if table not in class_lists]
    found = list(filter(None, (_annotate_if_relevant(table, context) for table in tables)))
    if layout.table is None:
        class_lists += [table.table for table in found if _has_one_image_per_class(table, files)]
        found = [table for table in found if table.table not in class_lists]
    notes = [f"Ignored {table.file.name}, which lists the classes rather than the images." for table in class_lists]
    found_files = {table.file for table in found} | {table.file for table in class_lists}
    unread = [file for file in files.table_files if file not in found_files]
    if layout.table is not None and unread:
        raise ValueError(f"{unread[0]} names none of the images in {files.root}.")
    if layout.table is None and not layout.label_pattern and not any(table.has_labels for table in found):
        _check_unread_tables([table for table in tables if table.file in unread], files)
    split_lists = [file.name for file in unread if _SPLIT_LIST_WORDS.intersection(tokenize(file.stem))]
    if split_lists:
        notes.append(f"Ignored {quote_some(split_lists)}, in which no column names the images. No split there is used.")
    used = found
    if layout.table is None:
        used = _drop_predictions(_drop_alternative_splits(found, notes), notes)
    _check_settings_are_used(used, context)
    if found:
        check_named_columns([table.table for table in found], layout)
    notes += _note_other_files(used, files)
    return TableSelection(used, [table for table in found if table not in used], notes)


def _annotate_if_relevant(table: Table, context: DatasetContext) -> Annotations | None:
    """Interpret a table. A table that the user did not name causes an error only if it mentions the images."""
    try:
        return annotate(table, context)
    except ValueError:
        files = context.files
        # The raw text of some formats shows no file names, and other labels must not silently replace the table's.
        if context.layout.table is not None or files.are_mentioned_in(table.file) or names_images(table, files):
            raise
        return None


def _check_unread_tables(tables: Sequence[Table], files: ImageFiles) -> None:
    """Refuse to pass over the data's own table of paths and labels because its paths are wrong."""
    for table in tables:
        belongs_to_data = table.file.parent == files.data_path or find_file_split(table.file, files)
        paths = [column for column in table.columns if header_role(column.name) is Role.PATH]
        has_labels = any(map(has_label_header, table.columns))
        if is_named_for_labels(table.file) and belongs_to_data and paths and has_labels and table.num_rows:
            example = next((cell for cell in paths[0].cells if not files.has_name(cell)), paths[0].cells[0])
            raise LayoutError(
                f"Cannot find most of the images that {table.name} names, such as {example!r}.",
                [Answer("that file does not hold the labels", {"table": NONE})],
                otherwise="Correct its paths, or name the folder that holds the images with --images.",
            )


def _find_class_lists(tables: Sequence[Table], files: ImageFiles) -> list[Table]:
    """Return the tables with one row for each class of a larger table. They may name an icon for each class."""
    naming_images = [table for table in tables if names_images(table, files)] if len(tables) > 1 else []
    class_lists = []
    for table in naming_images:
        larger = [other for other in naming_images if other.num_rows >= 2 * table.num_rows]
        if find_file_split(table.file, files) or not larger:
            continue
        keys = [set(column.cells) for column in table.columns if len(set(column.cells)) == table.num_rows]
        labels = [set(column.cells) for other in larger for column in other.columns]
        if any(values <= key and len(values) >= _MIN_USED_CLASSES * len(key) for key in keys for values in labels):
            class_lists.append(table)
    return class_lists


def _has_one_image_per_class(table: Annotations, files: ImageFiles) -> bool:
    """Return whether a small table gives another label to each image of some folders, and no label names a folder."""
    if table.labels is None or table.file_split or not 1 < len(table.paths) <= len(files.paths) / 2:
        return False
    labels = {label for row_labels in table.labels.values for label in row_labels or ()}
    if len(labels) < len(table.paths):
        return False
    images = group_by_folder(files.paths)
    num_neighbours = sum(len(images.get(folder, ())) for folder in group_by_folder(table.paths))
    return num_neighbours == len(table.paths) and labels.isdisjoint(folder.name for folder in images)


def _drop_alternative_splits(tables: list[Annotations], notes: list[str]) -> list[Annotations]:
    """Keep train1.txt and test1.txt, and drop train2.txt and test2.txt if they divide the same images differently."""
    by_number: dict[int, list[Annotations]] = defaultdict(list)
    for table in tables:
        numbers = list(filter(str.isdecimal, tokenize(table.file.stem)))
        if table.file_split and numbers:
            by_number[int(numbers[-1])].append(table)
    first = by_number.pop(min(by_number)) if by_number else []
    if len(first) < 2:
        return tables
    covered = {path for table in first for path in table.paths}
    later = [table for group in by_number.values() for table in group]
    alternatives = [table for table in later if covered.issuperset(table.paths)]
    if alternatives:
        names = join_words([table.file.name for table in first])
        notes.append(f"The same images are split in several ways. The split in {names} is used.")
    return [table for table in tables if table not in alternatives]


def _drop_predictions(tables: list[Annotations], notes: list[str]) -> list[Annotations]:
    """Drop the tables that hold predictions or placeholders, provided that another table holds real labels."""
    labelled = [table for table in tables if table.has_labels]
    predictions = list(filter(_looks_like_predictions, labelled))
    if len(predictions) == len(labelled):
        return tables
    for table in predictions:
        notes.append(f"Ignored {table.file.name}, which seems to hold predictions or a template rather than labels.")
    return [table for table in tables if table not in predictions]


def _looks_like_predictions(table: Annotations) -> bool:
    if _PREDICTION_WORDS.intersection(tokenize(table.file.stem)):
        return True
    has_one_label = table.labels is not None and len(set(table.labels.values)) == 1
    return has_one_label and table.file_split in (None, "test")


def _check_settings_are_used(tables: Sequence[Annotations], context: DatasetContext) -> None:
    """Raise an error if the user named a label, split or group column that none of the tables has."""
    is_used = {
        Role.LABEL: any(table.has_labels for table in tables),
        Role.SPLIT: any(table.split_columns for table in tables),
        Role.GROUP: any(table.groups for table in tables),
    }
    for role in is_used:
        setting = column_setting(context.layout, role)
        if setting not in (None, NONE) and not is_used[role]:
            raise ValueError(
                f"No table in {context.files.data_path} both names its images and has a column {setting!r}."
            )


def _note_other_files(tables: Sequence[Annotations], files: ImageFiles) -> list[str]:
    if files.images_folder:
        return []
    table_files = {table.file for table in tables}
    in_subfolders = [file for file in files.other_files if file.parent != files.data_path]
    others = [file for file in in_subfolders if file not in table_files and not is_image_file(file)]
    if not others:
        return []
    return [f"Ignored {len(others):,} files that are not images, such as {others[0]}."]
