"""The command line. Flags go in, and tables and progress come out; the work is done by the layers below."""

import os
import sys

from mixwell.cli.commands import app
from mixwell.devices import is_out_of_memory
from mixwell.text import escape_control


def main() -> None:
    """Run a command. Bad input ends with one message and status 1, or with a traceback if MIXWELL_DEBUG=1."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # For class names, whatever the locale.
    try:
        app(prog_name="mixwell")
    except (ValueError, TypeError, OSError, FloatingPointError, RuntimeError) as error:
        if os.environ.get("MIXWELL_DEBUG", "0") not in ("", "0"):
            raise
        if is_out_of_memory(error):
            message = "the device ran out of memory. Try a smaller --batch-size or --image-size"
        elif isinstance(error, RuntimeError):
            raise
        else:
            message = escape_control(str(error))
        print(f"error: {message}", file=sys.stderr)
        sys.exit(1)
