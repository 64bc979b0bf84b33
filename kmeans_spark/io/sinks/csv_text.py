"""Writing CSV, with our own texts in a form that a spreadsheet does not run as a formula."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.features.cells import PLAIN_NUMBER, characters

# Text that a spreadsheet would run gets an apostrophe in front. So does such text that already has
# some, so that exactly one can be taken off again.
_FORMULA = re.compile(r"'*(\s*[-+=@]|[\t\r])")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _as_cell(value: Any) -> str:
    """A category such as -1 is left as it is, since a spreadsheet takes it for a number."""
    if isinstance(value, str):
        return value if re.fullmatch(PLAIN_NUMBER, value) else as_text(value)
    return "" if value is None else json.dumps(value)


def as_written(cell: str) -> str:
    """The value that `table_csv` wrote as this cell."""
    return cell[1:] if cell.startswith("'") and _as_cell(cell[1:]) == cell else cell


def table_csv(columns: Mapping[str, Sequence[Any]], labels: Collection[str] = ()) -> bytes:
    """A small table. The columns in `labels` stay text even where they look like numbers."""
    texts = [
        [_as_cell(name), *(as_text(v or "") if name in labels else _as_cell(v) for v in values)]
        for name, values in columns.items()
    ]
    return bytes(csv_lines([pa.chunked_array([cells]) for cells in texts]))


def csv_lines(columns: Sequence[pa.ChunkedArray]) -> pa.Buffer:
    """Rows as CSV, quoted only where needed. Arrow's writer would quote every cell of text."""
    cells = []
    for column in columns:
        if pa.types.is_list(column.type):  # of numbers, written as JSON
            items = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
            column = pc.binary_join_element_wise("[", items, "]", "")
        text = column.cast(pa.string()).fill_null("").combine_chunks()
        data = characters(text)
        if any(special in data for special in (b",", b'"', b"\n", b"\r")):
            doubled = pc.replace_substring(text, '"', '""')
            quoted = pc.binary_join_element_wise('"', doubled, '"', "")
            text = pc.if_else(pc.match_substring_regex(text, '[,"\r\n]'), quoted, text)
        cells.append(text)
    cells[-1] = pc.binary_join_element_wise(cells[-1], "\n", "")
    lines = pc.binary_join_element_wise(*cells, ",")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
