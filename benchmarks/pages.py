"""Measured tables in the docs, each between two comments."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = Path(__file__).parent / "results"


def with_block(text, name, lines):
    """`text` with these lines between `<!-- name -->` and the next `<!-- end -->`."""
    block = "\n".join([f"<!-- {name} -->", "", *lines, "", "<!-- end -->"])
    text, count = re.subn(rf"(?s)<!-- {name} -->.*?<!-- end -->", lambda _: block, text)
    if count != 1:
        raise ValueError(f"there must be one block called {name}, found {count}")
    return text


def write_block(page, name, lines):
    page.write_text(with_block(page.read_text("utf-8"), name, lines), "utf-8")
