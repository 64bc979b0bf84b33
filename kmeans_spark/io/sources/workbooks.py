"""A workbook's sheet as a table. It becomes CSV text, so that both are read by the same rules."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import python_calamine as calamine

from kmeans_spark.core.errors import InputError, NoRows, near_miss
from kmeans_spark.io.csv.sniffing import HEAD_ROWS
from kmeans_spark.io.options import ReadOptions
from kmeans_spark.io.sources.files import DelimitedTable, Files, opened

# A sheet holds a table, and not a cover or notes, if one column has this many numbers, or if this
# many rows have several cells.
FEWEST_NUMBERS, FEWEST_ROWS = 3, 10
_OUR_CSV = {"delimiter": ",", "quote": '"', "backslash_escapes": False, "encoding": "utf-8"}


class WorkbookTable(DelimitedTable):
    def __init__(self, files: Files, options: ReadOptions) -> None:
        self._texts: dict[Path, bytes] = {}
        decimal, has_fractions, sheets = options.decimal or ".", False, dict[str, None]()
        for path in files:
            name, rows = _read_sheet(path, options.sheet)
            has_fractions |= any(_is_fraction(cell) for row in rows for cell in row)
            text = io.StringIO()
            csv.writer(text).writerows([_as_text(cell, decimal) for cell in row] for row in rows)
            self._texts[path], sheets[f'"{name}"'] = text.getvalue().encode(), None
        self.remark = f"Sheet: {', '.join(sheets)}"
        # Without fractions of ours, numbers that were typed as text show their own decimal mark.
        known = _OUR_CSV | ({"decimal": decimal} if has_fractions else {})
        super().__init__(files, options.model_copy(update=known))

    def size(self, path: Path) -> int:
        return len(self._texts[path])

    @contextmanager
    def text(self, path: Path) -> Iterator[Any]:
        yield pa.BufferReader(self._texts[path])


def _read_sheet(path: Path, wanted: str | None) -> tuple[str, list[list[Any]]]:
    """The sheet's name, and its rows from the first, without the empty columns on the left."""
    with opened(path) as stream:
        data = io.BytesIO(stream.read())
    try:
        book = calamine.CalamineWorkbook.from_filelike(data)
        if wanted is not None and wanted not in book.sheet_names:
            names = ", ".join(f'"{name}"' for name in book.sheet_names)
            hint = near_miss(wanted, book.sheet_names)
            raise InputError(f'"{path}" has no sheet "{wanted}". It has {names}.{hint}')
        sheet = _first_table(book) if wanted is None else _sheet(book, wanted)
    except calamine.CalamineError as error:
        raise InputError(
            f'"{path}" cannot be read as a workbook ({error}). Save it again, without a password.'
        ) from None
    if sheet is None or sheet.start is None:
        raise NoRows(f'"{path}" has no rows' + (f' in the sheet "{wanted}".' if wanted else "."))
    top: list[list[Any]] = [[]] * sheet.start[0]  # --skip-rows counts these rows too
    return sheet.name, [*top, *sheet.to_python(preserve_errors=True)]


def _sheet(book: calamine.CalamineWorkbook, name: str) -> calamine.CalamineSheet:
    return book.get_sheet_by_name(name, load_merged_cells=False)


def _first_table(book: calamine.CalamineWorkbook) -> calamine.CalamineSheet | None:
    """The first visible sheet with a table, or else the first with anything."""
    first = None
    for about in book.sheets_metadata:
        is_shown = about.visible == calamine.SheetVisibleEnum.Visible
        if is_shown and about.typ == calamine.SheetTypeEnum.WorkSheet:
            sheet = _sheet(book, about.name)
            if sheet.start and _is_table(sheet.to_python(nrows=HEAD_ROWS)):
                return sheet
            first = first or (sheet if sheet.start else None)
    return first


def _is_table(rows: list[list[Any]]) -> bool:
    numbers = (sum(type(c) in (int, float) for c in column) for column in zip(*rows, strict=True))
    wide_rows = sum(len(row) - row.count("") > 1 for row in rows)
    return max(numbers) >= FEWEST_NUMBERS or wide_rows >= FEWEST_ROWS


def _is_fraction(cell: Any) -> bool:
    return isinstance(cell, float) and "." in repr(cell).removesuffix(".0")


def _as_text(cell: Any, decimal: str) -> str:
    """The stored value, whatever format the sheet shows it in. Dates are written year first."""
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) < 2**63
        return str(int(cell)) if is_whole else repr(cell).replace(".", decimal)
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.value if isinstance(cell, calamine.CellError) else str(cell)
