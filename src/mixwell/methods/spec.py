"""A method as the user gave it to `train` or `compare`, under the name that its runs get."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mixwell import checks
from mixwell.fingerprint import fingerprint
from mixwell.methods import parsing
from mixwell.methods.combination import Combination
from mixwell.methods.registry import (
    BASELINE,
    METHODS,
    Options,
    build,
    canonical_name,
    expand_groups,
    registered_names,
    terms,
)
from mixwell.runs.keys import folder_name
from mixwell.runs.records import MethodDefinition
from mixwell.transforms.callables import callable_name

_LOSS_WEIGHTS = ("consistency", "hard_weight")


class MethodSpec(NamedTuple):
    """A name, and anything that `registry.build` takes. Text is in its canonical spelling."""

    name: str
    given: Any

    @classmethod
    def of(cls, given: Any, name: str | None = None) -> "MethodSpec":
        """Without a `name`, text is its own name, and an object is named after its function or class."""
        if given is None:
            given = BASELINE
        parts = list(given) if isinstance(given, list | tuple) else [given]
        if all(isinstance(part, str) for part in parts):
            given = canonical_name("+".join(parts) or BASELINE)
            parts = [given]
        if name is None:
            name = "+".join(canonical_name(part) if isinstance(part, str) else callable_name(part) for part in parts)
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"a method's name must be a line of text, got {name!r}")
        spec = cls(name, given)
        if name == BASELINE and spec.text != BASELINE:
            raise ValueError(f"{BASELINE!r} is the baseline's name: give this method another")
        return spec

    @property
    def text(self) -> str | None:
        """The text that defines the method, or None if it is a Python object."""
        return self.given if isinstance(self.given, str) else None

    @property
    def is_custom(self) -> bool:
        """Whether its name alone does not say what it is."""
        return self.text != self.name

    def select_options(self, options: Options) -> dict[str, dict[str, Any]]:
        """Return the options of the built-in methods that it names, and those under its own name."""
        names = (self.name, *registered_names(self.given))
        return {name: dict(values) for name, values in options.items() if name in names}

    def short_run_options(self, options: Options) -> dict[str, dict[str, Any]]:
        """Return the milder options of the built-in methods that it names, but not of those that were given any."""
        parts = self.given if isinstance(self.given, list | tuple) else [self.given]
        named = [term for part in parts if isinstance(part, str) for term in terms(part)]
        configured = {term.name for term in named if term.options or options.get(term.name)}
        milder = {term.name: METHODS[term.name].short_run_options for term in named if term.name not in configured}
        return {name: dict(values) for name, values in milder.items() if values}

    def build(self, options: Options) -> Combination:
        """Build the method. The options under a name that the user chose are the weights of its loss."""
        built_in = {name: values for name, values in options.items() if name in registered_names(self.given)}
        weights = {} if self.name in built_in else options.get(self.name, {})
        for key in weights:
            checks.choice(f"{self.name} option", key, _LOSS_WEIGHTS)
        return build(self.given, built_in, **weights)

    def definition(self, options: Options) -> MethodDefinition | None:
        """Return what a folder stores to recognise the method, or None if its name and options are enough."""
        if self.text is not None and not self._names_a_folder(self.text, options):
            if not self.is_custom:
                return None
            return MethodDefinition(description=self.text, text=self.text, fingerprint=self.text)
        method = self.build(options)
        return MethodDefinition(description=self.text or repr(method), text=self.text, fingerprint=fingerprint(method))

    def _names_a_folder(self, text: str, options: Options) -> bool:
        """Return whether an option names a folder, whose files can change while the text stays the same."""
        tables = [*(term.options for term in parsing.parse(text)), *self.select_options(options).values()]
        return any(isinstance(value, str) and Path(value).is_dir() for table in tables for value in table.values())


BASELINE_SPEC = MethodSpec.of(BASELINE)


def parse_methods(methods: Any, known_names: Mapping[str, str | None] | None = None) -> list[MethodSpec]:
    """Read text with commas, a list of methods, or a dict that names them. A repeated method counts once.

    `known_names` holds the text behind each name that the user chose earlier, or None if there is no such text.
    """
    if isinstance(methods, str):
        methods = [text for text in parsing.split(methods, ",") if text]
    if isinstance(methods, Mapping):
        specs = [MethodSpec.of(given, name) for name, given in methods.items()]
    else:
        specs = []
        for given in expand_groups(methods if isinstance(methods, Sequence) else [methods]):
            text = known_names.get(given) if known_names and isinstance(given, str) else None
            specs.append(MethodSpec.of(given) if text is None else MethodSpec.of(text, given))
    by_folder: dict[str, MethodSpec] = {}
    for spec in specs:
        first = by_folder.setdefault(folder_name(spec.name).casefold(), spec)
        is_same_method = first.given is spec.given or (spec.text is not None and first.text == spec.text)
        if first.name != spec.name or not is_same_method:
            raise ValueError(f"two methods are called {spec.name!r}: give a dict with a name for each")
    checks.integer("the number of methods", len(by_folder), 1)
    return list(by_folder.values())


def parse_method(method: Any) -> MethodSpec:
    """Read one method, or a dict of one item that names it."""
    if not isinstance(method, Mapping):
        return MethodSpec.of(method)
    if len(method) != 1:
        raise ValueError(f"method must be one method, got {len(method)}: compare takes several")
    return parse_methods(method)[0]


def check_options(options: Options, specs: Iterable[MethodSpec]) -> None:
    """Raise if any option is wrong, even for a method that is not run, since one file may serve many runs."""
    specs = list(specs)
    custom_names = [spec.name for spec in specs if spec.is_custom]
    for name, values in options.items():
        if checks.choice("method in options", name, [*METHODS, *custom_names]) not in custom_names:
            build(name, {name: values})
    for spec in specs:
        spec.build(options)
