"""Which columns are features, of which kind, and why the others are left out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pyarrow as pa

from kmeans_spark.core.errors import Advice, InputError, NoRows, Setting, listed, near_miss
from kmeans_spark.features import unsuitable
from kmeans_spark.features.cells import CellFormat, is_list, is_text, is_vector
from kmeans_spark.features.reader import Column, Reader
from kmeans_spark.features.survey import MOST_CATEGORIES, Survey

Kind = Literal["number", "boolean", "text", "list", "date", "empty", "other"]


@dataclass(frozen=True)
class Field:
    """A column of the input."""

    name: str
    kind: Kind
    length: int | None = None  # of a list
    sparse: bool = False

    @property
    def column(self) -> Column:
        return Column(self.name, self.length, self.sparse)


def kind_of(arrow: pa.DataType) -> Kind:
    types = pa.types
    if types.is_dictionary(arrow):
        return "text"
    if is_vector(arrow) or (is_list(arrow) and kind_of(arrow.value_type) in ("number", "boolean")):
        return "list"
    if types.is_integer(arrow) or types.is_floating(arrow) or types.is_decimal(arrow):
        return "number"
    if is_text(arrow):
        return "text"
    if types.is_boolean(arrow):
        return "boolean"
    return "date" if types.is_temporal(arrow) else "empty" if types.is_null(arrow) else "other"


def require(wanted: Iterable[str], names: Sequence[str], source: str | Setting) -> None:
    known = set(names)
    for name in wanted:
        if name not in known:
            hint = near_miss(name, names) or f" The columns are: {listed(names)}."
            raise InputError(f'The input has no column "{name}" (from ', source, f").{hint}")


@dataclass(frozen=True)
class Roles:
    """The features in their order, and the columns that were left out, with the reasons."""

    names: tuple[str, ...]
    numeric: tuple[Column, ...]
    named: frozenset[str]  # the user asked for these, so they are never left out
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def categorical(self) -> tuple[str, ...]:
        numeric = {column.name for column in self.numeric}
        return tuple(name for name in self.names if name not in numeric)

    @property
    def guessed(self) -> bool:
        return not self.named.issuperset(self.names)

    @staticmethod
    def of(
        fields: Sequence[Field],
        named: Iterable[str],
        categorical: Iterable[str],
        numbers: bool,
        categories: bool,
    ) -> Roles:
        """By type and name. `numbers` and `categories` say what the algorithm takes."""
        as_categories = set(categorical)
        asked = frozenset(named) | as_categories
        names, numeric, left_out = [], [], {}
        for item in fields:
            name, kind = item.name, item.kind
            reason = None if name in asked else _ruled_out(item, numbers, categories)
            if reason:
                left_out[name] = reason
                continue
            as_number = (
                numbers
                and name not in as_categories
                and (kind in ("number", "list", "date", "empty") or not categories)
            )
            if name in as_categories and not categories:
                raise InputError(
                    f'Column "{name}" is categorical, but this algorithm takes only numbers. '
                    "Use kprototypes or kmodes."
                )
            if kind == "other" or (kind == "list" and not as_number):
                takes = "numbers" if as_number else "categories"
                raise InputError(
                    f'Column "{name}" cannot be read as {takes}, given its type. '
                    "Convert it, or leave it out."
                )
            names.append(name)
            if as_number:
                numeric.append(item.column)
        return Roles(tuple(names), tuple(numeric), asked, left_out)._not_empty()

    def reader(
        self, cells: CellFormat, weight: str | None, extras: Sequence[Field], label: str | None
    ) -> Reader:
        """Reads the features, and beside them the label and the columns to describe."""
        extras = [extra for extra in extras if extra.name not in self.names]
        numeric = [extra.column for extra in extras if extra.kind == "number"]
        texts = [extra.name for extra in extras if extra.kind != "number"] + (
            [] if label is None else [label]
        )
        return Reader(
            (*self.numeric, *numeric),
            tuple(dict.fromkeys([*self.categorical, *texts])),
            weight,
            cells,
        )

    def refined(self, survey: Survey, drops_mostly_empty: bool) -> Roles:
        """Leave out what the values show to be constant, empty, names, prose or dates."""
        lists = {column.name for column in self.numeric if column.length is not None}
        reasons = {
            name: unsuitable.by_values(name, survey, drops_mostly_empty)
            for name in self.names
            if name not in self.named and name not in lists
        }
        dropped = {name: why for name, why in reasons.items() if why}
        if len(dropped) == len(self.names):  # a table of one row, or of 1, 2, 3, is still a table
            tolerated = unsuitable.CONSTANT, unsuitable.ROW_NUMBERS, unsuitable.MOSTLY_EMPTY
            dropped = {name: why for name, why in dropped.items() if why not in tolerated}
        for name, vocabulary in survey.vocabularies.items():
            if vocabulary is None and name not in dropped:
                raise InputError(
                    f'Column "{name}" has more than {MOST_CATEGORIES:,} distinct values, which is '
                    "the limit for categories. Leave it out, or group its values."
                )
        return replace(
            self,
            names=tuple(name for name in self.names if name not in dropped),
            numeric=tuple(column for column in self.numeric if column.name not in dropped),
            left_out=self.left_out | dropped,
        )._not_empty()

    def _not_empty(self) -> Roles:
        if not self.names and set(self.left_out.values()) == {"empty"}:
            raise NoRows("The input has no rows with a value to cluster on.")
        if not self.names:
            reasons = "; ".join(
                f'"{name}": {why}' for name, why in list(self.left_out.items())[:10]
            )
            raise InputError(
                f"No column is suitable for clustering ({reasons or 'none is left'}).",
                Advice(" Name some with ", Setting("features"), "."),
            )
        return self


def _ruled_out(item: Field, numbers: bool, categories: bool) -> str | None:
    if item.kind in ("date", "empty", "other"):
        return {
            "date": "a date or time",
            "empty": "empty",
            "other": "neither numbers nor categories",
        }[item.kind]
    if item.kind != "list" and unsuitable.is_identifier(item.name):
        return unsuitable.BY_NAME
    if item.kind == "text" and not categories:
        return "text, and the algorithm takes only numbers"
    return (
        "a list, and the algorithm takes only categories"
        if item.kind == "list" and not numbers
        else None
    )
