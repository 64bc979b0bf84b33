"""The HTML page: its tables as plain values, and the templates that escape and lay them out."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from kmeans_spark.model.model import Model
from kmeans_spark.model.summary import Summary
from kmeans_spark.report import charts, words
from kmeans_spark.report.columns import Fact, Trait, number_names
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.statistics import largest

# These bounds keep the page readable, and under 3 MB with a hundred clusters and the longest names.
CARD_FACTS = 6
CARD_ROOM, PAGE_ROOM = 62, 110  # characters in a line of example rows
FEWEST_COLUMNS, MOST_COLUMNS = 3, 24  # of example rows
LONGEST_CELL = 30
MOST_DESCRIBED = 12  # described columns on a card and in the heat map
MOST_BARS = 15
HEAT_LINES, HEAT_CLUSTERS = 30, 10  # lines of features, and clusters side by side
MOST_LABELS = 12
MODEL_ROWS, MODEL_COLUMNS = 20, 8
ALGORITHMS = {
    "kmeans": "k-means",
    "kmedians": "k-medians",
    "kmodes": "k-modes",
    "kprototypes": "k-prototypes",
}
# Kaufman and Rousseeuw's reading of the silhouette.
SEPARATIONS = ((0.7, "very clear"), (0.5, "clear"), (0.25, "moderate"), (-1.0, "weak"))


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("kmeans_spark.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters |= {
        "short": words.short,
        "number": words.number,
        "percent": words.percent,
        "counted": words.counted,
        "quoted": words.quoted,
        "around_options": re.compile(r"(?<=\s)(--[a-z-]+(?: (?:impute|standard|kmedians))?)").split,
    }
    return templates


def page(profile: Profile, summary: Summary, png: bytes, **ready: Any) -> str:
    """`ready` goes to the template as it is."""
    model, portrait = profile.model, profile.portrait
    silhouette = summary.get("scores", {}).get("silhouette")
    left_out = summary.get("left_out", {})
    return (
        _templates()
        .get_template("page.html")
        .render(
            profile=profile,
            model=model,
            summary=summary,
            method=_method(model),
            sizes=portrait.sizes.tolist(),
            feature_count=model.centers.shape[1],
            silhouette=silhouette,
            separation=silhouette is not None
            and next(word for least, word in SEPARATIONS if silhouette >= least),
            left_out={
                why: [name for name in left_out if left_out[name] == why]
                for why in dict.fromkeys(left_out.values())
            },
            png=base64.b64encode(png).decode(),
            cards=[_card(profile, cluster) for cluster in profile.shown],
            bars=profile.contributions[:MOST_BARS],
            heat_maps=_heat_maps(profile),
            furthest=_furthest(profile),
            iterations=charts.iteration_curves(summary),
            sweep=charts.sweep_curves(summary),
            tree=charts.tree(summary["tree"]) if "tree" in summary else None,
            cross=_cross_table(summary, profile.shown) if "label_table" in summary else None,
            settings=_settings(model),
            **ready,
        )
    )


def model_table(model: Model) -> str:
    encoder, clusters = model.encoder, largest(model)[:MODEL_ROWS]
    numbers = encoder.center_numbers(model.centers[clusters])[:, :MODEL_COLUMNS]
    names = number_names(encoder, range(numbers.shape[1]))
    columns = [[words.number(value, own.std(), 4) for value in own] for own in numbers.T]
    for at, category in enumerate(encoder.categorical[: MODEL_COLUMNS - len(names)]):
        codes = model.centers[clusters, encoder.width + at].astype(int) - encoder.offsets[at]
        names.append(category.name)
        columns.append([words.short(category.values[code]) for code in codes])
    return (
        _templates()
        .get_template("model.html")
        .render(
            model=model,
            method=_method(model),
            names=names,
            rows=list(zip(clusters.tolist(), zip(*columns, strict=True), strict=True)),
            sizes=model.training.sizes,
        )
    )


def _method(model: Model) -> str:
    bisecting = "bisecting " * bool(model.training.settings.get("bisecting"))
    return bisecting + "cosine " * (model.distance == "cosine") + ALGORITHMS[model.algorithm]


def _rows(profile: Profile, rows: Rows, wanted: Sequence[Trait], room: int) -> dict[str, Any]:
    """As many of the wanted features as there is room for, in the table's order."""
    columns: dict[Trait, list[str]] = {}
    for trait in wanted[:MOST_COLUMNS]:
        texts = [trait.name, *(trait.cell(rows.block, row) for row in range(len(rows)))]
        texts = [words.short(text, LONGEST_CELL) for text in texts]
        room -= max(map(words.width, texts)) + 2
        if room < 0 and len(columns) >= FEWEST_COLUMNS:
            break
        columns[trait] = texts
    names, *cells = zip(*(columns[t] for t in profile.features if t in columns), strict=True)
    return {"names": names, "cells": cells}


