"""Messages for the user, and the errors that mean the user must change something.

A message holds the settings that it mentions as data, since each interface has its own names for
them: `--max-iter` on the command line is `maxIter` in pyspark.ml and `max_iter` in scikit-learn.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Setting:
    """A field of `Settings`, and perhaps a value for it."""

    name: str
    value: str | None = None


class Advice:
    """Part of a message that is left out where the interface lacks a setting in it."""

    def __init__(self, *parts: str | Setting) -> None:
        self.parts = parts


Message = tuple[str | Setting | Advice, ...]


@dataclass(frozen=True)
class Wording:
    """How an interface names the settings."""

    parameters: Mapping[str, str] | None = None  # a library's, by setting; None for flags

    def of(self, message: Message) -> str:
        return "".join(map(self._part, message))

    def _part(self, part: str | Setting | Advice) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Advice):
            names = {item.name for item in part.parts if isinstance(item, Setting)}
            offered = self.parameters is None or names <= self.parameters.keys()
            return self.of(part.parts) if offered else ""
        if self.parameters is None:
            return "--" + part.name.replace("_", "-") + (f" {part.value}" if part.value else "")
        return self.parameters.get(part.name, part.name) + (
            f'="{part.value}"' if part.value else ""
        )

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Errors that leave this block speak in these names."""
        try:
            yield
        except InputError as error:
            error.wording = self
            raise


FLAGS = Wording()


class InputError(ValueError):
    """Bad data or settings. Its arguments are a Message: what happened, and what to change."""

    wording = FLAGS

    def __str__(self) -> str:
        return self.wording.of(self.args)


class NoRows(InputError):
    def __init__(self, message: str = "The input has no rows.") -> None:
        super().__init__(message)


def near_miss(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, or nothing."""
    by_fold = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_fold, n=1)
    return f' Did you mean "{by_fold[close[0]]}"?' if close else ""


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
