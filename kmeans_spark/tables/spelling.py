"""Learning from some cells of a text table which columns are numbers, and how they are spelled."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import PLAIN_NUMBER, SYMBOLS, CellFormat, grouped_number
from kmeans_spark.features.roles import Field

HEAD_ROWS = 1000  # looked at to learn a table's layout and types
Cells = Mapping[str, Sequence[str]]  # some trimmed cells of each column

_SYMBOL = re.compile(rf"\s*([{SYMBOLS}])\s*")
_PLAIN = {".": re.compile(PLAIN_NUMBER), ",": re.compile(PLAIN_NUMBER.replace(r"\.", ","))}
_GROUPED = {mark: re.compile(grouped_number(mark)) for mark in ".,"}


def _bare(cell: str) -> str:
    return _SYMBOL.sub("", cell, count=1).replace("\N{MINUS SIGN}", "-")


def _reads_as(cell: str, decimal: str) -> bool:
    return bool(_PLAIN[decimal].fullmatch(cell) or _GROUPED[decimal].fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether this is a number in any spelling that we read."""
    return (
        bool(_PLAIN["."].fullmatch(cell))
        or _reads_as(_bare(cell), ".")
        or _reads_as(_bare(cell), ",")
    )


def holds_numbers(cells: Iterable[str], missing: frozenset[str]) -> bool | None:
    """Whether most cells are numbers, so that the rest are mistakes. None if all are missing."""
    counts: Counter[bool] = Counter()
    for cell, count in Counter(cells).items():
        if cell.lower() not in missing:
            counts[is_number(cell)] += count
    return counts[True] >= counts[False] if counts else None


def cell_format(
    head: Cells, decimal: str | None, na_values: tuple[str, ...], delimiter: str = ","
) -> CellFormat:
    missing = CellFormat(na_values=na_values).missing
    columns = {name: set(cells) for name, cells in head.items() if holds_numbers(cells, missing)}
    symbols, marked = {}, {}
    for name, cells in columns.items():
        unusual = [cell for cell in cells if not cell.isdigit() and is_number(cell)]
        if signs := Counter(found[1] for cell in unusual if (found := _SYMBOL.search(cell))):
            symbols[name] = max(sorted(signs), key=signs.__getitem__)
        marked |= {_bare(cell): name for cell in sorted(unusual)}
    decimal = decimal or _decimal_mark(marked, delimiter)
    grouped = any(_GROUPED[decimal].fullmatch(cell) for cell in marked)
    return CellFormat(decimal, grouped, na_values, True, symbols)


def _decimal_mark(cells: Mapping[str, str], delimiter: str) -> str:
    """By the cells that read only one way. `cells` maps each to its column."""
    readable = {mark: {cell for cell in cells if _reads_as(cell, mark)} for mark in ".,"}
    points, commas = readable["."] - readable[","], readable[","] - readable["."]
    if points or commas:
        return "." if len(points) >= len(commas) else ","
    for cell, name in cells.items():
        if "," in cell or ("." in cell and delimiter == ";"):
            raise InputError(
                f'Column "{name}" has "{cell}", which could have a decimal mark or a thousands separator. '
                'Settle it with --decimal "." or --decimal ",".'
            )
    return "."


def text_fields(
    names: Sequence[str], head: Cells, cells: CellFormat, search: Callable[[list[str]], Cells]
) -> list[Field]:
    """Columns with no value in the head are judged by the first values that `search` finds."""
    numeric = {name: holds_numbers(head[name], cells.missing) for name in names}
    if unknown := [name for name in names if numeric[name] is None]:
        found = search(unknown)
        numeric |= {name: holds_numbers(found.get(name, ()), cells.missing) for name in unknown}
    return [
        Field(
            name,
            "number"
            if numeric[name]
            else "text"
            if numeric[name] is False or len(set(head[name]) - {""}) > 1
            else "empty",
        )
        for name in names
    ]


def first_values(
    names: Sequence[str], cells: CellFormat, batches: Iterable[pa.RecordBatch]
) -> Cells:
    """Some cells of each column that are not missing, however far down they are."""
    found: dict[str, list[str]] = {name: [] for name in names}
    missing = pa.array(sorted(cells.missing))
    for batch in batches:
        for name in (name for name in names if len(found[name]) < HEAD_ROWS):
            text = pc.utf8_trim_whitespace(batch.column(name).drop_null())
            found[name] += text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), missing)))[
                :HEAD_ROWS
            ].to_pylist()
        if all(len(values) >= HEAD_ROWS for values in found.values()):
            break
    return found
