"""The HTML page: its tables as plain values, and the templates that escape and lay them out."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
import numpy as np
from rich.cells import cell_len

from kmeans_spark.core.errors import Wording
from kmeans_spark.model.model import Model
from kmeans_spark.model.summary import Summary
from kmeans_spark.report import words
from kmeans_spark.report.columns import ColumnProfile, Comparison, NumericProfile, at_unit_length
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.statistics import largest_clusters, number_names

# These bounds keep the page readable, and under 3 MB with a hundred clusters and the longest names.
CARD_LINES = 6
CARD_WIDTH, PAGE_WIDTH = 62, 110  # characters in a line of example rows
FEWEST_COLUMNS, MOST_COLUMNS = 3, 24  # shown in a table of example rows
LONGEST_CELL = 30
MOST_DESCRIBED = 12  # columns of the setting `describe` that a card or the heat map shows
MOST_BARS = 15
FULL_BAR = 2.5  # standard deviations at which a bar or a color is at its strongest
HEAT_LINES, HEAT_CLUSTERS = 30, 10  # lines of features, and clusters side by side
MOST_LABELS = 12
MOST_PREPARED = 40  # columns in the table of how they were prepared
MODEL_ROWS, MODEL_COLUMNS = 20, 8
STRUCTURES = {  # what each verdict of the fit means
    "no clear structure": "The rows show no clear structure, so other cuts would do about as well",
    "uneven": "The clusters are uneven: a few rows against the rest, which flatters any score",
    "overlapping": "The clusters are overlapping: real patterns, with no gaps between them",
    "clear": "Their separation is clear",
    "very clear": "Their separation is very clear",
}


class Examples(NamedTuple):
    rows: Rows
    names: Sequence[str]  # of the columns that are shown
    cells: Sequence[Sequence[str]]


class Card(NamedTuple):
    cluster: int
    features: list[Comparison]
    described: list[Comparison]
    typical: Examples


class HeatMap(NamedTuple):
    clusters: list[int]
    feature_count: int
    features: list[list[Comparison]]  # lines, each with a cell per cluster
    described: list[list[Comparison]]


def _method(model: Model) -> str:
    bisecting = "bisecting " * bool(model.training.settings.get("bisecting"))
    return bisecting + "cosine " * (model.distance == "cosine") + "k-" + model.algorithm[1:]


@cache
def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kmeans_spark.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # a template is rendered once, so optimizing it costs more than it saves
    )
    for function in words.short, words.number, words.percent, words.counted, words.quoted:
        templates.filters[function.__name__] = function
    templates.filters |= {
        "method": _method,
        "strength": lambda effect: min(abs(np.nan_to_num(effect)) / FULL_BAR, 1),
        "base64": lambda data: base64.b64encode(data).decode(),
        "around_options": re.compile(
            r"(?<=\s)(--[a-z-]+(?: (?:auto|impute|standard|\d+\.\.\d+))?)"
        ).split,
    }
    return templates.get_template(name)


def page(
    profile: Profile,
    summary: Summary,
    png: bytes,
    warnings: Sequence[str],
    wording: Wording,
    **origin: str | None,
) -> str:
    """`origin` holds the input's name as `source`, and the `command` that repeats the fit."""
    from kmeans_spark.report import charts, picture  # `model_html` does without matplotlib

    model = profile.model
    leaves, tree = charts.tree(summary["tree"]) if "tree" in summary else ([], None)
    return _template("page.html").render(
        profile=profile,
        model=model,
        summary=summary,
        structure=STRUCTURES.get(summary.get("structure", "")),
        stability={at["id"]: at.get("stability") for at in summary.get("clusters", [])},
        preparation=_preparation(model),
        most_prepared=MOST_PREPARED,
        at_unit_length=at_unit_length(model),
        has_typical=any(isinstance(c, NumericProfile) and c.has_typical for c in profile.features),
        warnings=warnings,
        png=png,
        colors=picture.cluster_colors(profile),
        cards=[_card(profile, cluster) for cluster in profile.shown],
        bars=profile.contributions[:MOST_BARS],
        heat_maps=_heat_maps(profile),
        furthest=_furthest(profile),
        charts=charts.curves(summary),
        leaves=leaves,
        tree=tree and charts.svg(tree),
        cross=_cross_table(summary, profile.shown) if "label_table" in summary else None,
        settings=_settings(model, wording),
        **origin,
    )


def model_html(model: Model) -> str:
    """A small table of sizes and centers, which needs no data."""
    encoder, clusters = model.encoder, largest_clusters(model)[:MODEL_ROWS]
    numbers = encoder.center_numbers(model.centers[clusters])[:, :MODEL_COLUMNS]
    names = number_names(encoder, range(numbers.shape[1]))
    columns = [[words.number(value, own.std(), 4) for value in own] for own in numbers.T]
    for at, category in enumerate(encoder.categorical[: MODEL_COLUMNS - len(names)]):
        codes = model.centers[clusters, encoder.width + at].astype(int) - encoder.offsets[at]
        names.append(category.name)
        columns.append([words.short(category.values[code]) for code in codes])
    rows = dict(zip(clusters.tolist(), zip(*columns, strict=True), strict=True))
    return _template("model.html").render(model=model, names=names, rows=rows)


