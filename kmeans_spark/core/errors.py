"""The errors that mean the user must change something."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad data or settings. The message says what happened and what to change."""


class NoRows(InputError):
    def __init__(self, message: str = "The input has no rows.") -> None:
        super().__init__(message)


def near_miss(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    by_fold = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_fold, n=1)
    return f' Did you mean "{by_fold[close[0]]}"?' if close else ""
