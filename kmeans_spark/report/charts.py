"""The geometry of the page's own charts: curves, and the tree of splits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmeans_spark.model.summary import Summary
from kmeans_spark.report.statistics import MOST_SHOWN
from kmeans_spark.report.words import number

LEFT, RIGHT, TOP, BOTTOM = 72, 326, 12, 140  # of a curve, within the template's 340 x 180
TICKS = 4  # about so many along an axis


@dataclass(frozen=True)
class Curve:
    title: str
    across: str
    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    chosen: tuple[float, float] | None


class Leaf(NamedTuple):
    cluster: int | None  # None where the splits go on
    clusters: int


def iteration_curves(summary: Summary) -> list[Curve]:
    """The first iteration labels every row, which is no change to compare with the others."""
    steps = list(enumerate(summary.get("history", []), 1))
    return _curves(
        "iteration",
        {
            "Cost": [(at, step["cost"]) for at, step in steps],
            "Labels changed": [(at, step["changed"]) for at, step in steps[1:]],
        },
    )


def sweep_curves(summary: Summary) -> list[Curve]:
    titles = {
        "cost": "Cost (look for an elbow)",
        "calinski_harabasz": "Calinski-Harabasz score (higher is better)",
        "silhouette": "Silhouette (higher is better)",
    }
    tried = summary.get("sweep", [])
    series = {title: [(at["k"], at[name]) for at in tried] for name, title in titles.items()}
    return _curves("k", series, summary.get("k"))


def _curves(
    across: str, series: dict[str, list[tuple[int, float]]], chosen: int | None = None
) -> list[Curve]:
    curves = []
    for title, pairs in series.items():
        if known := [(x, y) for x, y in pairs if y is not None and np.isfinite(y)]:
            xs, ys = zip(*known, strict=True)
            (x, x_ticks), (y, y_ticks) = _axis(xs, LEFT, RIGHT), _axis(ys, BOTTOM, TOP)
            points = list(zip(x, y, strict=True))
            mark = points[xs.index(chosen)] if chosen in xs else None
            curves.append(Curve(title, across, points, x_ticks, y_ticks, mark))
    return curves


def _axis(
    values: Sequence[float], start: float, end: float
) -> tuple[list[float], list[tuple[float, str]]]:
    """Where the values lie between two places, and round values to label."""
    low, high, middle = min(values), max(values), (start + end) / 2
    if high - low <= 1e-7 * abs(high):
        return [middle] * len(values), [(middle, number(high))]
    rough = (high - low) / TICKS
    power = 10 ** np.floor(np.log10(rough))
    step = power * next(factor for factor in (1, 2, 5, 10) if 1.4 * factor * power >= rough)
    step = max(step, 1) if all(isinstance(value, int) for value in values) else step
    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
    digits = int(np.log10(max(abs(low), abs(high)) / step)) + 2
    texts = [f"{t:.{digits}g}" if abs(t) >= 1e8 else number(t, step, digits) for t in ticks]
    places = np.interp([*values, *ticks], (low, high), (start, end)).round(1).tolist()
    return places[: len(values)], list(zip(places[len(values) :], texts, strict=True))


def tree(nodes: Sequence[Summary]) -> tuple[list[Leaf], str]:
    """The leaves from top to bottom, and an SVG path: x from 0 to 1 is the order of the splits,
    and each leaf is one unit high. The nodes come with each parent before its children."""
    children: dict[int, list[int]] = {}
    below: Counter[int] = Counter()
    for node in reversed(nodes):
        below[node["parent"]] += below[node["node"]] or 1
        if node["parent"] is not None and nodes[node["parent"]]["split"] < MOST_SHOWN:
            children.setdefault(node["parent"], []).insert(0, node["node"])
    leaves: list[Leaf] = []
    path: list[str] = []

    def place(at: int) -> tuple[float, float]:
        if at not in children:
            leaves.append(Leaf(nodes[at]["cluster"], below[at] or 1))
            return 1.0, len(leaves) - 0.5
        x = round(nodes[at]["split"] / (len(children) + 1), 4)
        (x1, y1), (x2, y2) = (place(child) for child in children[at])
        path.append(f"M{x1} {y1:g}H{x}V{y2:g}H{x2}")
        return x, (y1 + y2) / 2

    x, y = place(0)
    return leaves, f"M0 {y:g}H{x}" + "".join(path)
