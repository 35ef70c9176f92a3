"""Generate flags from the declarations of the settings, and list all flags under their sections in --help."""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from msgspec import inspect as types
from typer.core import TyperCommand

from mixwell.config import Section, Setting
from mixwell.config.declaration import alternatives, choices
from mixwell.experiments.keywords import help_text
from mixwell.text import split_commas

_PYTHON_TYPES = {types.BoolType: bool, types.IntType: int, types.FloatType: float}


def option(section: Section, help: str, *names: str, metavar: str | None = None) -> Any:
    """Declare a flag that is listed under `section`."""
    return typer.Option(*names, help=help, rich_help_panel=section, metavar=metavar, show_default=False)


def setting_flags(settings: Iterable[Setting]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting. Those that the user passes reach it as its `**` keywords."""
    by_name = {setting.name: setting for setting in settings if setting.has_flag}

    def decorate(command: Callable[..., None]) -> Any:
        @functools.wraps(command)
        def with_parsed_flags(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in by_name}
            command(
                **arguments,
                **{name: _parse(by_name[name], value) for name, value in flags.items() if value is not None},
            )

        parameters = inspect.signature(command).parameters.values()
        arguments = [parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
        other_flags = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        signature = inspect.Signature([*arguments, *map(_parameter, by_name.values()), *other_flags])
        with_parsed_flags.__signature__ = signature  # type: ignore[attr-defined]
        with_parsed_flags.__annotations__ = {name: value.annotation for name, value in signature.parameters.items()}
        return with_parsed_flags

    return decorate


def _flag_type(setting: Setting) -> Any:
    """Return bool, int or float if the setting is just that. Anything else is read as text."""
    if setting.flag_type is not None:
        return setting.flag_type
    members = alternatives(types.type_info(setting.type))
    return _PYTHON_TYPES.get(type(members[0]), str) if len(members) == 1 else str


def _parameter(setting: Setting) -> inspect.Parameter:
    flag_type, wanted = _flag_type(setting), types.type_info(setting.type)
    metavar = setting.metavar or "|".join(choices(wanted)) or None
    if _is_list_of_numbers(setting):
        metavar = "X,Y,..."
    flag = option(setting.section, help_text(setting), metavar=metavar)
    annotation = Annotated[flag_type | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _is_list_of_numbers(setting: Setting) -> bool:
    match alternatives(types.type_info(setting.type)):
        case [types.ListType(item_type=types.IntType() | types.FloatType())]:
            return True
    return False


def _parse(setting: Setting, value: Any) -> Any:
    """Convert a flag's value to what the keyword takes. The setting's own check follows."""
    if setting.parse_flag is not None:
        return setting.parse_flag(value)
    if not _is_list_of_numbers(setting):
        return value
    try:
        return msgspec.convert(split_commas(value), list[int | float], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"{setting.flag} must be numbers with commas between them, got {value!r}") from error


class GroupedHelp(TyperCommand):
    """Prints plain help with the flags under their sections, and the example as it was written."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", *Section, "Help")}
        for parameter in self.get_params(ctx):
            is_argument = parameter.param_type_name == "argument"
            heading = "Arguments" if is_argument else getattr(parameter, "rich_help_panel", None) or "Help"
            record = parameter.get_help_record(ctx)
            if record:
                groups[heading].append(record)
        for heading, records in groups.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {self.epilog}\n")


_DATA_HELP = "A folder of images, a table of labels, Parquet files, or a Hugging Face name such as cifar10."
Data = Annotated[str, typer.Argument(help=_DATA_HELP, metavar="DATA")]
OptionalData = Annotated[str | None, typer.Argument(help=f"{_DATA_HELP} By default, the digits.", metavar="DATA")]
CustomModel = Annotated[
    str | None,
    option(Section.MODEL, "For a run of your own network: package.module:function, as for train.", "--model"),
]
BatchSize = Annotated[
    int | None, option(Section.SCORING, "The most images in one forward pass. By default, the run's own batch size.")
]
Released = Annotated[
    Path | None, option(Section.SCORING, "Score on the files of this CIFAR-10-C, CIFAR-100-C or ImageNet-C folder.")
]
OperatingPoint = Annotated[
    list[str] | None,
    option(
        Section.SCORING,
        "Decide at a threshold that gives a class a recall, specificity or precision on the run's validation images, "
        "as in defect:recall=0.95.",
        metavar="CLASS:METRIC=X",
    ),
]
