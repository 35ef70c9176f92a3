"""Methods as text: "augmix(severity=5)+mixup(alpha=0.2)". The text is parsed, and never evaluated."""

import ast
import keyword
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

MAX_LENGTH = 2000
_TERM = re.compile(r"\s*([^\s()]+)\s*(?:\((.*)\))?\s*", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None}


class Term(NamedTuple):
    """One method's name and its options."""

    name: str
    options: Mapping[str, Any]

    def __str__(self) -> str:
        """The one spelling: options sorted, with no spaces, and 2.0 as 2."""
        options = ",".join(f"{key}={_spell(value)}" for key, value in sorted(self.options.items()))
        return f"{self.name}({options})" if options else self.name


def split(text: str, separator: str) -> list[str]:
    """Cut at each separator that is outside brackets."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"methods must be written in at most {MAX_LENGTH:,} characters, got {len(text):,}")
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    if depth:
        raise ValueError(f"the brackets in {text!r} do not match")
    return [part.strip() for part in parts]


def parse(text: str) -> list[Term]:
    """The terms of a name, which + joins."""
    return [_term(part) for part in split(text, "+")]


def _term(text: str) -> Term:
    wanted = (
        f"a method is written such as mixup or mixup(alpha=0.2), with plain values and any path in quotes, got {text!r}"
    )
    if not (match := _TERM.fullmatch(text)):
        raise ValueError(wanted)
    try:
        call = ast.parse(f"f({match[2] or ''})", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise ValueError("only keywords")
        options = {given.arg: _value(given.value) for given in call.keywords if given.arg}
        if len(options) < len(call.keywords):
            raise ValueError("each keyword once")
    except (SyntaxError, ValueError, TypeError, MemoryError) as error:
        raise ValueError(wanted) from error
    return Term(match[1].lower(), options)


def _value(node: ast.expr) -> Any:
    """A literal, or a list of them. A bare word is text, so that a shell needs no second pair of quotes."""
    if isinstance(node, ast.Name):
        return _WORDS.get(node.id.lower(), node.id)
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    value = ast.literal_eval(node)
    if not isinstance(value, int | float | str | None):
        raise ValueError("not a plain value")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    is_word = isinstance(value, str) and re.fullmatch("[a-z_]+", value) and value not in _WORDS
    return value if is_word and not keyword.iskeyword(value) else repr(value)