def _furthest(profile: Profile) -> dict[str, Any]:
    """First in line are the features in which these rows are furthest off."""
    model, rows = profile.model, profile.portrait.furthest.rows
    costs = np.array([trait.costs(rows, model) for trait in profile.features])
    worst = (costs / np.maximum(costs.max(axis=0), 1e-300)).max(axis=1)
    wanted = [profile.features[at] for at in np.argsort(-worst.round(6), kind="stable")]
    return _rows(profile, rows, wanted, PAGE_ROOM) | {
        "labels": rows.labels.tolist(),
        "distances": model.objective.reported_distance(rows.costs).tolist(),
    }


def _card(profile: Profile, cluster: int) -> dict[str, Any]:
    typical = profile.portrait.typical.rows
    typical = typical.take(np.flatnonzero(typical.labels == cluster))
    return _rows(profile, typical, profile.telling(cluster, MOST_COLUMNS), CARD_ROOM) | {
        "cluster": cluster,
        "facts": [trait.fact(cluster) for trait in profile.telling(cluster, CARD_FACTS)],
        "described": [trait.fact(cluster) for trait in profile.described[:MOST_DESCRIBED]],
    }


def _heat_maps(profile: Profile) -> list[dict[str, Any]]:
    """One table for each few clusters, with as many of the leading features as fit."""
    maps = []
    for start in range(0, len(profile.shown), HEAT_CLUSTERS):
        clusters = profile.shown[start : start + HEAT_CLUSTERS]
        lines: dict[Trait, list[list[Fact]]] = {}
        for trait, _ in profile.contributions:
            if sum(map(len, lines.values())) >= HEAT_LINES:
                break
            lines[trait] = trait.lines(clusters)
        described = [trait.lines(clusters) for trait in profile.described[:MOST_DESCRIBED]]
        maps.append(
            {
                "clusters": clusters,
                "feature_count": len(lines),
                "features": [line for trait in profile.features for line in lines.get(trait, [])],
                "described": [line for own in described for line in own],
            }
        )
    return maps


def _cross_table(summary: Summary, shown: Sequence[int]) -> dict[str, Any]:
    """The commonest labels, and the others as one."""
    table, totals = summary["label_table"], Counter[str]()
    for counts in table.values():
        totals.update(counts)
    labels = [label for label, _ in totals.most_common(MOST_LABELS)]
    others, rows = len(totals) - len(labels), []
    for cluster in shown:
        own = table[str(cluster)]
        counts = [own.get(label, 0) for label in labels]
        rows.append((cluster, counts + [sum(own.values()) - sum(counts)] * bool(others)))
    return {"labels": labels + [words.counted(others, "other")] * bool(others), "rows": rows}


def _settings(model: Model) -> dict[str, str]:
    """The settings that the fit was given, under what it made of them."""
    settings = model.training.settings | {
        "k": model.k,
        "algorithm": model.algorithm,
        "distance": model.distance if model.encoder.unit_rows else None,
        "features": list(model.encoder.names),
        "scale": model.encoder.scaling,
        "gamma": model.gamma if model.encoder.numeric and model.encoder.categorical else None,
    }
    return {
        name: words.quoted(value) if isinstance(value, list | tuple) else words.short(str(value))
        for name, value in settings.items()
        if value or name == "seed"
    }
