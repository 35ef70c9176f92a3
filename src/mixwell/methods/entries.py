"""A method as it enters a run or a comparison: under a name, with a folder of its own."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mixwell import checks
from mixwell.methods import parsing
from mixwell.methods.combination import Combination
from mixwell.methods.registry import BASELINE, METHODS, Options, build, canonical_name, expand_groups, registered_names
from mixwell.transforms.callables import callable_name

_SAFE = re.compile(r"\w(?:[\w+.-]{0,62}\w)?")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|(results|settings|report)\..*", re.IGNORECASE)
"""By Windows, and for a comparison's own files."""


class Entry(NamedTuple):
    """`given` is anything that `build` takes. Text is in its one spelling."""

    name: str
    given: Any

    @classmethod
    def of(cls, given: Any, name: str | None = None) -> "Entry":
        """Without a `name`, text names itself, and an object goes by its function or class."""
        parts = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        if all(isinstance(part, str) for part in parts):
            given = canonical_name("+".join(parts) or "none")
            parts = [given]
        if name is None:
            name = "+".join(canonical_name(part) if isinstance(part, str) else callable_name(part) for part in parts)
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"a method's name must be a line of text, got {name!r}")
        if name == BASELINE and not (isinstance(given, str) and given == BASELINE):
            raise ValueError(f"{BASELINE!r} is the baseline's name: give this method another")
        return cls(name, given)

    @property
    def text(self) -> str | None:
        """The text that defines it, if there is any."""
        return self.given if isinstance(self.given, str) else None

    @property
    def is_custom(self) -> bool:
        """Whether its name alone does not say what it is."""
        return self.text != self.name

    def needs_definition(self, options: Options) -> bool:
        """Whether it could change under the same name and options: it is the user's own, or names a folder."""
        given = [] if self.is_custom else [*(term.options for term in parsing.parse(self.name)), *options.values()]
        return self.is_custom or any(isinstance(v, str) and Path(v).is_dir() for own in given for v in own.values())

    def own_options(self, options: Options) -> dict[str, dict[str, Any]]:
        """The options of the rows that it names, and those under its own name."""
        return {name: dict(own) for name, own in options.items() if name in (self.name, *registered_names(self.given))}

    def build(self, options: Options) -> Combination:
        """Under a name of the user's own, options are the weights of its loss."""
        rows = {name: own for name, own in options.items() if name in registered_names(self.given)}
        weights = {} if self.name in rows else options.get(self.name, {})
        for key in weights:
            checks.choice(f"{self.name} option", key, ("consistency", "hard_weight"))
        return build(self.given, rows, **weights)


def entries(methods: Any) -> list[Entry]:
    """From text with commas, a list of methods, or a dict of them by name. A repeat counts once."""
    if isinstance(methods, Mapping):
        found = [Entry.of(given, name) for name, given in methods.items()]
    elif isinstance(methods, str):
        found = [Entry.of(text) for text in expand_groups(parsing.split(methods, ",")) if text]
    else:
        found = [Entry.of(given) for given in expand_groups(methods if isinstance(methods, Sequence) else [methods])]
    by_folder: dict[str, Entry] = {}
    for entry in found:
        first = by_folder.setdefault(folder_name(entry.name).casefold(), entry)
        if first.name != entry.name or (first.given is not entry.given and first.text != (entry.text or "")):
            raise ValueError(f"two methods are called {entry.name!r}: give a dict with a name for each")
    checks.integer("the number of methods", len(by_folder), 1)
    return list(by_folder.values())


def check_options(options: Options, among: Iterable[Entry]) -> None:
    """Options must be right even for a method that is not run, since one file may serve many runs."""
    custom = [entry.name for entry in among if entry.is_custom]
    for name, own in options.items():
        if checks.choice("method in options", name, [*METHODS, *custom]) not in custom:
            build(name, {name: own})


def folder_name(name: str) -> str:
    """A name that is safe in a shell and on every file system. Where characters are lost, a hash keeps it distinct."""
    if _SAFE.fullmatch(name) and not _RESERVED.fullmatch(name):
        return name
    readable = "-".join(re.findall(r"\w+(?:\+\w+|(?<=\d)\.\d+)*", name, re.ASCII))[:56] or "named"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
