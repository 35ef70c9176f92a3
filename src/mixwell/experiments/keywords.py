"""Generate the help text of the settings, and the signatures of the functions that take them as keywords."""

import inspect
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from mixwell.config import Setting
from mixwell.config.declaration import AUTO
from mixwell.methods import registry
from mixwell.models.networks import NETWORKS
from mixwell.training.recipes import RECIPES

F = TypeVar("F", bound=Callable[..., Any])


def help_text(setting: Setting) -> str:
    """Return a setting's help, with the lists of names filled in, and with its default if that is a plain value."""
    text = setting.help.format(
        methods=", ".join(registry.METHODS),
        default_methods=",".join(registry.DEFAULT_METHODS),
        default_on_cached_views=",".join(registry.DEFAULT_ON_CACHED_VIEWS),
        best_on_cached_views=registry.BEST_ON_CACHED_VIEWS,
        default_for_students=",".join(registry.DEFAULT_FOR_STUDENTS),
        best_for_students=registry.BEST_FOR_STUDENTS,
        groups=", ".join(registry.GROUPS),
        networks=", ".join(NETWORKS),
        recipes=", ".join(RECIPES),
    )
    has_plain_default = setting.default is not AUTO and setting.default not in (None, [], {})
    if has_plain_default and setting.default is not False:
        text += f" By default, {'on' if setting.default is True else setting.default}."
    return text


def takes_settings(settings: Iterable[Setting]) -> Callable[[F], F]:
    """Replace a function's `**settings` by these keywords, in its signature and in its docstring.

    Each keyword defaults to None, which means that it is not given.
    """
    settings = list(settings)

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *named, variadic = signature.parameters.values()
        keywords = [
            inspect.Parameter(setting.name, inspect.Parameter.KEYWORD_ONLY, default=None) for setting in settings
        ]
        function.__signature__ = signature.replace(parameters=[*named, *keywords])
        if function.__doc__:  # `python -OO` removes docstrings.
            before, _, rest = inspect.cleandoc(function.__doc__).partition(f"    **{variadic.name}:")
            entries = [f"{setting.name}: {help_text(setting)} {setting.python_help}" for setting in settings]
            lines = [textwrap.fill(entry, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for entry in entries]
            function.__doc__ = before + "\n".join(lines) + rest[rest.index("\n\n") :]
        return function

    return decorate
