"""Numbers, users' text and whole clusters, put in words for a reader."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from rich.cells import cell_len

from kmeans_spark.core.block import Array
from kmeans_spark.model.model import Model
from kmeans_spark.report.category_counts import CODE_NAME
from kmeans_spark.report.statistics import Scope, mismatch_costs

LONGEST = 60  # characters of a name or a value; enough to tell apart two survey questions
MOST_NAMED = 6  # columns in one sentence
NOTABLE = 0.45  # standard deviations from the mean; about Cohen's "medium" effect
VERY = 2.0  # standard deviations from the mean at which "high" becomes "very high"
FEWEST_PHRASES, MOST_PHRASES = 2, 3  # in a description
LEADING = 0.4  # of the greatest variance between clusters; features with so much made the clusters
SHORT_RANGE = 0.61  # `scale auto` clips a column of two or three values to a range below this


def short(text: str, limit: int = LONGEST) -> str:
    """On one line, and cut in the middle to fit. A Chinese character counts as two."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+", " ", text) or "(empty)"
    if cell_len(text) <= limit:
        return text
    kept = (limit - 1) * len(text) // cell_len(text)
    return f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"


def number(value: float, spread: float = 0, digits: int = 3) -> str:
    """With at least so many digits, and enough to show a difference of a thirtieth of `spread`."""
    if not math.isfinite(value):
        return "–"
    if abs(value) <= 1e-9 * spread:
        return "0"
    if not 1e-5 <= abs(value) < 1e13:
        return f"{value:.{digits}g}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    if spread:
        decimals = max(decimals, 1 - math.floor(math.log10(spread / 3)))
    text = f"{value:{',' if abs(value) >= 10_000 else ''}.{min(max(decimals, 0), 12)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    if not math.isfinite(share):
        return "–"
    if 1e-12 < share < 0.001:
        return "<0.1%"
    if 0.995 <= share < 1 - 1e-12:
        return ">99%"
    return f"{share:.1%}" if 0.001 <= share < 0.0995 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quoted(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(f'"{short(name)}"' for name in names[:MOST_NAMED]) + more


class Feature(Protocol):
    """What a description needs of a column."""

    @property
    def effects(self) -> Array:
        """Per cluster, how far it is from all rows, in standard deviations."""

    @property
    def between(self) -> float:
        """The variance between the clusters, as the model sees it."""

    def phrase(self, cluster: int, exact: bool) -> str:
        """An exact one gives the figure too."""


def level(effects: Array, cluster: int) -> str:
    """A cluster near the mean is still low if only other clusters are high, and the reverse."""
    own = effects[cluster]
    if abs(own) < NOTABLE:
        above, below = effects.max() - own, own - effects.min()
        if min(above, below) >= NOTABLE or (above - below) * own >= 0:
            return "medium"
    return "very " * bool(abs(own) >= VERY) + ("high" if own > 0 else "low")


def describe(features: Sequence[Feature], weights: Array) -> list[str]:
    """A few words per cluster. Descriptions that would read alike also give their figures."""
    if np.count_nonzero(weights) == 1:
        return ["all rows" if weight else "no rows" for weight in weights]
    # Rounded, so that the order of summing breaks no ties.
    sizes = np.column_stack([abs(feature.effects) for feature in features]).round(6)
    between = np.array([feature.between for feature in features])
    between = (between / (between.max() or 1)).round(6)
    leading = [at for at in np.argsort(-between, kind="stable") if between[at] >= LEADING] or [0]
    # A cluster with most of the rows cannot be far from their mean, so less is asked of it.
    notable = NOTABLE * np.minimum(2 * (1 - weights / weights.sum()), 1)

    def phrases(cluster: int, exact: bool) -> list[str]:
        strongest = np.argsort(-sizes[cluster], kind="stable")[:MOST_PHRASES]
        chosen = [at for at in strongest if sizes[cluster, at] >= notable[cluster]]
        if len(chosen) < FEWEST_PHRASES:
            chosen = [*dict.fromkeys([*chosen, *leading[:MOST_PHRASES]])][:MOST_PHRASES]
        chosen.sort(key=lambda at: between[at] < LEADING)  # what made the clusters comes first
        return [features[at].phrase(cluster, exact) for at in chosen]

    plain = {at: phrases(at, exact=False) for at in np.flatnonzero(weights).tolist()}
    uses = Counter(map(frozenset, plain.values()))
    texts = ["no rows"] * len(weights)
    for at, own in plain.items():
        texts[at] = ", ".join(own if uses[frozenset(own)] == 1 else phrases(at, exact=True))
    return texts


class _CenterColumn(NamedTuple):
    """A column as the centers alone show it."""

    name: str
    values: Sequence[str] | Array  # per cluster: a category, or a number in the table's units
    effects: Array
    between: float
    is_amount: bool

    def phrase(self, cluster: int, exact: bool) -> str:
        name, value = short(self.name), self.values[cluster]
        if isinstance(value, str):
            return f"{name}: {short(value)}"
        if not self.is_amount:
            return f"{name}: {number(value)}" + " on average" * bool(value % 1)
        figure = f" ({number(value, float(np.ptp(self.values)))})" if exact else ""
        return f"{level(self.effects, cluster)} {name}{figure}"


def described(model: Model) -> Model:
    """With descriptions made from the centers alone, unless it has some. It takes no pass."""
    if model.descriptions:
        return model
    encoder, scope, training = model.encoder, Scope.of(model, ()), model.training
    weights = np.maximum(training.weights or np.ones(model.k), 1e-300)
    shares, distance = weights / weights.sum(), model.objective.distance
    # The variance within clusters is known only in total, so every column gets an equal part.
    cost = sum(training.costs) / model.objective.reported_cost(1.0) / weights.sum()
    within = distance.metric(np.array(cost / model.centers.shape[1])) ** 2
    numbers, columns = encoder.center_numbers(model.centers), []
    for name, at, mean in zip(scope.names, scope.positions, scope.origin, strict=True):
        gaps, values = model.centers[:, at] - mean, numbers[:, at]
        between = float(shares @ gaps**2)
        effects = gaps / ((between + within) ** 0.5 or np.inf)
        columns.append(
            _CenterColumn(name, values, effects, between, _is_amount(model, name, at, values))
        )
    for at, category in enumerate(encoder.categorical):
        modes = model.centers[:, encoder.width + at].astype(int) - encoder.offsets[at]
        others = 1 - np.bincount(modes, shares)[modes]  # the share of rows with another mode
        between = mismatch_costs(model)[at] * float(shares @ others) / 2
        texts = [category.values[mode] for mode in modes]
        columns.append(_CenterColumn(category.name, texts, others, between, is_amount=False))
    return model.described(describe(columns, weights))


def _is_amount(model: Model, name: str, position: int, centers: Array) -> bool:
    """False if the name, the preparation or centers that run from 0 to 1 suggest a flag or code."""
    tails = model.encoder.tails
    if tails and not tails.knee[position]:
        clipped_range = (tails.high - tails.low)[position] / model.encoder.scale[position]
        if clipped_range < SHORT_RANGE:
            return False
    is_flag = centers.min() >= 0 and centers.max() <= 1 and np.isin(centers, (0, 1)).any()
    return not (CODE_NAME.search(name) or (is_flag and "[" not in name))
