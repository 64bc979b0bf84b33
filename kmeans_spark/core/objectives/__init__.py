"""Objectives: all that differs between the algorithms. Importing one registers it."""

from kmeans_spark.core.objectives.means import Cosine, Means
from kmeans_spark.core.objectives.medians import Medians
from kmeans_spark.core.objectives.modes import Modes, Prototypes
from kmeans_spark.core.objectives.objective import Objective

__all__ = ["Cosine", "Means", "Medians", "Modes", "Objective", "Prototypes"]
