"""Colors that readers with any common kind of color blindness can tell apart."""

from __future__ import annotations

import numpy as np

from kmeans_spark.report.projection import Projection

# Okabe and Ito's palette, with dark gray for its black, and Tol's indigo for its faint yellow.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#4d4d4d", "#332288")


def cluster_colors(k: int, projection: Projection) -> list[str]:
    """Once the colors run out, a cluster takes the one whose nearest use is furthest from it."""
    chosen, marked = np.arange(k) % len(COLORS), projection.marked
    if k > len(COLORS):
        places = projection.centers / np.maximum(np.ptp(projection.centers, axis=0), 1e-300)
        nearest = np.full((len(marked), len(COLORS)), np.inf)
        for at, cluster in enumerate(marked):
            color = chosen[cluster] = nearest[at].argmax()
            gaps = np.linalg.norm(places - places[at], axis=1)
            nearest[:, color] = np.minimum(nearest[:, color], gaps)
    return [COLORS[color] for color in chosen]
