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

    def batches(
        self, stream: Any, name: str, from_start: bool = True, numbered: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """Parse a binary stream: a file, or without `from_start` a run of whole rows from one."""
        rows = 0
        with decoded(stream, self.encoding, name) as text:
            if from_start:
                self._pass_header(text, name)
            while chunk := self._chunk(text):
                for batch in self._parse(chunk, name, rows if numbered else None).to_batches():
                    rows += batch.num_rows
                    yield batch

    def _pass_header(self, text: TextIO, name: str) -> None:
        for _ in range(self.skipped_lines):
            text.readline()
        lines = "".join(text.readline() for _ in range(self.header_lines))
        found = tuple(next(self.dialect.rows(lines), ([], 0))[0])
        if lines and found != self.header:
            raise InputError(
                f"{name} starts with {', '.join(found)[:200]}, but another file has the header "
                f"{', '.join(self.header)[:200]}. All files need the same columns, in the same order."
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
        return (
            text.count(quote) - (text.count(escape + quote) if escape else 0)
            if quote in text
            else 0
        )

    def _parse(self, chunk: str, name: str, rows_before: int | None) -> pa.Table:
        dialect, ragged = self.dialect, []
        blank = re.compile(rf"[\s{re.escape(dialect.delimiter)}]*")

        def on_odd_row(row: Any) -> str:
            if blank.fullmatch(row.text):
                return "skip"
            ragged.append(row)
            return "error"

        data = dialect.tidy(chunk).encode() + b"\n"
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
            if not ragged:
                raise BrokenRow(f"{name} cannot be read as delimited text: {error}") from None
            row = ragged[0]
            where = (
                "a row"
                if rows_before is None or not row.number
                else f"row {rows_before + row.number}"
            )
            raise BrokenRow(
                f"In {name}, {where} has {row.actual_columns} cells where {row.expected_columns} are expected: "
                f'"{row.text[:200].strip()}". Correct it, or check --delimiter and --skip-rows.'
            ) from None
        last = table.columns[-1][-1].as_py() if table.num_rows else ""
        if last.endswith("\n") and self._quotes(chunk) % 2:
            raise BrokenRow(
                f'In {name}, column "{self.names[-1]}" has a quote that never closes: {last[:60]!r}.'
            )
        return _without_empty_rows(table)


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
