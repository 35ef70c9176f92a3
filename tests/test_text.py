"""Invisible characters in users' text are shown, and real writing is left alone."""

import csv
import io
import sys
import unicodedata

import pytest

from mixwell.progress import Progress
from mixwell.text import escape_control, escape_line, format_csv, quote_some

REAL_NAMES = [
    "قطة",
    "חתול",
    "گربه\u200cها",
    "10\u200cها",
    "क्\u200dष",
    "ශ්\u200dරී",
    "葛\U000e0100",
    "cafe\u0301",
    "👩🏽\u200d🔬",
    "🏳\ufe0f\u200d🌈",
    "❤\ufe0f",
    "1\ufe0f\u20e3",
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
]


@pytest.mark.parametrize("name", REAL_NAMES)
def test_real_names_stay(name):
    assert escape_control(name) == name
    assert quote_some([name]) == f"'{name}'"
    assert escape_control(f"{name}\u202e") == rf"{name}\u202e"


def test_every_control_is_escaped_in_a_latin_word():
    characters = map(chr, range(sys.maxunicode + 1))
    controls = [each for each in characters if unicodedata.category(each) in ("Cc", "Cf", "Cs", "Zl", "Zp")]
    kept = {each for each in controls if not escape_line(f"ca{each}t").isprintable()}
    signs = ("ARABIC", "SYRIAC", "KAITHI", "EGYPTIAN")  # Number signs and the like, which are drawn.
    assert all(unicodedata.name(each).startswith(signs) for each in kept)
    assert "\N{ARABIC LETTER MARK}" not in kept


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("cat\u202egpj.exe", r"cat\u202egpj.exe"),
        ("\u2067חתול\u2069", r"\u2067חתול\u2069"),
        ("café\u200d", r"café\u200d"),
        ("cat\u3164", r"cat\u3164"),
        ("cat\ufe0f", r"cat\ufe0f"),
        ("🏴\U000e0068\U000e0069", r"🏴\U000e0068\U000e0069"),
        ("گربه\u200c\u200c\u200cها", "گربه\u200c\\u200c\u200cها"),
        ("\x1b[31m\r", r"\x1b[31m\r"),
    ],
)
def test_hidden_characters_are_shown(name, shown, capsys):
    assert escape_control(name) == escape_control(shown) == shown
    assert list(csv.reader(io.StringIO(format_csv([name], [[name]])))) == [[shown], [shown]]
    Progress().log(name)
    assert capsys.readouterr().err == f"{shown}\n"
