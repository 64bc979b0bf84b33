"""The textbook algorithms, written as plainly as possible and sharing no code with the package."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np


class Ambiguous(Exception):
    """Two different rows are equally far, so the textbook does not say which refills a cluster."""


def mean(values, weights):
    total = sum(Fraction(float(v)) * Fraction(w) for v, w in zip(values, weights, strict=True))
    return float(total / sum(map(Fraction, weights)))


def median(values, weights):
    pairs = sorted((float(v), Fraction(w)) for v, w in zip(values, weights, strict=True) if w)
    half, passed = sum(w for _, w in pairs) / 2, 0
    for at, (value, weight) in enumerate(pairs):
        passed += weight
        if passed >= half:
            return value if passed > half else (value + pairs[at + 1][0]) / 2


def mode(values, weights):
    return min(set(values), key=lambda value: (-weights[values == value].sum(), value))


@dataclass
class Reference:
    """Rows are the numbers followed by `categorical` columns of codes."""

    algorithm: str
    categorical: int = 0
    gamma: float = 1.0
    scores: np.ndarray | None = None  # by code
    category_weights: np.ndarray | None = None  # by categorical column

    def costs(self, rows, centers):
        width = rows.shape[1] - self.categorical
        numbers, mismatches = np.zeros((2, len(rows), len(centers)))
        for column in range(rows.shape[1]):
            a, b = rows[:, column, None], centers[None, :, column]
            if column < width:
                numbers += np.abs(a - b) if self.algorithm == "kmedians" else (a - b) ** 2
                continue
            weight = 1 if self.category_weights is None else self.category_weights[column - width]
            if self.scores is None:
                mismatches += weight * (a != b)
            else:
                gaps = self.scores[a.astype(int)] - self.scores[b.astype(int)]
                mismatches += weight * gaps**2
        return numbers + self.gamma * mismatches

    def center(self, rows, weights):
        middle = median if self.algorithm == "kmedians" else mean
        rules = [middle] * (rows.shape[1] - self.categorical) + [mode] * self.categorical
        center = np.array([rule(c, weights) for rule, c in zip(rules, rows.T, strict=True)])
        return center / np.linalg.norm(center) if self.algorithm == "cosine" else center

    def assign(self, rows, weights, centers):
        while True:
            table = self.costs(rows, centers)
            labels, costs = table.argmin(axis=1), table.min(axis=1)
            members = np.bincount(labels[weights > 0], minlength=len(centers))
            empty = np.flatnonzero(members == 0)
            if not len(empty):
                return centers, labels, float(costs @ weights)
            movable = np.flatnonzero((weights > 0) & (members[labels] > 1) & (costs > 1e-13))
            spare = sorted({(-costs[at], tuple(rows[at])) for at in movable})[: len(empty) + 1]
            if len({cost for cost, _ in spare}) < len(spare):
                raise Ambiguous
            centers = centers.copy() if spare else centers[members > 0]
            for cluster, (_, row) in zip(empty, spare, strict=False):
                centers[cluster] = row

    def iterations(self, rows, weights, centers, max_iter=300):
        """Each iteration's centers, labels and cost, until no label changes."""
        steps = []
        while len(steps) < max_iter:
            steps.append(self.assign(rows, weights, centers))
            centers, labels, _ = steps[-1]
            if len(steps) > 1 and np.array_equal(labels, steps[-2][1]):
                break
            groups = [(labels == cluster) & (weights > 0) for cluster in range(len(centers))]
            centers = np.array([self.center(rows[group], weights[group]) for group in groups])
        return steps
