"""How delimited text marks its cells, and rewriting it in the one form that the parsers know."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kmeans_spark.features.cells import Misread


class UnclearEscape(Misread):
    """A quoted cell reads differently with and without backslash escapes."""


@dataclass(frozen=True)
class Dialect:
    """Inside quotes, most programs double a quote, and Spark puts a backslash before a quote or a
    backslash. Nearly every cell makes sense in only one of the two ways, and is read that way."""

    delimiter: str = ","  # a space stands for runs of spaces and tabs
    quote: str = '"'  # empty when nothing is quoted
    backslash_escapes: bool | None = None  # for a cell that reads both ways; None refuses it

    def has_quotes(self, text: str) -> bool:
        return bool(self.quote) and self.quote in text

    def is_standard(self, text: str) -> bool:
        """Whether every quoted cell starts right at its delimiter, and is free of backslashes."""
        if not self.has_quotes(text):
            return True
        padded = f" {self.quote}" in text and re.search(
            f"{re.escape(self.delimiter)} +{re.escape(self.quote)}", text
        )
        return not padded and "\\" not in text

    def standard(self, text: str) -> str:
        """With quotes doubled, and without the spaces that belong to no cell. Line breaks stay."""
        if not self.is_standard(text):
            text = self._quoted_cell.sub(self._standard_cell, text)
        if self.delimiter != " ":
            return text
        spare, text = r"(?<![^ \r\n]) +| +(?=[\r\n]|\Z)", text.replace("\t", " ")
        if self.has_quotes(text):
            return re.sub(rf"(?<![^ \r\n])({self._doubled.pattern})|{spare}", r"\1", text)
        return re.sub(spare, "", text)

    def escape_votes(self, text: str) -> Counter[bool]:
        """How many quoted cells make sense only with backslash escapes, and only without."""
        readings = map(self._readings, self._quoted_cell.finditer(text))
        return Counter(escaped for doubled, escaped in readings if doubled != escaped)

    def open_quote(self, text: str) -> tuple[int, int] | None:
        """The first quote that runs past its line and does not close as a cell would: where its
        row starts, and where it stands."""
        quote, ends = re.escape(self.quote), self._cell_ends
        on_one_line = f"{quote}(?:[^{quote}\r\n]++|{quote}{quote})*+{quote}"
        cell = f" *+(?>{self._either}|{on_one_line}|(?!{quote}))[^{ends}]*+"
        cells = f"(?:{cell}[{self._marks}])*+"
        found = re.match(f"((?:{cells}{cell}[\r\n])*+){cells} *+", text + "\n")
        return (found.end(1), found.end()) if found and found.end() < len(text) else None

    def stays_open(self, text: str) -> bool:
        """Whether the quoted cell that starts this text may close further on."""
        ended = f"{text}{self.quote}"
        return bool(self._doubled.fullmatch(ended) or self._escaped.fullmatch(ended))

    def rows(self, text: str) -> Iterator[tuple[list[str], int]]:
        """Each row's trimmed cells, and the number of lines read by its end. For small texts."""
        reader = csv.reader(
            io.StringIO(self.standard(text).replace("\0", "?"), newline=""),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
        )
        try:
            for cells in reader:
                yield [cell.strip() for cell in cells], reader.line_num
        except csv.Error:  # a cell too long for this reader ends what can be learned
            return

    @property
    def _marks(self) -> str:
        return " \t" if self.delimiter == " " else re.escape(self.delimiter)

    @property
    def _cell_ends(self) -> str:
        return f"{self._marks}\r\n"

    @cached_property
    def _doubled(self) -> re.Pattern[str]:
        quote = re.escape(self.quote)
        return self._quoted(f"[^{quote}]++|{quote}{quote}")

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        quote = re.escape(self.quote)
        return self._quoted(rf"[^{quote}\\]++|\\[{quote}\\]")

    def _quoted(self, content: str) -> re.Pattern[str]:
        quote = re.escape(self.quote)
        return re.compile(f"{quote}(?:{content})*+{quote}(?= *(?![^{self._cell_ends}]))")

    @property
    def _either(self) -> str:
        """The pattern of a quoted cell, in the preferred way first."""
        ways = self._doubled.pattern, self._escaped.pattern
        return "|".join(reversed(ways) if self.backslash_escapes else ways)

    @cached_property
    def _quoted_cell(self) -> re.Pattern[str]:
        padding = "" if self.delimiter == " " else " *"
        return re.compile(f"(?<![^{self._cell_ends}]){padding}({self._either})")

    def _readings(self, cell: re.Match[str]) -> tuple[bool, bool]:
        """Whether the cell makes sense with doubled quotes, and with backslash escapes."""
        text, at = cell.string, cell.start(1)
        return bool(self._doubled.match(text, at)), bool(self._escaped.match(text, at))

    def _standard_cell(self, cell: re.Match[str]) -> str:
        if "\\" not in cell[1]:
            return cell[1]
        doubled, escaped = self._readings(cell)
        if doubled and escaped and self.backslash_escapes is None:
            raise UnclearEscape(
                f"The cell {cell[1][:60]!r} has a backslash that may be an escape, as Spark writes "
                "it, or plain text. Pass --backslash-escapes or --no-backslash-escapes."
            )
        if not escaped or (doubled and not self.backslash_escapes):
            return cell[1]
        content = re.sub(r"\\(.)", r"\1", cell[1][1:-1])
        return self.quote + content.replace(self.quote, 2 * self.quote) + self.quote
