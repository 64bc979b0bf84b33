"""Reading delimited text by a known layout, every cell as text. Both engines parse with this."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kmeans_spark.core.errors import InputError

CHUNK_CHARACTERS = 8 << 20  # parsed at a time
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum|summe|gesamt(summe|ergebnis)?|totale|合计|合計")


class BrokenRow(InputError):
    """A row with the wrong number of cells, or an open quote."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","  # a space stands for runs of spaces and tabs
    quote: str = '"'
    escape: str = ""  # before a quote inside quotes; empty when the quote is doubled
    padded: bool = False  # there are spaces between a delimiter and an opening quote

    def tidy(self, text: str) -> str:
        """Drop the spaces that belong to no cell. Line breaks stay."""
        quoted = f"({self.quote}[^{self.quote}]*{self.quote})"
        if self.delimiter == " ":
            spare, text = r"(?<![^ \r\n]) +| +(?=[\r\n]|\Z)", text.replace("\t", " ")
            return (
                re.sub(f"{quoted}|{spare}", r"\1", text)
                if self.quote in text
                else re.sub(spare, "", text)
            )
        if self.padded:
            return re.sub(
                rf"{quoted}|(?<![^{re.escape(self.delimiter)}\r\n]) +(?={self.quote})", r"\1", text
            )
        return text

    def stray_quote(self, text: str) -> int | None:
        """Where a cell opens a quote that runs past its line and does not close as a cell would."""
        mark, quote = re.escape(self.delimiter), self.quote
        escape = re.escape(self.escape)
        pair = f"{quote}{quote}" + (f"|{escape}." if escape else "")
        proper = f"{quote}(?:[^{quote}{escape}]++|{pair})*+{quote}(?= *[{mark}\r\n])"
        on_one_line = f"{quote}(?:[^{quote}{escape}\r\n]++|{pair})*+{quote}"
        cells = f"(?:(?:{proper}|{on_one_line}|(?!{quote}))[^{mark}\r\n]*+[{mark}\r\n])*+"
        found = re.match(cells, text + "\n", re.DOTALL)
        return found.end() if found and found.end() < len(text) else None

    def rows(self, text: str) -> Iterator[tuple[list[str], int]]:
        """Each row's trimmed cells, and the number of lines read by its end. For small texts."""
        lines = io.StringIO(self.tidy(text).replace("\0", "?"), newline="")
        reader = csv.reader(
            lines, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape or None
        )
        try:
            for cells in reader:
                yield [cell.strip() for cell in cells], reader.line_num
        except csv.Error:  # a cell too long for this reader ends what can be learned
            return


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    encoding: str
    names: tuple[str, ...]
    skipped_lines: int  # above the header, or above the data if there is none
    header: tuple[str, ...]  # as it is written; empty if there is none
    header_lines: int
    multiline: bool  # a quoted cell with a line break was seen
    total_row: bool | None = None  # whether a last row labeled "Total" is a sum; None to ask

    def batches(self, stream: Any, name: str, from_start: bool = True) -> Iterator[pa.RecordBatch]:
        """Parse a binary stream: a file, or without `from_start` a run of whole rows from one."""
        rows = 0
        with decoded(stream, self.encoding, name) as text:
            if from_start:
                self._pass_header(text, name)
            chunk = self._chunk(text)
            while chunk:
                table = self._parse(self.dialect.tidy(chunk), name, rows if from_start else None)
                rows, chunk = rows + table.num_rows, self._chunk(text)
                yield from (table if chunk else self._without_total(table, name)).to_batches()

    def _pass_header(self, text: TextIO, name: str) -> None:
        for _ in range(self.skipped_lines):
            text.readline()
        lines = "".join(text.readline() for _ in range(self.header_lines))
        found = tuple(next(self.dialect.rows(lines), ([], 0))[0])
        if lines and found != self.header:
            raise InputError(
                f"The header {', '.join(found)[:200]} in {name} differs from another file's, "
                f"{', '.join(self.header)[:200]}. All files need the same columns, in one order."
            )

    def _chunk(self, text: TextIO) -> str:
        """Whole rows: read on to a line end that is outside quotes, if one comes soon."""
        parts = [text.read(CHUNK_CHARACTERS) + text.readline()]
        quotes, extra = self._quotes(parts[0]), 0
        while quotes % 2 and extra < CHUNK_CHARACTERS and (line := text.readline()):
            parts.append(line)
            quotes, extra = quotes + self._quotes(line), extra + len(line)
        return "".join(parts)

    def _quotes(self, text: str) -> int:
        quote, escape = self.dialect.quote, self.dialect.escape
        if quote not in text:
            return 0
        return text.count(quote) - (text.count(escape + quote) if escape else 0)

    def _parse(self, chunk: str, name: str, rows_before: int | None) -> pa.Table:
        dialect, ragged = self.dialect, []
        blank = re.compile(rf"[\s{re.escape(dialect.delimiter)}]*")

        def on_odd_row(row: Any) -> str:
            if blank.fullmatch(row.text):
                return "skip"
            ragged.append(row)
            return "error"

        data = chunk.encode() + b"\n"
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    column_names=self.names, use_threads=False, block_size=len(data) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=on_odd_row,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_quotes(chunk, name, rows_before)
            if not ragged:
                raise BrokenRow(f"{name} cannot be read as delimited text: {error}") from None
            row = ragged[0]
            raise BrokenRow(
                f"In {name}, {_row(rows_before, row.number)} has {row.actual_columns} "
                f"cell{'s' * (row.actual_columns != 1)} where {row.expected_columns} are expected: "
                f'"{row.text[:200].strip()}". Correct it, or check --delimiter and --skip-rows.'
            ) from None
        if dialect.quote in chunk and any(map(_has_line_break, table.columns)):
            self._check_quotes(chunk, name, rows_before)
        return _without_empty_rows(table)

    def _check_quotes(self, chunk: str, name: str, rows_before: int | None) -> None:
        """A stray quote would swallow the rows up to the next one."""
        if (at := self.dialect.stray_quote(chunk)) is None:
            return
        rows = [cells for cells, _ in self.dialect.rows(chunk[:at] + "?") if any(cells)]
        column = self.names[min(len(rows[-1]), len(self.names)) - 1]
        raise BrokenRow(
            f'In {name}, {_row(rows_before, len(rows))} has a quote in column "{column}" that '
            f"never closes: {chunk[at : at + 60].splitlines()[0]}. Close it or remove it."
        ) from None

    def _without_total(self, table: pa.Table, name: str) -> pa.Table:
        """A spreadsheet's row of sums would be a far outlier. A label seen above is a category."""
        if self.total_row is False or table.num_rows < 3:
            return table
        column = next(column for column in table.columns if column[-1].as_py().strip())
        label = column[-1].as_py()
        if not _TOTAL.fullmatch(label.strip()) or pc.index(column, label).as_py() < len(column) - 1:
            return table
        if self.total_row is None:
            raise InputError(
                f'The last row of {name} is labeled "{label}", so it may be the sum of the others. '
                "Pass --total-row to leave it out, or --no-total-row if it is data."
            )
        return table.slice(0, table.num_rows - 1)


def _row(before: int | None, number: int | None) -> str:
    return "a row" if before is None or not number else f"row {before + number}"


def _has_line_break(column: pa.ChunkedArray) -> bool:
    texts = (bytes(part.buffers()[2] or b"") for part in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in texts)


@contextmanager
def decoded(stream: Any, encoding: str, name: str) -> Iterator[TextIO]:
    try:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
    except UnicodeError as error:
        raise InputError(
            f"{name} is not {encoding} text ({getattr(error, 'reason', error)}). "
            "Name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None


def _without_empty_rows(table: pa.Table) -> pa.Table:
    empty = None
    for column in table.columns:
        here = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        empty = here if empty is None else pc.and_(empty, here)
        if not pc.any(empty).as_py():
            return table
    return table.filter(pc.invert(empty))
