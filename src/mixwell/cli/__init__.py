"""The command line: arguments in, tables and progress out."""

import os
import sys

import torch

from mixwell.cli.commands import app
from mixwell.text import escape_control


def main() -> None:
    """Run a command. Bad input ends with one message and status 1, or with MIXWELL_DEBUG=1 a traceback."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # Class names, whatever the locale.
    try:
        app(prog_name="mixwell")
    except (ValueError, TypeError, OSError, FloatingPointError, torch.OutOfMemoryError) as error:
        if os.environ.get("MIXWELL_DEBUG", "0") not in ("", "0"):
            raise
        full = "the GPU ran out of memory. Try a smaller --batch-size or --image-size"
        print(
            f"error: {full if isinstance(error, torch.OutOfMemoryError) else escape_control(str(error))}",
            file=sys.stderr,
        )
        sys.exit(1)
