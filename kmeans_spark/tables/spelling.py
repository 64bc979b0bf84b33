"""Learning from some cells of a text table which columns are numbers, and how they are spelled."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.errors import InputError
from kmeans_spark.features.cells import PLAIN_NUMBER, SYMBOLS, CellFormat, grouped_number
from kmeans_spark.features.roles import Field, Kind

HEAD_ROWS = 1000  # looked at to learn a table's layout and types
# This many different codes among whole numbers, in this share of the cells, are no typing slips.
FEWEST_CODES, CODE_SHARE = 10, 0.05
Cells = Mapping[str, Sequence[str]]  # some trimmed cells of each column

_SYMBOL = re.compile(rf"\s*([{SYMBOLS}])\s*")
_CODE = re.compile(r"[A-Z].*\d|\d{4,}[A-Z]{1,2}")
_PLAIN = {".": re.compile(PLAIN_NUMBER), ",": re.compile(PLAIN_NUMBER.replace(r"\.", ","))}
_GROUPED = {mark: re.compile(grouped_number(mark)) for mark in ".,"}


def _bare(cell: str) -> str:
    return _SYMBOL.sub("", cell, count=1).replace("\N{MINUS SIGN}", "-")


def _reads_as(cell: str, decimal: str) -> bool:
    return bool(_PLAIN[decimal].fullmatch(cell) or _GROUPED[decimal].fullmatch(cell))


def is_number(cell: str) -> bool:
    """Whether this is a number in any spelling that we read."""
    return bool(_PLAIN["."].fullmatch(cell)) or any(_reads_as(_bare(cell), mark) for mark in ".,")


def holds_numbers(cells: Iterable[str], missing: frozenset[str]) -> bool | None:
    """Whether most cells are numbers, so that the rest are mistakes. None if all are missing."""
    counts = Counter(cells)
    present = [cell for cell in counts if cell.lower() not in missing]
    if not present:
        return None
    words = {cell for cell in present if not is_number(cell)}
    share = sum(counts[word] for word in words) / sum(counts[cell] for cell in present)
    are_codes = (  # such as 113803 beside PC 17599
        share >= CODE_SHARE
        and sum(bool(_CODE.fullmatch(word)) for word in words) >= FEWEST_CODES
        and all(cell.isdigit() or cell in words for cell in present)
    )
    return share <= 0.5 and not are_codes


def cell_format(
    head: Cells, decimal: str | None, na_values: tuple[str, ...], delimiter: str = ","
) -> CellFormat:
    missing = CellFormat(na_values=na_values).missing
    columns = {name: set(cells) for name, cells in head.items() if holds_numbers(cells, missing)}
    symbols, marked = dict[str, str](), dict[str, str]()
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
                f'Column "{name}" has "{cell}", which could have a decimal mark or a thousands '
                'separator. Settle it with --decimal "." or --decimal ",".'
            )
    return "."


def retyped(
    fields: Sequence[Field], head: Cells, cells: CellFormat, search: Callable[[list[str]], Cells]
) -> list[Field]:
    """The fields, with the text columns in `head` as what their cells show them to be.

    A column with no value in the head is judged by the first values that `search` finds.
    """
    names = [field.name for field in fields if field.name in head]
    numeric = {name: holds_numbers(head[name], cells.missing) for name in names}
    if unknown := [name for name in names if numeric[name] is None]:
        found = search(unknown)
        numeric |= {name: holds_numbers(found[name], cells.missing) for name in unknown}

    def kind(name: str) -> Kind:
        if numeric[name] is None:  # "-" beside "?" may be categories
            return "text" if len(set(head[name]) - {""}) > 1 else "empty"
        return "number" if numeric[name] else "text"

    return [Field(f.name, kind(f.name)) if f.name in head else f for f in fields]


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
