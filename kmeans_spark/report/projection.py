"""Where the sampled rows and the centers lie in the picture."""

from dataclasses import dataclass, field

import numpy as np

from kmeans_spark.core.block import Array, Block, dense, stack
from kmeans_spark.model.model import Model
from kmeans_spark.report.examples import Rows
from kmeans_spark.report.statistics import greatest, mismatch_costs, number_names
from kmeans_spark.report.words import number, percent, short

MOST_COLUMNS = 1024  # of numbers, and again of categories: those that vary most are projected
MOST_MARKED = 500  # centers; with more, only those of the largest clusters are marked
DIRECTIONS, ROUNDS = 10, 8  # of subspace iteration: spare directions make the first two converge
JITTER = 0.025  # of an axis's spread: rows of categories would otherwise hide each other
LONGEST_TITLE = 52  # what fits along an axis
TICKS = 7  # along a compressed axis


@dataclass(frozen=True)
class Projection:
    points: Array  # (rows, 1 or 2)
    labels: Array
    weights: Array
    marked: Array  # the clusters whose centers are drawn
    centers: Array  # (marked, 1 or 2)
    titles: list[str]  # of the axes
    caption: str
    ticks: dict[int, dict[float, str]] = field(default_factory=dict)  # of each compressed axis


def project(model: Model, sample: Rows, shown: Array) -> Projection:
    encoder, weights = model.encoder, sample.block.weights
    marked = np.arange(model.k) if model.k <= MOST_MARKED else shown
    rows, centers = sample.encoded(encoder), model.centers[marked]
    if encoder.width <= 2 and not encoder.categorical:
        return _on_features(model, sample, dense(rows.numbers).astype(float), marked)
    shares, at_centers = weights / weights.sum(), model.objective.distance.as_block(centers)
    parts = [_numbers(rows, at_centers, shares), *_categories(model, rows, at_centers, shares)]
    matrix = np.hstack([columns for columns, _ in parts])
    matrix -= shares @ matrix[: len(rows)]
    projected = matrix @ _principal_axes(matrix[: len(rows)] * np.sqrt(shares)[:, None])
    points, centers = np.split(projected, [len(rows)])
    total = sum(variance for _, variance in parts)
    explained = np.minimum(shares @ points**2 / (total or np.inf), 1)
    titles = [
        f"Principal component {at} ({percent(share)} of the variance)"
        for at, share in enumerate(explained, 1)
    ]
    caption = (
        f"This flat view shows {percent(explained.sum())} of the variance, "
        "so clusters that overlap here may be apart in other directions."
    )
    if not encoder.numeric:
        noise = np.random.default_rng(0).normal(size=points.shape)
        points = points + JITTER * points[:, 0].std() * noise
        caption += " Dots are shifted a little, so that they do not hide each other."
    return Projection(points, sample.labels, weights, marked, centers, titles, caption)


def _on_features(model: Model, sample: Rows, rows: Array, marked: Array) -> Projection:
    """One or two numbers are the axes. A compressed one keeps its scale, with the table's units."""
    encoder, tails = model.encoder, model.encoder.tails
    titles = [short(name, LONGEST_TITLE) for name in number_names(encoder, range(encoder.width))]
    points, centers = (np.array(encoder.center_numbers(n)) for n in (rows, model.centers[marked]))
    caption, ticks = "Rows are drawn at unit length." * encoder.unit_rows, {}
    if tails:
        if ((sample.block.numbers < tails.low) | (sample.block.numbers > tails.high)).any():
            caption += " Wild values are drawn where they were clipped."
        even = encoder.unscaled(np.linspace(rows.min(axis=0), rows.max(axis=0), TICKS))
        steps = 10 ** np.floor(np.log10(np.maximum(np.gradient(even, axis=0), 1e-300)))
        values = np.round(even / steps) * steps
        places = tails.unclipped().scaled(values, encoder.shift, encoder.scale)
        for at in np.flatnonzero(tails.knee).tolist():
            points[:, at], centers[:, at] = rows[:, at], model.centers[marked, at]
            ticks[at] = dict(
                zip(places[:, at], map(number, values[:, at], steps[:, at]), strict=True)
            )
            titles[at] += " (compressed scale)"
    labels, weights = sample.labels, sample.block.weights
    return Projection(points, labels, weights, marked, centers, titles, caption, ticks)


def _numbers(rows: Block, centers: Block, shares: Array) -> tuple[Array, float]:
    """The rows above the centers, in the columns that vary most, and all columns' variance."""
    numbers = rows.numbers
    if rows.sparse:
        variances = shares @ numbers.multiply(numbers) - (shares @ numbers) ** 2
    else:
        variances = shares @ (numbers - shares @ numbers) ** 2
    kept = greatest(variances, MOST_COLUMNS)
    return stack([dense(numbers[:, kept]), centers.numbers[:, kept]]), float(variances.sum())


def _categories(
    model: Model, rows: Block, centers: Block, shares: Array
) -> list[tuple[Array, float]]:
    """As `_numbers`, per categorical column: coordinates whose squared distance is its cost."""
    parts, costs, categorical = [], mismatch_costs(model), model.encoder.categorical
    for at, category in enumerate(categorical):
        codes = np.concatenate([rows.codes[:, at], centers.codes[:, at]])
        if category.scores:
            scores = np.where(codes < 0, 0, model.objective.distance.levels[codes])
            own = scores[: len(rows)]
            columns, variance = scores[:, None], shares @ (own - shares @ own) ** 2
        else:
            values, same = np.unique(rows.codes[:, at], return_inverse=True)
            common = np.bincount(same, shares)
            kept = np.argsort(-common, kind="stable")[: max(MOST_COLUMNS // len(categorical), 2)]
            columns, variance = (codes[:, None] == values[kept]) / 2**0.5, (1 - common @ common) / 2
        parts.append((columns * costs[at] ** 0.5, float(costs[at] * variance)))
    return parts


def _principal_axes(rows: Array) -> Array:
    """The two directions in which centered rows vary most. Shape (columns, 2)."""
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], DIRECTIONS))
    for _ in range(ROUNDS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    within = rows @ basis
    axes = basis @ np.linalg.eigh(within.T @ within)[1][:, ::-1][:, :2]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))
