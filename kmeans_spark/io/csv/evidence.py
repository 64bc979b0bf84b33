"""What the cells of a text column show it to be. Evidence merges, so row order cannot matter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.features.cells import (
    PLAIN_NUMBER,
    SYMBOLS,
    CellFormat,
    characters,
    grouped_number,
    is_missing,
    list_items,
    to_numbers,
)
from kmeans_spark.features.roles import Field, Kind
from kmeans_spark.features.unsuitable import DAY_AND_TIME

# Whole numbers are codes if this many different cells such as A17 make up this share of a column.
# Fewer are taken for typing slips among numbers.
FEWEST_CODES, CODE_SHARE = 10, 0.05
FEW_VALUES = 30  # distinct cells that are remembered
SAME_LENGTH = 0.9  # of a column's lists; where lengths differ more, they are not vectors
SYMBOL = re.compile(rf"\s*([{SYMBOLS}])\s*")

_CODE = r"^([A-Z].*\d|\d{4,}[A-Z]{1,2})$"
_LIST = rf"^\[[\s,]*(({PLAIN_NUMBER}|(?i:nan|null))([\s,]+|\]$))+\]?$"
_MAYBE_NUMBER = r"^[^A-Za-z]*([eE][^A-Za-z]*|(?i:inf|infinity))?$"
_PLAIN = {mark: re.compile(PLAIN_NUMBER.replace(r"\.", f"[{mark}]")) for mark in ".,"}
_GROUPED = {mark: re.compile(grouped_number(mark)) for mark in ".,"}


def _bare(cell: str) -> str:
    """Without its currency or percent sign, and with a plain minus."""
    return SYMBOL.sub("", cell, count=1).replace("\N{MINUS SIGN}", "-")


def is_grouped(cell: str, decimal: str) -> bool:
    return bool(_GROUPED[decimal].fullmatch(_bare(cell)))


@lru_cache(maxsize=4096)
def reads_as(cell: str, decimal: str) -> bool:
    return bool(_PLAIN[decimal].fullmatch(_bare(cell))) or is_grouped(cell, decimal)


def is_number(cell: str) -> bool:
    """Whether this is a number in any spelling that we read."""
    return bool(_PLAIN["."].fullmatch(cell)) or any(reads_as(cell, mark) for mark in ".,")


def numbers_among(column: pa.Array, cells: CellFormat) -> pa.Array:
    """The column as the reader converts it, but with null for any cell that is no number."""
    text = pc.utf8_trim_whitespace(column)
    shapes = _shapes(text).dictionary_encode()
    fits = [reads_as(shape, cells.decimal or ".") for shape in shapes.dictionary.to_pylist()]
    text = pc.if_else(pa.array(fits, pa.bool_()).take(shapes.indices), text, None)
    any_symbol = replace(cells, grouped=True, symbols={"": SYMBOLS})
    return pa.array(to_numbers(text, "", any_symbol), from_pandas=True)


@dataclass(frozen=True)
class Evidence:
    """About one column. Numbers are counted by shape: 4,096.25 and 7,500.75 are both 1,111.11."""

    present: int = 0  # cells that are not missing
    numbers: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # a cell of each shape
    dates: int = 0
    lists: Counter[int] = field(default_factory=Counter)  # by length
    codes: frozenset[str] = frozenset()  # some cells such as PC 17599
    values: frozenset[str] = frozenset()  # the distinct cells, or over FEW_VALUES of them
    has_name: bool = False  # a cell equals the column's supposed name

    @staticmethod
    def of(column: pa.Array, missing: frozenset[str], name: str = "") -> Evidence:
        text = pc.utf8_trim_whitespace(column.cast(pa.string()).drop_null())
        cells, counts = pc.value_counts(text).flatten()
        values = frozenset(cells[: FEW_VALUES + 1].to_pylist())
        has_name = bool(name) and (
            name in values or (len(values) < len(cells) and pc.index(cells, name).as_py() >= 0)
        )
        known = pc.invert(is_missing(cells, missing))
        cells, counts = cells.filter(known), counts.filter(known).to_numpy()
        if not re.search(rb"[0-9]", characters(cells)):
            return Evidence(int(counts.sum()), values=values, has_name=has_name)
        coded = _shapes(cells).dictionary_encode()
        shapes, shape_of = coded.dictionary, coded.indices.to_numpy()
        totals = np.bincount(shape_of, counts).astype(int)
        example = np.empty(len(shapes), int)
        example[shape_of] = np.arange(len(cells))
        few = len(shapes) <= FEW_VALUES  # or else a quick search spares most of them the full test
        maybe = range(len(shapes)) if few else _matching(shapes, _MAYBE_NUMBER)
        numbers = {shape: at for at in maybe if is_number(shape := shapes[at].as_py())}
        lists, dates, codes = Counter[int](), 0, []
        if len(numbers) < len(shapes):
            listed = _matching(shapes, _LIST)
            lengths = pc.list_value_length(list_items(shapes.take(listed))).to_pylist()
            for length, total in zip(lengths, totals[listed].tolist(), strict=True):
                lists[length] += total
            dates = int(totals[_matching(shapes, f"^({DAY_AND_TIME})$")].sum())
            codes = cells.take(_matching(cells, _CODE)[:FEWEST_CODES]).to_pylist()
        return Evidence(
            int(counts.sum()),
            Counter({shape: int(totals[at]) for shape, at in numbers.items()}),
            {shape: cells[example[at]].as_py() for shape, at in numbers.items()},
            dates,
            lists,
            frozenset(codes),
            values,
            has_name,
        )

    def merge(self, other: Evidence) -> Evidence:
        return Evidence(
            self.present + other.present,
            self.numbers + other.numbers,
            other.examples | self.examples,
            self.dates + other.dates,
            self.lists + other.lists,
            self.codes if len(self.codes) >= FEWEST_CODES else self.codes | other.codes,
            self.values if len(self.values) > FEW_VALUES else self.values | other.values,
            self.has_name or other.has_name,
        )

    @property
    def kind(self) -> Kind:
        """What most cells are. The reader then reports any other cell as a mistake."""
        if not self.present:  # several spellings of "missing", such as - and ?, may be categories
            return "text" if len(self.values - {""}) > 1 else "empty"
        if self.share("list") >= SAME_LENGTH:
            return "list"
        if self.share("date") > 0.5:
            return "date"
        are_codes = (  # such as 113803 beside PC 17599
            len(self.codes) >= FEWEST_CODES
            and self.share("number") <= 1 - CODE_SHARE
            and all(map(str.isdigit, self.numbers))
        )
        return "number" if self.share("number") >= 0.5 and not are_codes else "text"

    def share(self, kind: Kind) -> float:
        """Of the present cells."""
        counts = {
            "number": self.numbers.total(),
            "date": self.dates,
            "list": max(self.lists.values(), default=0),
        }
        return counts.get(kind, self.present - sum(counts.values())) / max(self.present, 1)

    def field(self, name: str) -> Field:
        kind = self.kind
        return Field(name, kind, self.lists.most_common(1)[0][0] if kind == "list" else None)


Columns = dict[str, Evidence]


def merged(parts: Iterable[Columns]) -> Columns:
    total: Columns = {}
    for part in parts:
        total |= {name: total.get(name, Evidence()).merge(found) for name, found in part.items()}
    return total


def evidence_in(
    names: Mapping[str, str], missing: frozenset[str], batches: Iterable[pa.RecordBatch]
) -> Columns:
    """`names` maps each column to the cell that may be its name."""
    found = (
        {column: Evidence.of(batch.column(column), missing, name) for column, name in names.items()}
        for batch in batches
    )
    return dict.fromkeys(names, Evidence()) | merged(found)


def _shapes(cells: pa.Array) -> pa.Array:
    """Each digit as 1. A zero before a mark stays, since 0.578 has no thousands separator."""
    text = np.frombuffer(characters(cells), np.uint8)
    is_digit = (text >= ord("0")) & (text <= ord("9"))
    is_digit[:-1] &= (text[:-1] != ord("0")) | ((text[1:] != ord(".")) & (text[1:] != ord(",")))
    shapes = pa.py_buffer(np.where(is_digit, np.uint8(ord("1")), text))
    return pa.Array.from_buffers(
        pa.string(), len(cells), [*cells.buffers()[:2], shapes], offset=cells.offset
    )


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.flatnonzero(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))
