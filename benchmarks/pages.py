"""Measured tables: their rows in benchmarks/results, and their text in the docs, between two comments."""

import csv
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


def write_rows(name, rows):
    with (RESULTS / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def read_rows(name):
    return list(csv.DictReader((RESULTS / f"{name}.csv").read_text("utf-8").splitlines()))


def markdown_table(header, rows):
    """The lines of a table whose first column holds names, and whose others hold numbers."""
    alignment = ["---", *["--:"] * (len(header) - 1)]
    return [f"| {' | '.join(cells)} |" for cells in (header, alignment, *rows)]
