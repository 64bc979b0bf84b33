"""Converting one Arrow column to numbers or categories. Both engines and all formats use this."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeans_spark.core.block import Array, Matrix
from kmeans_spark.core.errors import InputError

# Spellings of "no number here", in lower case. In a categorical column only "" is missing.
MISSING = frozenset(
    {"", "?", "-", "--", ".", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing"}
    | {"#n/a", "#na", "<na>", "\\n", "\N{EN DASH}", "\N{EM DASH}"}
)
SYMBOLS = "$€£¥%"
_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
PLAIN_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


def grouped_number(decimal: str) -> str:
    """The pattern of a number with thousands separators."""
    marks = _GAPS + ("," if decimal == "." else ".")
    return rf"[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?"


@dataclass(frozen=True)
class CellFormat:
    """How a table spells its values, where they are text."""

    decimal: str = "."
    grouped: bool = False  # numbers may have thousands separators
    na_values: tuple[str, ...] = ()  # more spellings of a missing number
    trim: bool = False  # spaces around a category are padding
    symbols: Mapping[str, str] = field(default_factory=dict)  # a column's currency or percent sign

    @property
    def missing(self) -> frozenset[str]:
        return MISSING | {value.strip().lower() for value in self.na_values}


def is_text(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    )


def is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_vector(kind: pa.DataType) -> bool:
    """Whether this is how Spark stores a dense or sparse Vector."""
    parts = [part.name for part in kind] if pa.types.is_struct(kind) else []
    return parts == ["type", "size", "indices", "values"]


def place(first_row: int | None, position: int) -> str:
    return "" if first_row is None else f" (row {first_row + position})"


def to_numbers(
    column: pa.Array, name: str, cells: CellFormat, first_row: int | None = None
) -> Array:
    """Float32 stays float32, and all else becomes float64. A missing value is NaN."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type):  # through text, which rounds correctly
        column = column.cast(pa.string()).cast(pa.float64())
    elif is_text(column.type):
        column = _parse(column.cast(pa.string()), name, cells, first_row)
    elif pa.types.is_nested(column.type) or pa.types.is_temporal(column.type):
        raise InputError(f'Column "{name}" must hold plain numbers, but its type is {column.type}.')
    elif not pa.types.is_float32(column.type):
        column = column.cast(pa.float64(), safe=False)
    values = column.to_numpy(zero_copy_only=False)
    codes = [text.replace(cells.decimal, ".") for text in cells.na_values]
    sentinels = [float(text) for text in codes if re.fullmatch(PLAIN_NUMBER, text)]
    return (
        np.where(np.isin(values, np.array(sentinels, values.dtype)), np.nan, values)
        if sentinels
        else values
    )


def _parse(column: pa.Array, name: str, cells: CellFormat, first_row: int | None) -> pa.Array:
    if cells.decimal == ".":
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            pass  # padding, a missing value or a stray word
    text = pc.utf8_trim_whitespace(column)
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(sorted(cells.missing))), None, text)
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    if name in cells.symbols:
        text = pc.replace_substring_regex(
            text, rf"[\s{_GAPS}]*[{cells.symbols[name]}][\s{_GAPS}]*", ""
        )
    if cells.grouped:
        joined = pc.replace_substring_regex(text, rf"[^-+\d{cells.decimal}]", "")
        text = pc.if_else(
            pc.match_substring_regex(text, f"^{grouped_number(cells.decimal)}$"), joined, text
        )
    if cells.decimal == ",":  # a point is then no part of a number
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        at = max(pc.index(pc.match_substring_regex(text, f"^{PLAIN_NUMBER}$"), False).as_py(), 0)
        value = column[at].as_py()
        marks = (
            " If its decimal mark was misread, pass --decimal."
            if re.search(r"\d[.,]\d", value)
            else ""
        )
        raise InputError(
            f'Column "{name}" has the text "{value[:80]}" among numbers{place(first_row, at)}. '
            f"Correct it, name it in --na-values, or pass --categorical {name}.{marks}"
        ) from None


def to_categories(column: pa.Array, name: str, cells: CellFormat) -> pa.DictionaryArray:
    """The values as text, dictionary-encoded. Null and empty are both ""."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_nested(column.type):
        raise InputError(f'Column "{name}" has the type {column.type}, which cannot be a category.')
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    text = column.cast(pa.string()).fill_null("")
    coded = text.dictionary_encode()
    if not cells.trim:
        return coded
    spaced = pc.replace_substring(coded.dictionary, "\N{NO-BREAK SPACE}", " ")
    return pc.utf8_trim_whitespace(spaced).dictionary_encode().take(coded.indices)


def list_lengths(column: pa.Array) -> pa.Array:
    """The length of each list or Vector; null for a null row."""
    if not is_vector(column.type):
        return pc.list_value_length(column)
    kind, size, _, values = column.flatten()
    return pc.if_else(pc.equal(kind, 0), size, pc.list_value_length(values).cast(size.type))


def to_matrix(
    column: pa.Array, name: str, width: int, sparse: bool, first_row: int | None
) -> Matrix:
    """A list or Vector column as (rows, width). A null row or element is NaN."""
    if not (is_list(column.type) or is_vector(column.type)):
        raise InputError(
            f'Column "{name}" must hold lists of {width} numbers, but its type is {column.type}.'
        )
    lengths = list_lengths(column)
    if (at := pc.index(pc.not_equal(lengths, width), True).as_py()) >= 0:
        raise InputError(
            f'Column "{name}" has a list of {lengths[at]} values{place(first_row, at)} where '
            f"{width} are expected. Every row needs the same length."
        )
    present = lengths.is_valid().to_numpy(zero_copy_only=False)
    if is_vector(column.type):
        matrix = _vectors(column, name, width, present)
        return matrix if sparse else matrix.toarray()
    matrix = to_numbers(column.flatten(), name, CellFormat()).reshape(-1, width)
    if not present.all():
        matrix, known = np.full((len(column), width), np.nan, matrix.dtype), matrix
        matrix[present] = known
    if sparse:
        import scipy.sparse

        return scipy.sparse.csr_array(matrix, dtype=np.float64)
    return matrix


def _vectors(column: pa.Array, name: str, width: int, present: Array) -> Matrix:
    import scipy.sparse

    kind, _, indices, values = column.flatten()
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    starts = np.concatenate([[0], np.cumsum(counts)])
    columns = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)  # right for the dense rows
    listed = pc.equal(kind, 0).fill_null(False)
    columns[np.repeat(listed.to_numpy(zero_copy_only=False), counts)] = indices.filter(
        listed
    ).flatten()
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise InputError(
            f'Column "{name}" has a sparse vector with an index outside its size, {width}.'
        )
    data = np.array(to_numbers(values.flatten(), name, CellFormat()), np.float64)
    matrix = scipy.sparse.csr_array(
        (data, columns.astype(np.int32), starts.astype(np.int32)), (len(column), width)
    )
    if not present.all():
        gaps = np.flatnonzero(~present)
        matrix = matrix + scipy.sparse.csr_array(
            (np.full(len(gaps), np.nan), (gaps, 0 * gaps)), matrix.shape
        )
    matrix.sum_duplicates()
    return matrix
