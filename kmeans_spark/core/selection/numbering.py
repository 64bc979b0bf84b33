"""Which cluster gets which number. Each function returns the positions in their new order."""

import numpy as np

from kmeans_spark.core.block import Array, Centers
from kmeans_spark.core.distance import Distance


def by_size(centers: Centers, sizes: Array) -> Array:
    """By falling size, then by center."""
    order = np.argsort(-sizes, kind="stable")
    for equal in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        if len(equal) > 1:
            equal[:] = sorted(equal, key=lambda cluster: centers[cluster].tolist())
    return order


def matching(distance: Distance, centers: Centers, ranked: Array, earlier: Centers) -> Array:
    """Each cluster takes the number of the earlier center that optimal assignment pairs it with.

    Those without a partner, or whose partner's number is k or more, take the free ones as `ranked`.
    """
    from scipy.optimize import linear_sum_assignment

    k = len(centers)
    clusters, numbers = linear_sum_assignment(distance.matrix(distance.as_block(centers), earlier))
    order = np.full(k, -1)
    order[numbers[numbers < k]] = clusters[numbers < k]
    order[order < 0] = ranked[~np.isin(ranked, order)]
    return order
