"""Parse method specifications such as "augmix(severity=5)+mixup(alpha=0.2)". The text is never evaluated."""

import ast
import keyword
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_LENGTH = 2000
_TERM_PATTERN = re.compile(r"\s*([^\s()]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "none": None}


class Term(NamedTuple):
    """One method in a specification.

    Attributes:
        name: the method's name in lower case, such as "mixup".
        options: its keyword arguments, such as `{"alpha": 0.2}`.
    """

    name: str
    options: Mapping[str, Any]

    def __str__(self) -> str:
        """Return the canonical form, which has sorted options, no spaces, and 2.0 written as 2."""
        options = ",".join(f"{key}={_format_value(value)}" for key, value in sorted(self.options.items()))
        return f"{self.name}({options})" if options else self.name


def split(text: str, separator: str) -> list[str]:
    """Split text at each separator that is outside all brackets.

    Args:
        text: a specification of at most `MAX_LENGTH` characters, with balanced brackets.
        separator: the character to split at, such as "+" or ",".

    Returns:
        The parts, stripped of surrounding whitespace.
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a method specification must be at most {MAX_LENGTH:,} characters long, got {len(text):,}")
    parts, depth = [""], 0
    for character in text:
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    if depth:
        raise ValueError(f"the brackets in {text!r} do not match")
    return [part.strip() for part in parts]


def parse(text: str) -> list[Term]:
    """Parse a specification into its methods.

    Args:
        text: one or more methods joined by "+", such as "augmix+mixup(alpha=0.2)".

    Returns:
        One term for each method, in order. The names are not checked against the registry.
    """
    return [_parse_term(part) for part in split(text, "+")]


def _parse_term(text: str) -> Term:
    """Parse one method, such as "mixup(alpha=0.2)"."""
    message = (
        f"cannot parse the method {text!r}: write a name such as mixup, or a name with keyword options such as "
        "mixup(alpha=0.2), with plain values and any path in quotes"
    )
    match = _TERM_PATTERN.fullmatch(text)
    if not match:
        raise ValueError(message)
    name, arguments = match.groups(default="")
    try:
        call = ast.parse(f"f({arguments})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise ValueError("options must be keyword arguments")
        options = {option.arg: _parse_value(option.value) for option in call.keywords if option.arg}
        if len(options) < len(call.keywords):
            raise ValueError("each option must be given by name, and only once")
    except (SyntaxError, ValueError, TypeError, MemoryError) as error:
        raise ValueError(message) from error
    return Term(name.lower(), options)


def _parse_value(node: ast.expr) -> Any:
    """Return a literal or a list of literals. A bare word is a string, so that a shell needs no nested quotes."""
    if isinstance(node, ast.Name):
        return _CONSTANTS.get(node.id.lower(), node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_parse_value(item) for item in node.elts]
    value = ast.literal_eval(node)
    if not isinstance(value, int | float | str | None):
        raise ValueError(f"an option must be a number, a string, a boolean, None or a list of those, got {value!r}")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _format_value(value: Any) -> str:
    """Return the canonical text of an option's value, which `_parse_value` reads back."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return value if _is_bare_word(value) else repr(value)


def _is_bare_word(value: Any) -> bool:
    """Return whether `value` is a string that parses back to itself without quotes."""
    if not isinstance(value, str) or not re.fullmatch("[a-z_]+", value):
        return False
    return value not in _CONSTANTS and not keyword.iskeyword(value)
