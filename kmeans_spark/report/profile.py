"""What sets each cluster apart, and what sets the clusters apart from each other."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kmeans_spark.core.block import Array
from kmeans_spark.model.model import Model
from kmeans_spark.report.columns import Trait, traits_of
from kmeans_spark.report.statistics import Portrait

if TYPE_CHECKING:
    import pandas as pd

NOTABLE = 0.45  # standard deviations from the mean; about Cohen's "medium" effect
MOST_PHRASES = 3  # in a description


class Profile:
    def __init__(self, model: Model, portrait: Portrait) -> None:
        self.model, self.portrait = model, portrait
        traits = traits_of(model, portrait)
        self.features = [trait for trait in traits if trait.position is not None]
        self.described = [trait for trait in traits if trait.position is None]
        self.shown: list[int] = portrait.focus.shown.tolist()
        self.shares = portrait.sizes / portrait.sizes.sum()

    @cached_property
    def _strengths(self) -> Array:
        """Shape (k, features). Rounded, so that the order of summing breaks no ties."""
        return np.round(np.column_stack([trait.strengths for trait in self.features]), 6)

    def telling(self, cluster: int, count: int) -> list[Trait]:
        """The features that most set the cluster apart, the strongest first."""
        order = np.argsort(-self._strengths[cluster], kind="stable")
        return [self.features[at] for at in order[:count]]

    @cached_property
    def descriptions(self) -> list[str]:
        """One per cluster. Those that would read alike also give their values."""
        plain = [self._description(cluster, exact=False) for cluster in range(self.model.k)]
        gists = [frozenset(text.split(", ")) for text in plain]
        uses = Counter(gists)
        return [
            text if uses[gists[cluster]] == 1 else self._description(cluster, exact=True)
            for cluster, text in enumerate(plain)
        ]

    def _description(self, cluster: int, exact: bool) -> str:
        if not self.portrait.weights[cluster]:
            return "no rows of any weight" if self.portrait.sizes[cluster] else "no rows"
        telling = self.telling(cluster, MOST_PHRASES)
        if notable := [trait for trait in telling if trait.strengths[cluster] >= NOTABLE]:
            return ", ".join(trait.phrase(cluster, exact) for trait in notable)
        if not exact:
            return "close to the average"
        fact = telling[0].fact(cluster)
        return f"close to the average ({fact.name} {fact.value})"

    @cached_property
    def contributions(self) -> list[tuple[Trait, float]]:
        """Each feature's share of the variance between clusters, the greatest first."""
        whole = sum(trait.between for trait in self.features) + self.portrait.focus.unmeasured
        shares = [(trait, trait.between / whole if whole else 0.0) for trait in self.features]
        return sorted(shares, key=lambda pair: -round(pair[1], 9))

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        own: dict[str, Any] = {
            "size": self.portrait.sizes,
            "share": self.shares,
            "description": self.descriptions,
        }
        for trait in (*self.features, *self.described):
            for name, values in trait.profile().items():
                while name in own:  # the table may have a "size" of its own
                    name += "_"
                own[name] = values
        return pd.DataFrame(own).rename_axis("cluster")
