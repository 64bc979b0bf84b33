"""k-modes and k-prototypes. The default distance and update already handle categories."""

from kmeans_spark.core.objectives.objective import Accepts, Objective


class Modes(Objective, name="kmodes"):
    accepts = Accepts(numbers=False, categories=True)
    patience = 8


class Prototypes(Objective, name="kprototypes"):
    accepts = Accepts(categories=True)
    patience = 10
