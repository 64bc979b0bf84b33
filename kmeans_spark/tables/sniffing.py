"""Working out a delimited file's layout from its first lines, once, on the driver."""

from __future__ import annotations

import math
import re
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from kmeans_spark.core.errors import InputError, NoRows
from kmeans_spark.features.cells import CellFormat
from kmeans_spark.tables.delimited import BrokenRow, Dialect, Layout, decoded
from kmeans_spark.tables.options import ReadOptions
from kmeans_spark.tables.spelling import HEAD_ROWS, Cells, holds_numbers, is_number

HEAD_CHARACTERS = 4 << 20
SCORED_CELLS = 2000  # enough to compare delimiters by
DELIMITERS = ",\t;| "
NO_DELIMITER = "\x1f"  # for a single column, which nothing splits
Row = list[str]


def head_text(stream: Any, options: ReadOptions, name: str) -> str:
    lines, size = [], 0
    with decoded(stream, options.encoding, name) as text:
        for line in islice(text, HEAD_ROWS + (options.skip_rows or 0)):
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


def sniff(head: str, options: ReadOptions, name: str) -> tuple[Layout, Cells]:
    """The layout, and the first cells of each column."""
    skipped = options.skip_rows or 0
    if not skipped and re.match(r'"?sep=."?[\r\n]', head):  # a hint for Excel
        skipped = 1
    text = "".join(re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", head)[skipped:])
    dialect = _dialect(text, options.delimiter)
    rows, starts, ends, end = [], [], [], 0
    for cells, line in dialect.rows(text):
        if any(cells):
            rows.append(cells)
            starts.append(end)
            ends.append(line)
        end = line
    if not rows:
        raise NoRows
    width, missing = _usual_width(rows), CellFormat(na_values=options.na_values).missing
    titles = 0 if options.skip_rows is not None else _titles(rows, width)
    first, body = rows[titles], [row for row in rows[titles + 1 :] if len(row) == width]
    has_header = (
        _has_header(first, body, missing, name) if options.header is None else options.header
    )
    if not has_header:
        titles = _plain_titles(rows[:titles], body, dialect, name)
        body = [row for row in rows[titles:] if len(row) == width]
    names = _names(first if has_header else [], body, width, options, name)
    layout = Layout(
        dialect,
        options.encoding,
        names,
        skipped + (starts[titles] if titles or has_header else 0),
        tuple(first) if has_header else (),
        ends[titles] - starts[titles] if has_header else 0,
        any(stop - start > 1 for start, stop in zip(starts, ends, strict=True)),
        options.total_row,
    )
    return layout, {column: [row[at] for row in body] for at, column in enumerate(names)}


def _dialect(text: str, delimiter: str | None) -> Dialect:
    """DuckDB's sniffer proposes. It knows nothing of decimal commas or runs of spaces, so its
    delimiter has to hold its own against the others."""
    proposed = _proposal(text, delimiter)

    def variant(mark: str) -> Dialect:
        return replace(
            proposed,
            delimiter=mark,
            padded=bool(re.search(f"{re.escape(mark)} +{proposed.quote}", text)),
        )

    if delimiter:
        return variant(delimiter)
    merits = {
        mark: _merit(variant(mark), text) + 0.1 * (mark == proposed.delimiter)
        for mark in DELIMITERS
        if mark in text
    }
    best = max(merits, key=merits.__getitem__, default=",")
    return variant(best if merits.get(best, -math.inf) > -math.inf else NO_DELIMITER)


def _proposal(text: str, delimiter: str | None) -> Dialect:
    import duckdb

    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        path = Path(folder, "head.csv")
        path.write_bytes(text[: 1 << 18].encode())
        given = f", delim = chr({ord(delimiter)})" if delimiter else ""
        quoted = "'" + str(path).replace("'", "''") + "'"  # a bound parameter would import pandas
        sniffed = f"sniff_csv({quoted}, all_varchar = true, ignore_errors = true{given})"
        try:
            found = database.execute(f"SELECT Delimiter, Quote, Escape FROM {sniffed}")
            [(mark, quote, escape)] = found.fetchall()
        except duckdb.Error:
            return Dialect()
    return Dialect(
        mark, "'" if quote == "'" and '"' not in text else '"', "\\" if escape == "\\" else ""
    )


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _merit(dialect: Dialect, text: str) -> float:
    """High when all rows split alike, into cells that hold no other delimiter."""
    rows = [cells for cells, _ in islice(dialect.rows(text), 100) if any(cells)]
    width = _usual_width(rows) if rows else 0
    odd = sum(len(row) != width for row in rows)
    if width < 2 or odd > len(rows) * (0.2 if dialect.delimiter == " " else 0.7):
        return -math.inf
    cells = [cell for row in rows if len(row) == width for cell in row][:SCORED_CELLS]
    return -odd / len(rows) - 0.25 * min(odd, 1) - sum(map(_untidiness, cells)) / len(cells)


def _untidiness(cell: str) -> float:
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


def _plain_titles(titles: list[Row], body: list[Row], dialect: Dialect, name: str) -> int:
    """With no header below them, only lines that cannot be data or a header are titles."""
    if (
        titles
        and dialect.delimiter == ","
        and all(len(row) == 2 and is_number(",".join(row)) for row in body)
    ):
        raise InputError(
            f"{name} could be one column with decimal commas, or two columns under a title. "
            'Settle it with --delimiter ";" or with --skip-rows.'
        )
    for at, row in enumerate(titles):
        alone = len(row) == 1 or (
            not any(row[1:]) and " " in row[0] and all(is_number(other[0]) for other in body)
        )
        if not (alone or row[0].startswith("#")):
            return at
    return len(titles)


def _has_header(first: Row, body: list[Row], missing: frozenset[str], name: str) -> bool:
    if not body:
        return not any(map(is_number, first))
    columns = list(zip(first, zip(*body, strict=True), strict=False))
    over_numbers = [(cell, below) for cell, below in columns if holds_numbers(below, missing)]
    words = [
        cell for cell, _ in over_numbers if cell.lower() not in missing and not is_number(cell)
    ]
    numbers = [(cell, below) for cell, below in over_numbers if is_number(cell)]
    if not words and not numbers:  # all text: a name does not come again in its own column
        return not any(cell in below for cell, below in columns if cell)
    if words and len(words) >= len(numbers):
        return True
    if not words and not _like_names(numbers):
        return False
    cause = f'"{words[0]}" among numbers' if words else "numbers that look like column names"
    raise InputError(
        f"The first row of {name} has {cause}, so it could be a header or data. "
        "Pass --header or --no-header."
    )


def _like_names(numbers: list[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether these count up like column numbers or years, unlike anything below them."""
    if not all(cell.isdecimal() for cell, _ in numbers):
        return False
    values = [int(cell) for cell, _ in numbers]
    years = all(1900 <= value <= 2100 for value in values) and values == sorted(set(values))
    if len(values) < 2 or not (years or values == list(range(len(values)))):
        return False
    below = [cell for _, cells in numbers for cell in cells]
    alike = sum(cell.isdecimal() and (not years or 1800 <= int(cell) <= 2200) for cell in below)
    return alike < 0.2 * len(below)


def _names(
    header: Row, body: list[Row], width: int, options: ReadOptions, name: str
) -> tuple[str, ...]:
    unnamed_data = len(header) < width and any(any(row[len(header) :]) for row in body)
    if header and (any(header[width:]) or unnamed_data):
        raise BrokenRow(
            f"The header of {name} has {len(header)} cells, but its rows have {width}. "
            "Correct it, or check --delimiter and --skip-rows."
        )
    if options.names and len(options.names) != width:
        raise InputError(f"--names has {len(options.names)} names, but {name} has {width} columns.")
    names: dict[str, None] = {}
    for at, cell in enumerate(options.names or (header + [""] * width)[:width], 1):
        unique, copy = cell or f"c{at}", 1
        while unique in names:
            copy += 1
            unique = f"{cell or f'c{at}'}_{copy}"
        names[unique] = None
    return tuple(names)
