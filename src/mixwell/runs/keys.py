"""How a run is named, and where a comparison keeps it."""

import hashlib
import re

from msgspec import Struct

_SAFE_NAME = re.compile(r"\w(?:[\w+.-]{0,62}\w)?")
_RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|(results|settings|report|gallery)\..*", re.I)
"""Names that Windows reserves, and those of a comparison's own files."""


class RunKey(Struct, frozen=True, kw_only=True):
    """What tells one run of a comparison from the others. `fold` is None but for a run that leaves that fold out."""

    model: str
    method: str
    fold: int | None = None
    seed: int

    def candidate(self, first_model: str) -> str:
        """Return the name that the runs of this model and method share in tables and in the verdict."""
        return self.method if self.model == first_model else f"{self.method}@{self.model}"

    def relative_path(self, first_model: str) -> str:
        """Return the run's folder within its comparison: `<method>[@<model>]/seed-<n>`."""
        model = "" if self.model == first_model else f"@{folder_name(self.model)}"
        return f"{folder_name(self.method)}{model}/seed-{self.seed}"


def folder_name(name: str) -> str:
    """Return a name that is safe in a shell and on every file system. If characters are lost, a hash is added."""
    if _SAFE_NAME.fullmatch(name) and not _RESERVED_NAME.fullmatch(name):
        return name
    readable = "-".join(re.findall(r"\w+(?:\+\w+|(?<=\d)\.\d+)*", name, re.ASCII))[:56] or "named"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
