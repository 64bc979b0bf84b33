"""What in the features may have misled the fit, each with the option that mends it."""

import re

import numpy as np

from kmeans_spark.core.block import Array, dense
from kmeans_spark.core.errors import Advice, Message, Setting
from kmeans_spark.features.reader import spans
from kmeans_spark.report.columns import NumericProfile
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.words import percent, quoted

DECIDING = 0.9  # of the variance between clusters; the other features then hardly matter
OUTWEIGHING = 2 / 3  # of all variance; a column with less does not decide because of its unit
HEAVY_SKEW = 3.0  # an exponential distribution has 2
MOST_CODES = 12  # whole numbers with more values than this are likelier to be counts
ROWS_PER_CODE = 5  # in a smaller table, any column has few values
_CODE_NAME = re.compile(r"(?i)(^|[^a-z])(zip|(zip|post)?code|type|category|class|region)$")


def feature_warnings(profile: Profile) -> list[Message]:
    encoder, sample = profile.model.encoder, profile.sample
    where = spans(encoder.numeric)
    plain = {
        column.name: dense(sample.block.numbers[:, where[column.name]])[:, 0].astype(float)
        for column in encoder.numeric
        if column.length is None
    }
    skewed = [name for name, values in plain.items() if _is_skewed(values, sample.block.weights)]
    coded = [name for name, values in plain.items() if _is_coded(name, values)]
    found = _deciding(profile)
    if skewed and profile.model.objective.typical_name == "mean":
        medians = Advice(", or pass ", Setting("algorithm", "kmedians"))
        skew = f"Heavy skew in {quoted(skewed)}: a few extreme rows pull the centers towards them."
        advice: str | Advice = "" if encoder.categorical else medians
        found.append((f"{skew} Cluster on the logarithm instead", advice, "."))
    if coded:
        codes = f"The whole numbers in {quoted(coded)} may be codes, but were used as amounts."
        advice = Advice(" If their order means nothing, name them in ", Setting("categorical"), ".")
        found.append((codes, advice))
    if lost := [name for name, c in profile.statistics.categories.items() if c.values is None]:
        found.append((f"Too many distinct values to describe in {quoted(lost)}. Group them.",))
    return found


def _deciding(profile: Profile) -> list[Message]:
    column, share = profile.contributions[0]
    outweighs = column.total > OUTWEIGHING * sum(other.total for other in profile.features)
    if len(profile.features) == 1 or share < DECIDING or not outweighs:
        return []
    encoder = profile.model.encoder
    if not isinstance(column, NumericProfile):
        verb, setting = ("lower", "gamma") if encoder.numeric else ("check its", "levels")
        mend = Advice(f", or {verb} ", Setting(setting))
    elif encoder.scaling == "standard":
        mend = Advice(", or raise ", Setting("gamma"))
    else:
        mend = Advice(", or give the others a say with ", Setting("scale", "standard"))
    alone = f"decides the clusters almost alone, with {percent(share)} of their separation."
    leave_out = Advice(" with ", Setting("exclude"))
    return [(f"{quoted([column.name])} {alone} Leave it out", leave_out, mend, ".")]


def _is_skewed(values: Array, weights: Array) -> bool:
    known = np.isfinite(values)
    values, weights = values[known], weights[known]
    if len(np.unique(values)) <= 2:  # a rare flag has no tail
        return False
    gaps = values - np.average(values, weights=weights)
    gaps /= np.abs(gaps).max()
    variance, third = (np.average(gaps**power, weights=weights) for power in (2, 3))
    return bool(abs(third) > HEAVY_SKEW * variance**1.5)


def _is_coded(name: str, values: Array) -> bool:
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) <= 2 or (distinct % 1).any():  # two values are the same in either reading
        return False
    few = len(distinct) <= min(MOST_CODES, len(values) / ROWS_PER_CODE)
    return few or bool(_CODE_NAME.search(name))
