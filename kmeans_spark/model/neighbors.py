"""Each row's several nearest centers, in order."""

from __future__ import annotations

import numpy as np

from kmeans_spark.core.block import Array, Block, Centers
from kmeans_spark.core.distance import Distance

MATRIX_CELLS = 1 << 20  # costs of rows at centers that are held at a time
PRODUCT_CELLS = 1 << 12  # from this many clusters x numbers on, a matrix product is quicker
PRODUCT_ERROR = 4e-16  # per column, of the squared lengths that go into the product


def nearest_centers(
    distance: Distance, block: Block, centers: Centers, count: int
) -> tuple[Array, Array]:
    """Their numbers and costs, each of shape (rows, count). Ties go to the lower number."""
    found = [(np.empty((0, count), np.int32), np.empty((0, count)))]
    by_product = distance.squared and not (block.sparse or distance.categorical)
    for part in block.split(1 + len(block) * len(centers) // MATRIX_CELLS):
        if by_product and centers.size >= PRODUCT_CELLS:
            candidates = _shortlist(part.numbers, centers, count)
            costs = np.stack([distance.costs(part, centers, at) for at in candidates.T], axis=1)
        else:
            costs = distance.matrix(part, centers)
            candidates = np.broadcast_to(np.arange(len(centers)), costs.shape)
        order = np.argsort(costs, axis=1, kind="stable")[:, :count]
        labels = np.take_along_axis(candidates, order, 1).astype(np.int32)
        found.append((labels, np.take_along_axis(costs, order, 1)))
    labels, costs = map(np.concatenate, zip(*found, strict=True))
    return labels, costs


def _shortlist(numbers: Array, centers: Centers, count: int) -> Array:
    """For each row, rising numbers of centers among which are surely its `count` nearest.

    |x - c|^2 is |x|^2 + |c|^2 - 2 x.c, and the first term is the same at every center.
    """
    origin = centers.mean(axis=0)
    rows, centers = numbers - origin, centers - origin
    lengths = np.einsum("ij,ij->i", centers, centers)
    estimates = lengths - 2 * (rows @ centers.T)
    error = (
        PRODUCT_ERROR * (rows.shape[1] + 4) * (np.einsum("ij,ij->i", rows, rows) + lengths.max())
    )
    limits = np.partition(estimates, count - 1, axis=1)[:, count - 1] + 2 * error
    width = int((estimates <= limits[:, None]).sum(axis=1).max())
    return np.sort(np.argpartition(estimates, width - 1, axis=1)[:, :width], axis=1)
