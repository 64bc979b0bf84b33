"""The page's small charts, as SVG: curves by iteration and by k, and the tree of splits."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from kmeans_spark.model.summary import Summary
from kmeans_spark.report.picture import COLORS, GRAY, style_axes
from kmeans_spark.report.statistics import MOST_SHOWN

LEAF_INCHES = 28 / 96  # the height of a line in the page's list of leaves
SWEEP_TITLES = {
    "cost": "Cost (look for an elbow)",
    "calinski_harabasz": "Calinski-Harabasz score (higher is better)",
    "silhouette": "Silhouette (higher is better)",
}


class Leaf(NamedTuple):
    cluster: int | None  # None for a subtree whose splits are not drawn
    clusters: int


def curves(summary: Summary) -> dict[str, dict[str, bytes]]:
    """The charts by "k" and by "iteration", each under its title."""
    sweep, steps = summary.get("sweep", []), list(enumerate(summary.get("history", []), 1))
    series = {
        ("k", text): [(s["k"], s[name]) for s in sweep] for name, text in SWEEP_TITLES.items()
    }
    if len(steps) > 2:  # the page lists fewer in a table
        series["iteration", "Cost"] = [(at, step["cost"]) for at, step in steps]
        series["iteration", "Labels changed"] = [(at, step["changed"]) for at, step in steps[1:]]
    charts: dict[str, dict[str, bytes]] = {"k": {}, "iteration": {}}
    if not any(series.values()):
        return charts
    # Making axes and ticks is most of matplotlib's time, so all curves take turns on one figure.
    figure = Figure((3.5, 2))
    axes = figure.add_axes((0.21, 0.28, 0.76, 0.64))
    (line,) = axes.plot([], [], ".-", color=COLORS[0])
    (ring,) = axes.plot([], [], "o", ms=11, mfc="none", mec=COLORS[5], mew=2, clip_on=False)
    for (across, title), pairs in series.items():
        if points := {x: y for x, y in pairs if y is not None and np.isfinite(y)}:
            chosen = [k for k in points if across == "k" and k == summary["k"]]
            line.set_data(list(points), list(points.values()))
            ring.set_data(chosen, [points[k] for k in chosen])
            axes.relim()
            axes.autoscale_view()
            style_axes(axes, ticks=4)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
            axes.set_xlabel(across, size=9, usetex=False)
            charts[across][title] = svg(figure)
    return charts


def tree(nodes: Sequence[Summary]) -> tuple[list[Leaf], Figure]:
    """The leaves from top to bottom, and a dendrogram with the order of the splits along x.
    The nodes come with each parent before its children."""
    children: dict[int, list[int]] = {}
    below: Counter[int] = Counter()
    for node in reversed(nodes):
        below[node["parent"]] += below[node["node"]] or 1
        if node["parent"] is not None and nodes[node["parent"]]["split"] < MOST_SHOWN:
            children.setdefault(node["parent"], []).insert(0, node["node"])
    leaves: list[Leaf] = []
    figure, count = Figure((1.3, LEAF_INCHES * (len(children) + 1))), len(children) + 1

    def draw(at: int, parent_x: float) -> float:
        """Draws a subtree and the branch that leads to it. Returns the height of that branch."""
        if at in children:
            x = nodes[at]["split"] / count
            ys = [draw(child, x) for child in children[at]]
        else:
            leaves.append(Leaf(nodes[at]["cluster"], below[at] or 1))
            x, ys = 1, [1 - (len(leaves) - 0.5) / count] * 2
        y = sum(ys) / 2
        figure.add_artist(Line2D([parent_x, x, x, x], [y, y, *ys], color=GRAY, lw=1.2))
        return y

    draw(0, 0)
    return leaves, figure


def svg(figure: Figure) -> bytes:
    """With text left to the browser's fonts, and the same bytes for the same figure."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "savefig.bbox": None}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
