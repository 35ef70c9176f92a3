"""How the code that reads data asks the user to choose a reading. `advice` tries the answers and prints them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Answer(NamedTuple):
    """Another way to read the data. It need not work, since only those that do are shown.

    Attributes:
        condition: When this reading is the right one, as a clause that follows "If".
        changes: The layout settings to change.
        data: The folder or table to read in place of the given data, if any.
        is_last_resort: Whether this overrules the evidence. It is then never combined with other answers.
        reports_failure: Whether the user is told why it does not work, because they are likely to try it.
    """

    condition: str
    changes: Mapping[str, Any]
    data: Path | None = None
    is_last_resort: bool = False
    reports_failure: bool = False


class LayoutError(ValueError):
    """The data cannot be read with these settings, but others may read it.

    Args:
        problem: What is wrong, in whole sentences. It holds no command.
        answers: The readings to try, with the most likely first.
        otherwise: What the user can do if no answer works.
    """

    def __init__(self, problem: str, answers: Iterable[Answer] = (), otherwise: str = "") -> None:
        super().__init__(problem)
        self.answers = list(answers)
        self.otherwise = otherwise
