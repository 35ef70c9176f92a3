"""The command line: arguments in, tables and progress out."""

import sys

import torch

from mixwell.cli.commands import app
from mixwell.progress import printable


def main() -> None:
    """Run a command. Bad input ends with one message and status 1."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # Class names, whatever the locale.
    try:
        app(prog_name="mixwell")
    except (ValueError, TypeError, OSError, FloatingPointError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    except torch.OutOfMemoryError:
        sys.exit("error: the GPU ran out of memory. Try a smaller --batch-size or --image-size")
