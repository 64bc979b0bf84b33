"""How a table of text spells its numbers, by the evidence of its columns."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from kmeans_spark.features.cells import CellFormat, Misread
from kmeans_spark.features.roles import Field
from kmeans_spark.io.csv.evidence import SYMBOL, Columns, Evidence, is_grouped, reads_as


def cell_format(
    columns: Columns, given: CellFormat, usual_decimal: str | None, point_is_usual: bool = True
) -> CellFormat:
    """`usual_decimal` is for numbers such as 1.234, where the table itself does not settle it."""
    numeric = {name: found for name, found in columns.items() if found.kind == "number"}
    decimal = given.decimal or _shown_decimal(list(numeric.values())) or usual_decimal
    symbols = {}
    for name, found in numeric.items():
        signs = Counter[str]()
        for shape, count in sorted(found.numbers.items()):
            signs.update(dict.fromkeys(SYMBOL.findall(shape), count))
            if not decimal and ("," in shape or ("." in shape and not point_is_usual)):
                raise Misread(
                    f'Column "{name}" has "{found.examples[shape]}", which could have a decimal '
                    'mark or a thousands separator. Settle it with --decimal "." or --decimal ",".'
                )
        if signs:
            symbols[name] = signs.most_common(1)[0][0]
    shapes = {shape for found in numeric.values() for shape in found.numbers}
    grouped = any(is_grouped(shape, decimal or ".") for shape in shapes)
    return replace(given, decimal=decimal, grouped=grouped, symbols=symbols, trim=True)


def _shown_decimal(columns: list[Evidence]) -> str | None:
    """By the numbers that read in only one way."""
    votes = Counter[str]()
    for shape, count in (item for found in columns for item in found.numbers.items()):
        if reads_as(shape, ".") != reads_as(shape, ","):
            votes["." if reads_as(shape, ".") else ","] += count
    return max(".,", key=votes.__getitem__) if votes else None


def typed_texts(columns: Columns, given: CellFormat) -> tuple[dict[str, Field], CellFormat]:
    """For JSON, whose numbers have a point, but whose text columns may hold numbers too."""
    fields = {name: found.field(name) for name, found in columns.items()}
    return fields, cell_format(columns, replace(given, decimal=given.decimal or "."), None)
