"""What a delimited file's first lines say of its delimiter, its titles and its header."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.io.csv import header
from kmeans_spark.io.csv.dialect import Dialect
from kmeans_spark.io.csv.evidence import Columns, Evidence, is_number
from kmeans_spark.io.csv.parsing import BrokenRow, Layout, decoded, rest_of_line

if TYPE_CHECKING:
    from kmeans_spark.io.options import ReadOptions

HEAD_ROWS, HEAD_CHARACTERS = 1000, 4 << 20  # looked at to propose how a table is read
MOST_COLUMNS = 100_000  # each costs a fixed time in every batch; wider rows belong in a list column
SCORED_ROWS, SCORED_CELLS = 100, 2000  # enough to compare delimiters by
DELIMITERS = ",\t;| "  # the first wins a tie
NO_DELIMITER = "\x1f"  # for a single column, which nothing splits
UNQUOTED_DELIMITERS = "\t| "  # programs that write these often know nothing of quotes
Row = list[str]


def head_text(stream: Any, options: ReadOptions, name: str) -> str:
    lines, size = list[str](), 0
    with decoded(stream, options.encoding, name) as text:
        while len(lines) < HEAD_ROWS + (options.skip_rows or 0):
            if not (line := rest_of_line(text, name)):
                break
            lines.append(line)
            if (size := size + len(line)) > HEAD_CHARACTERS and len(lines) > 3:
                break
    head = "".join(lines)
    if "\0" in head:
        raise InputError(
            f"{name} has NUL bytes, so it is not {options.encoding} text. "
            "Name its --encoding, such as utf-16, or its --format."
        )
    return head


@dataclass(frozen=True)
class Head:
    """The first rows of a file that are not empty."""

    options: ReadOptions
    name: str  # of the file, for messages
    dialect: Dialect
    rows: list[Row]
    lines: list[range]  # the lines of the file that each row takes up
    width: int
    skipped: int  # lines at the top that the options, or a hint for Excel, say to skip
    titles: int  # rows above the first row of the table

    @staticmethod
    def of(head: str, options: ReadOptions, name: str) -> Head:
        skipped = options.skip_rows or 0
        if not skipped and re.match(r'"?sep=."?[\r\n]', head):  # a hint for Excel
            skipped = 1
        text = "".join(re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", head)[skipped:])
        marks = options.delimiter or [*(mark for mark in DELIMITERS if mark in text), NO_DELIMITER]
        dialect = _likeliest([_dialect(mark, options, text) for mark in marks], text)
        rows, lines, end = [], [], skipped
        for cells, line in dialect.rows(text):
            if any(cells):
                rows.append(cells)
                lines.append(range(end, skipped + line))
            end = skipped + line
        if not rows:
            raise NoRows
        if (width := _usual_width(rows)) > MOST_COLUMNS:
            raise InputError(
                f"{name} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
                "Check its line ends, or put the numbers in one list column of a Parquet file."
            )
        titles = 0 if options.skip_rows is not None else _titles(rows, width)
        dialect = replace(dialect, backslash_escapes=options.backslash_escapes)
        return Head(options, name, dialect, rows, lines, width, skipped, titles)

    @property
    def first_cells(self) -> Row:
        return (self.rows[self.titles] + [""] * self.width)[: self.width]

    @property
    def below_first_row(self) -> Layout:
        """The rows that are data whether or not there is a header."""
        return self._layout(header.names([], self.width), self.lines[self.titles].stop)

    def evidence(self, layout: Layout) -> Columns:
        """Of those rows of the head that are data in this layout."""
        rows = self._body(layout.skipped_lines + layout.header_lines)
        columns = zip(*rows, strict=True) if rows else [()] * self.width
        missing = self.options.cells.missing
        return {
            name: Evidence.of(pa.array(cells, pa.string()), missing, first)
            for name, cells, first in zip(layout.names, columns, self.first_cells, strict=True)
        }

    def layout(self, has_header: bool) -> Layout:
        options, first, lines = self.options, self.rows[self.titles], self.lines[self.titles]
        body = self._body(lines.stop)
        if options.names and len(options.names) != self.width:
            raise InputError(
                f"--names has {len(options.names)} names, but {self.name} has {self.width} columns."
            )
        if not has_header:
            titles = self._plain_titles(body)
            start = self.lines[titles].start if titles else self.skipped
            return self._layout(header.names(options.names, self.width), start)
        if any(first[self.width :]) or any(any(row[len(first) :]) for row in body):
            raise BrokenRow(
                f"The header of {self.name} has {len(first)} cells, but its rows have "
                f"{self.width}. Correct it, or check --delimiter and --skip-rows."
            )
        layout = self._layout(header.names(options.names or first, self.width), lines.start)
        return replace(layout, header=tuple(first), header_lines=len(lines))

    def _layout(self, names: tuple[str, ...], skipped_lines: int) -> Layout:
        options = self.options
        return Layout(
            self.dialect,
            options.encoding,
            names,
            skipped_lines,
            header=(),
            header_lines=0,
            multiline=any(len(lines) > 1 for lines in self.lines),
            total_row=options.total_row,
            surely_quoted=bool(options.quote) or self.dialect.delimiter not in UNQUOTED_DELIMITERS,
        )

    def _body(self, first_line: int) -> list[Row]:
        rows = zip(self.rows, self.lines, strict=True)
        return [row for row, lines in rows if lines.start >= first_line and len(row) == self.width]

    def _plain_titles(self, body: list[Row]) -> int:
        """With no header below them, only lines that cannot be data or a header are titles."""
        if (
            self.titles
            and self.dialect.delimiter == ","
            and all(len(row) == 2 and is_number(",".join(row)) for row in body)
        ):
            raise InputError(
                f"{self.name} could be one column with decimal commas, or two columns under a "
                'title. Settle it with --delimiter ";" or with --skip-rows.'
            )
        for at, row in enumerate(self.rows[: self.titles]):
            alone = len(row) == 1 or (
                not any(row[1:]) and " " in row[0] and all(is_number(other[0]) for other in body)
            )
            if not (alone or row[0].startswith("#")):
                return at
        return self.titles


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _dialect(delimiter: str, options: ReadOptions, text: str) -> Dialect:
    """With a guess at backslash escapes, which serves only to split the head."""
    dialect = Dialect(delimiter, options.quote_character, options.backslash_escapes)
    if dialect.backslash_escapes is not None or dialect.is_standard(text):
        return dialect
    votes = dialect.escape_votes(text)
    return replace(dialect, backslash_escapes=votes[True] > votes[False])


def _likeliest(dialects: list[Dialect], text: str) -> Dialect:
    splits = {
        dialect: [cells for cells, _ in islice(dialect.rows(text), SCORED_ROWS) if any(cells)]
        for dialect in dialects
    }
    even = [d for d, rows in splits.items() if len({*map(len, rows)}) == 1 and len(rows[0]) > 1]
    choices = dialects
    if any(dialect.delimiter == "\t" for dialect in even):  # tabs would pass for runs of spaces
        choices = [dialect for dialect in dialects if dialect.delimiter != " "]
    if any(dialect.delimiter == "," for dialect in even):  # commas split all rows alike
        choices = [d for d in even if d.delimiter != " " or all(map(is_number, splits[d][0]))]
    return max(choices, key=lambda dialect: _delimiter_score(dialect.delimiter, splits[dialect]))


def _delimiter_score(delimiter: str, rows: list[Row]) -> float:
    """High when all rows split alike, into cells that hold no other delimiter."""
    if delimiter == NO_DELIMITER:
        return -10.0  # below any delimiter that splits the rows at all
    width = _usual_width(rows) if rows else 0
    odd = sum(len(row) != width for row in rows)
    if width < 2 or odd > len(rows) * (0.2 if delimiter == " " else 0.7):
        return -math.inf
    cells = [cell for row in rows if len(row) == width for cell in row][:SCORED_CELLS]
    if delimiter != "," and _is_one_column(rows, cells, delimiter):
        return -math.inf
    return -odd / len(rows) - 0.25 * min(odd, 1) - sum(map(_untidiness, cells)) / len(cells)


def _is_one_column(rows: list[Row], cells: Row, delimiter: str) -> bool:
    """Whether a lone word at the top names a column of texts that contain the delimiter.

    As a title, it would stand over even rows with numbers in them.
    """
    if len(rows[0]) > 1 or len(rows[0][0].split()) > 1:
        return False
    numbers = sum(map(is_number, cells))
    fewest = len(cells) / 2 + 1 if delimiter == " " else len(rows) / 2
    return numbers < fewest or len({*map(len, dropwhile(lambda row: len(row) == 1, rows))}) > 1


def _untidiness(cell: str) -> float:
    """From 0 to 1: how much the cell looks like several cells joined by another delimiter."""
    if "\t" in cell:
        return 1.0
    if is_number(cell):
        return 0.0
    return 0.7 if re.search(r"[;|]|^[-.\d]+( +[-.\d]+)+$", cell) else 0.3 if "," in cell else 0.0


def _titles(rows: list[Row], width: int) -> int:
    """How many rows at the top are not rows of the table: too short or long, or nearly empty."""
    filled = _usual_width([[cell for cell in row if cell] for row in rows])
    for at, row in enumerate(rows[:-1]):
        cells = [cell for cell in row if cell]
        sparse = len(cells) <= max(filled // 2, 1) < filled and bool(row[0])
        fits = len(row) == width or len(cells) >= filled
        comment = row[0].startswith("#") and len(row) != width
        if (fits and not sparse and not comment) or is_number(cells[0]):
            return at
    return 0
