"""Refuse folder names that are probably not the classes, and propose other readings of the folders."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import filterfalse
from pathlib import Path
from statistics import median

from mixwell.data.layout import join_names
from mixwell.data.questions import Answer, LayoutError
from mixwell.data.schema.context import DatasetContext
from mixwell.data.schema.file_names import suggest_patterns
from mixwell.data.schema.folder_copies import find_copied_folder
from mixwell.data.schema.folders import FolderReading, ImagesByFolder
from mixwell.data.sources.table_formats import may_be_table
from mixwell.data.words import (
    is_download_part,
    is_generic_name,
    is_group_name,
    is_never_a_class,
    is_seldom_a_class,
    mentioned_split,
    names_a_person,
    parse_split,
    tokenize,
)
from mixwell.text import count_of, quote_some

MINOR_FRACTION = 0.25
"""A folder with fewer images than this fraction of a typical class needs less evidence against it."""
_FEW_IMAGES = 5
_MAX_TINY_FOLDER, _MIN_LARGE_FOLDER = 2, 20
_MAX_ANSWERS = 5
_CODE_SUFFIXES = (".py", ".ipynb", ".m", ".r", ".c", ".cpp", ".java", ".js", ".tex")
_ANNOTATION_SUFFIXES = (".txt", ".xml", ".json")
_WHAT_IS_NEEDED = "Put the images in one folder for each class, or add a table with the columns 'path' and 'label'."


def check_class_folders(
    reading: FolderReading, images: ImagesByFolder, context: DatasetContext, table_answers: Sequence[Answer]
) -> None:
    """Raise a `LayoutError` if there are no class folders or, unless the user chose their level, if they are doubtful.

    `table_answers` are the ways in which the data's tables could give the labels instead.
    """
    tree = _ClassTree(reading, images, context, table_answers)
    if not reading.meanings:
        raise tree.no_classes_error()
    if context.layout.class_level is None:
        tree.check_copies()
        tree.check_levels()
        tree.check_main_folder()
        tree.check_names()
        tree.check_hierarchy()


class _ClassTree:
    """The folders that would be the classes, and what lies in them.

    Attributes:
        paths: The images of each class, with the largest class first.
        chains: The names that lead to each folder of images, from its class downwards and without splits.
        subfolders: The names of the folders directly in each class, other than generic names and groups.
        code_files: The source code that lies with the data, as it does in a repository.
    """

    def __init__(
        self, reading: FolderReading, images: ImagesByFolder, context: DatasetContext, table_answers: Sequence[Answer]
    ) -> None:
        self.reading, self.images, self.context, self.table_answers = reading, images, context, table_answers
        self.root = context.files.root.joinpath(*reading.wrappers)
        self.chains = {folder: meaning.names for folder, meaning in reading.meanings.items()}
        paths: dict[str, list[Path]] = defaultdict(list)
        self.subfolders: dict[str, set[str]] = defaultdict(set)
        for folder, names in self.chains.items():
            paths[names[0]] += images[folder]
            self.subfolders[names[0]].update(filter(_may_name_a_class, names[1:2]))
        self.paths = dict(sorted(paths.items(), key=lambda item: -len(item[1])))
        self.code_files = [file for file in context.files.other_files if file.suffix.lower() in _CODE_SUFFIXES]

    def no_classes_error(self) -> LayoutError:
        """Return the error for images that lie in no class folder."""
        count = count_of(len(self.context.files.paths), "image")
        problem = f"{self.context.files.root} holds {count} in no class folder, and no table gives their labels."
        answers = [*self._whole_data_answers(), *self._neighbouring_table_answers()]
        return self._error(problem, [Answer("the class level is to be inferred", {"class_level": None}), *answers])

    def check_copies(self) -> None:
        """Refuse a class that repeats the files of others, or that holds folders named after the other classes."""
        copy = find_copied_folder(self.paths)
        for parent, names in self._nested_classes(copy).items():
            problem = f"{parent} holds {quote_some(names)} again, and may be a second copy of the data."
            is_class_too = parent in self.images or parent.name in names
            folders = [parent / name for name in names] if is_class_too else [parent]
            answers = [self.context.without(folders, f"the copy in {parent.name!r} is to be left out")]
            if not is_class_too:
                answers.append(self.context.only(parent, f"the data is in {parent.name!r}"))
            raise self._error(problem, answers)
        if copy is not None:
            folders = self._folders_of([copy])
            problem = f"{folders[0]} is a copy of images in the other folders, so it is probably not a class."
            raise self._error(problem, [self.context.without(folders, f"{copy!r} is to be left out")])

    def check_levels(self) -> None:
        """Refuse folders that hold the same names. They may be classes by site or sites by class."""
        levels = _shared_levels(self.chains.values())
        likely = [level for level in sorted(levels, reverse=True) if not all(map(parse_split, levels[level]))]
        answers = list(map(self._level_answer, likely))
        if not levels:  # With `a/images/<class>` beside `b/<class>`, no one level holds the classes.
            chains = [(top, *filterfalse(is_generic_name, rest)) for top, *rest in self.chains.values()]
            levels = _shared_levels(chains)
            if not levels:
                return
            for name in list(self.paths)[:_MAX_ANSWERS]:
                answers += self._inside_answers(name)
        problem = (
            f"In {self.root}, the folders {quote_some(sorted(self.paths))} hold the same names, "
            f"{quote_some(levels[max(likely or levels)])}. Which folders are the classes?"
        )
        raise self._error(problem, [*answers, self._level_answer(1)])

    def check_main_folder(self) -> None:
        """Refuse one folder that holds nearly all the images, if its own folders or file names look like classes."""
        largest, *others = self.paths
        size = len(self.paths[largest])
        are_minor = all(len(self.paths[name]) < MINOR_FRACTION * size for name in others)
        are_flat = all(len(self.paths[name]) < _FEW_IMAGES or not self.subfolders[name] for name in others)
        are_extras = are_minor and (are_flat or bool(self.code_files))
        if others and len(self.subfolders[largest]) > 1 and (is_generic_name(largest) or are_extras):
            problem = (
                f"In {self.root}, {largest!r} seems to hold all the classes, and {quote_some(others)} other images."
            )
            raise self._error(problem, self._inside_answers(largest))

        loose = self.images.get(self.root, [])
        if MINOR_FRACTION * len(loose) > sum(map(len, self.paths.values())):
            problem = f"Most images lie directly in {self.root}, and only a few in {quote_some(list(self.paths))}."
            answer = self.context.without(self._folders_of(self.paths), "those folders are to be left out")
            raise self._error(problem, [answer])

        if are_minor and self._has_classes_in_file_names(largest):
            problem = (
                f"In {self.root}, the file names in {largest!r} seem to give the classes, rather than the folders."
            )
            raise self._error(problem, self._inside_answers(largest))

    def check_names(self) -> None:
        """Refuse folders whose names or contents belong to a download or a repository rather than to a class."""
        suspects = self._find_suspects()
        if not suspects:
            return
        largest = next(iter(self.paths))
        answers = []
        has_other_classes = len(self.paths) - len(suspects) > 1
        if largest in suspects or not has_other_classes:
            answers += [*self._whole_data_answers(), *self._inside_answers(largest)]
        if has_other_classes:
            answers.append(self.context.without(self._folders_of(suspects), "the other folders are the classes"))
        if len(suspects) == 1:
            doubt = f"the folder {suspects[0]!r} does not look like a class"
        else:
            doubt = f"the folders {quote_some(suspects)} do not look like classes"
        problem = f"In {self.root}, {doubt}, and no table gives the labels."
        raise self._error(problem, answers)

    def check_hierarchy(self) -> None:
        """Refuse broad classes that are divided into finer ones, after which the files are named."""
        if len(self.paths) < 2 or any(len(names) < 2 for names in self.subfolders.values()):
            return
        for folder, names in self.chains.items():
            words = tokenize(names[-1])
            is_class_name = len(names) > 1 and not any(map(str.isdecimal, words))
            if not is_class_name or tokenize(self.images[folder][0].stem)[: len(words)] != words:
                return
        finer = sorted(name for names in self.subfolders.values() for name in names)
        problem = (
            f"In {self.root}, the folders {quote_some(sorted(self.paths))} are divided into others such as "
            f"{quote_some(finer)}, after which the files are named. Which folders are the classes?"
        )
        levels = range(min(map(len, self.chains.values())), 0, -1)
        raise self._error(problem, [*map(self._level_answer, levels), *self._whole_data_answers()])

    def _error(self, problem: str, answers: Iterable[Answer]) -> LayoutError:
        """Return an error whose last answer takes the folders for classes after all, unless the data has boxes."""
        answers = [*self.table_answers, *answers]
        annotations = self._annotation_files()
        if annotations:
            problem += (
                f" There are {len(annotations):,} files such as {annotations[0]} that seem to annotate one image each, "
                "as in data for object detection. mixwell needs one class for each whole image."
            )
        if self.paths:
            last_resort = self._level_answer(1)._replace(condition="the folders are classes after all")
            if not (annotations and self._find_suspects()):
                answers.append(last_resort._replace(is_last_resort=True))
        return LayoutError(problem, answers, otherwise=_WHAT_IS_NEEDED)

    def _nested_classes(self, copy: str | None) -> dict[Path, list[str]]:
        """Return the folders inside a class that hold folders named after classes, with those names.

        One such name may be chance, as in `pepper/orange`, unless it is the `copy` or all that its class holds.
        """
        nested: dict[Path, set[str]] = defaultdict(set)
        repeats = set()
        for folder, names in self.chains.items():
            for depth, name in enumerate(names[1:], 1):
                # Numbers may name both the classes and the batches or writers inside them.
                if name not in self.paths or (name.isdecimal() and names[0].isdecimal()):
                    continue
                parent = folder.parents[len(names) - 1 - depth]
                nested[parent].add(name)
                is_whole_class = len(self.images[folder]) == len(self.paths[names[0]])
                if name != names[0] and (name == copy or is_whole_class):
                    repeats.add(parent)
        return {parent: sorted(names) for parent, names in nested.items() if len(names) > 1 or parent in repeats}

    def _find_suspects(self) -> list[str]:
        """Return the folders that do not look like classes."""
        if all(is_group_name(name) and not names_a_person(name) for name in self.paths) and len(self.paths) > 1:
            return list(self.paths)
        if self.code_files and all(is_seldom_a_class(name) or is_never_a_class(name) for name in self.paths):
            return list(self.paths)
        parts = set(filter(is_download_part, self.paths))
        if len(set(map(mentioned_split, self.paths)) - {None}) > 1:
            parts.update(filter(mentioned_split, self.paths))
        if 2 * len(parts) < len(self.paths):
            parts = set()
        with_code = {file.relative_to(self.root).parts[0] for file in self.code_files if file.is_relative_to(self.root)}
        # Tiny folders are doubted in a repository, or beside one folder whose file names give several classes.
        doubts_tiny = bool(self.code_files)
        if len(self.paths) == 2 and any(map(self._is_tiny, self.paths)):
            doubts_tiny = bool(suggest_patterns(next(iter(self.paths.values()))))
        suspects = []
        for name in self.paths:
            is_doubtful = is_seldom_a_class(name) or name in with_code
            is_odd = (is_doubtful and self._has_unusual_size(name)) or (doubts_tiny and self._is_tiny(name))
            if name in parts or is_never_a_class(name) or is_odd:
                suspects.append(name)
        return suspects

    def _is_tiny(self, name: str) -> bool:
        """Return whether a folder holds too few images to split, while every class that can be split is large."""
        sizes = [len(paths) for paths in self.paths.values() if len(paths) > _MAX_TINY_FOLDER]
        return len(self.paths[name]) <= _MAX_TINY_FOLDER and min(sizes, default=0) >= _MIN_LARGE_FOLDER

    def _has_unusual_size(self, name: str) -> bool:
        """Return whether a folder is far smaller than the likelier classes, or has a generic name and is far larger."""
        others = [other for other in self.paths if other != name]
        likelier = [other for other in others if not (is_seldom_a_class(other) or is_never_a_class(other))]
        if not others:
            return False
        ratio = len(self.paths[name]) / median(len(self.paths[other]) for other in likelier or others)
        if self.code_files:
            is_small = ratio <= 2 * MINOR_FRACTION
        else:  # Outside a repository, "paper" or "tools" is more likely a rare class.
            is_small = ratio <= MINOR_FRACTION and len(self.paths[name]) < 2 * _FEW_IMAGES
        return is_small or (is_generic_name(name) and ratio > 1 / MINOR_FRACTION)

    def _has_classes_in_file_names(self, name: str) -> bool:
        paths = self.paths[name]
        if any(tokenize(paths[index].stem)[:1] == tokenize(name)[:1] for index in (0, -1)):
            return False
        # Names with digits, such as "p01" in `p01_3.png`, are more often patients or sessions than classes.
        return any(not re.search(r"\d", "".join(labels)) for labels in suggest_patterns(paths).values())

    def _annotation_files(self) -> list[Path]:
        """Return the text files, if there are about as many as images."""
        files = [file for file in self.context.files.other_files if file.suffix.lower() in _ANNOTATION_SUFFIXES]
        return files if len(files) >= max(len(self.context.files.paths) / 3, _FEW_IMAGES) else []

    def _folders_of(self, classes: Collection[str]) -> list[Path]:
        """Return the folders of these classes. A class has one in each split that lies above it."""
        folders = set()
        for folder, names in self.chains.items():
            if names[0] in classes:
                has_split_inside = folder.parts[-len(names) :] != names
                folders.add(self.root / names[0] if has_split_inside else (folder, *folder.parents)[len(names) - 1])
        return sorted(folders)

    def _level_answer(self, level: int) -> Answer:
        example = min(names[level - 1] for names in self.chains.values() if len(names) >= level)
        condition = f"folders such as {example!r} are the classes"
        has_splits = any(meaning.split for meaning in self.reading.meanings.values())
        if self.reading.wrappers and has_splits:  # A class level does not reach past splits inside a wrapper.
            return Answer(condition, {"images": self.context.setting_for(self.root), "class_level": level})
        return Answer(condition, {"class_level": len(self.reading.wrappers) + level})

    def _inside_answers(self, name: str) -> list[Answer]:
        """Return the answers for which one folder is the data, alone or beside folders that are named after splits."""
        answers = []
        folders = self._folders_of([name])
        if len(folders) == 1:
            answers.append(self.context.only(folders[0], f"the data is in {name!r}"))
        held_out = [other for other in self.paths if other != name and mentioned_split(other)]
        if held_out and not self.subfolders[name]:
            rest = self._folders_of(self.paths.keys() - {name, *held_out})
            for pattern in suggest_patterns(self.paths[name]):
                condition = f"the file names give the classes, and {quote_some(held_out)} is held out"
                answers.append(self.context.without(rest, condition, label_pattern=pattern))
        return answers

    def _whole_data_answers(self) -> list[Answer]:
        """Return the answers that take the label of every image from its file name."""
        for name in self._find_suspects():
            if not (is_download_part(name) or mentioned_split(name) or is_group_name(name)):
                return []
        training = [folder for folder in self.images if mentioned_split(folder.name) in (None, "train")]
        paths = [path for folder in training or self.images for path in self.images[folder]]
        return [
            Answer("the file names give the classes", {"label_pattern": pattern, "class_level": None})
            for pattern in suggest_patterns(paths)
        ]

    def _neighbouring_table_answers(self) -> list[Answer]:
        """Return the answers that take the labels from tables which lie beside the data's folder."""
        folder = self.context.files.data_folder
        parent = folder.parent if folder.name else folder / ".."
        tables = sorted(filter(may_be_table, parent.glob("*")))[:_MAX_ANSWERS]
        return [
            Answer(f"{table} holds the labels", {"table": join_names([str(table)]), "images": "."})
            for table in tables
            if self.context.layout.table is None and self.context.files.are_mentioned_in(table)
        ]


def _shared_levels(all_chains: Collection[tuple[str, ...]]) -> dict[int, list[str]]:
    """Return the levels below the first at which different folders hold the same names, with those names."""
    levels = {}
    for level in range(2, max(map(len, all_chains)) + 1):
        chains = {names[:level] for names in all_chains if len(names) >= level and _may_name_a_class(names[level - 1])}
        are_dates = level > 2 and all(names[-1].isdecimal() and names[-2].isdecimal() for names in chains)
        if are_dates or len({names[0] for names in chains}) < 2:
            continue
        counts = Counter(names[-1] for names in chains)
        repeated = sorted(name for name, count in counts.items() if count > 1)
        num_parents = len({names[: level - 1] for names in all_chains})
        num_in_most_parents = sum(2 * counts[name] > num_parents for name in repeated)
        is_mostly_repeated = 2 * sum(counts[name] for name in repeated) > max(len(chains), num_parents)
        if num_in_most_parents > 1 or (len(repeated) > 1 and is_mostly_repeated):
            levels[level] = repeated
    return levels


def _may_name_a_class(name: str) -> bool:
    return not (is_generic_name(name) or is_group_name(name))