def _examples(
    profile: Profile, rows: Rows, wanted: Sequence[ColumnProfile], width: int
) -> Examples:
    """As many of the wanted features as fit in `width` characters, in the table's order."""
    columns: dict[ColumnProfile, list[str]] = {}
    for column in wanted[:MOST_COLUMNS]:
        texts = [column.name, *(column.cell(rows.block, row) for row in range(len(rows.labels)))]
        texts = [words.short(text, LONGEST_CELL) for text in texts]
        width -= max(map(cell_len, texts)) + 2
        if width < 0 and len(columns) >= FEWEST_COLUMNS:
            break
        columns[column] = texts
    names, *cells = zip(*(columns[t] for t in profile.features if t in columns), strict=True)
    return Examples(rows, names, cells)


def _furthest(profile: Profile) -> Examples:
    """Prefers the features in which these rows are furthest from their centers."""
    rows = profile.statistics.furthest.rows
    costs = profile.column_costs(rows)
    worst = (costs / np.maximum(costs.max(axis=1, keepdims=True), 1e-300)).max(axis=0)
    wanted = [profile.features[at] for at in np.argsort(-worst.round(6), kind="stable")]
    return _examples(profile, rows, wanted, PAGE_WIDTH)


def _card(profile: Profile, cluster: int) -> Card:
    rows, leading = profile.statistics.typical.rows, profile.distinguishing(cluster, MOST_COLUMNS)
    return Card(
        cluster,
        [column.comparison(cluster) for column in leading[:CARD_LINES]],
        [column.comparison(cluster) for column in profile.described[:MOST_DESCRIBED]],
        _examples(profile, rows.take(np.flatnonzero(rows.labels == cluster)), leading, CARD_WIDTH),
    )


def _heat_maps(profile: Profile) -> list[HeatMap]:
    """One table for each few clusters, with as many of the leading features as fit."""
    maps = []
    for start in range(0, len(profile.shown), HEAT_CLUSTERS):
        clusters = profile.shown[start : start + HEAT_CLUSTERS]
        lines: dict[ColumnProfile, list[list[Comparison]]] = {}
        for column, _ in profile.contributions:
            if sum(map(len, lines.values())) >= HEAT_LINES:
                break
            lines[column] = column.lines(clusters)
        features = [line for column in profile.features for line in lines.get(column, [])]
        described = [line for c in profile.described[:MOST_DESCRIBED] for line in c.lines(clusters)]
        maps.append(HeatMap(clusters, len(lines), features, described))
    return maps


def _cross_table(summary: Summary, shown: Sequence[int]) -> tuple[list[str], dict[int, list[int]]]:
    """The commonest labels, with the others as one, and each cluster's count of them."""
    table, totals = summary["label_table"], Counter[str]()
    for counts in table.values():
        totals.update(counts)
    labels = [label for label, _ in totals.most_common(MOST_LABELS)]
    others, rows = len(totals) - len(labels), {}
    for cluster in shown:
        own = table[str(cluster)]
        counts = [own.get(label, 0) for label in labels]
        rows[cluster] = counts + [sum(own.values()) - sum(counts)] * bool(others)
    return labels + [words.counted(others, "other")] * bool(others), rows


def _preparation(model: Model) -> dict[str, dict[str, Any]]:
    """The plain numbers that were compressed, clipped or filled in, with their share of gaps."""
    encoder = model.encoder
    gaps = dict(zip(encoder.names, encoder.gap_shares, strict=False))
    return {
        name: done | {"gaps": gaps.get(name)}
        for name, done in encoder.preparation().items()
        if done["compressed"] or done["clipped_to"] or gaps.get(name)
    }


def _setting_text(value: Any) -> str:
    if isinstance(value, dict):
        return words.short(", ".join(f"{key}={own}" for key, own in value.items()))
    return words.quoted(value) if isinstance(value, list | tuple) else words.short(str(value))


def _settings(model: Model, wording: Wording) -> dict[str, str]:
    """The settings that the fit was given, with the values that it chose in place of `auto`."""
    settings = model.training.settings | {
        "k": model.k,
        "algorithm": model.algorithm,
        "distance": model.distance if model.encoder.unit_rows else None,
        "features": list(model.encoder.names),
        "scale": model.encoder.scaling,
        "gamma": model.gamma if model.encoder.numeric and model.encoder.categorical else None,
    }
    names = wording.parameters or {name: name for name in settings}
    shown = (name for name in settings if name in names and (settings[name] or name == "seed"))
    return {names[name]: _setting_text(settings[name]) for name in shown}
