"""The errors that mean the user must change something."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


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


def in_terms_of(names: Mapping[str, str], message: str) -> str:
    """The message with each command-line option under a library's name for it."""

    def rename(found: re.Match[str]) -> str:
        setting = found[1].replace("-", "_")
        return names.get(setting, setting)

    return re.sub(r'(?<![\w"-])--([a-z]+(?:-[a-z]+)*)', rename, message)


@contextmanager
def options_named(names: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(in_terms_of(names, str(error))) from None
