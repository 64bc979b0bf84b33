"""What in the features may have misled the fit, each with a setting that mends it."""

from collections import Counter

import numpy as np

from kmeans_spark.core.block import Array, dense
from kmeans_spark.core.errors import Advice, Message, Setting
from kmeans_spark.features.preparation import UNLIKE
from kmeans_spark.features.reader import spans
from kmeans_spark.features.unsuitable import CODE_NAME
from kmeans_spark.model.model import Model
from kmeans_spark.report.profile import Profile
from kmeans_spark.report.words import percent, quoted

DECIDING = 0.9  # of the variance between clusters; the other features then hardly matter
OUTWEIGHING = 2 / 3  # of all variance; a column with less does not decide because of its unit
HEAVY_SKEW = 3.0  # an exponential distribution has 2
SURVEY_ITEMS = 3  # so many columns with the same values are answers on one scale, not codes


def feature_warnings(profile: Profile) -> list[Message]:
    encoder, sample = profile.model.encoder, profile.sample
    where = spans(encoder.numeric)
    plain = {c.name: where[c.name].start for c in encoder.numeric if c.length is None}
    raw, encoded = (
        dict(zip(plain, dense(block.numbers[:, list(plain.values())]).T.astype(float), strict=True))
        for block in (sample.block, sample.encoded(encoder))
    )
    found = _deciding(profile, encoded) + _skewed(profile, encoded) + _coded(profile.model, raw)
    if lost := [name for name, c in profile.statistics.categories.items() if c.values is None]:
        found.append((f"Too many distinct values to describe in {quoted(lost)}. Group them.",))
    return found


def _scalable(model: Model) -> bool:
    return not any(column.sparse for column in model.encoder.numeric)


def _asked_for_auto(model: Model) -> bool:
    return model.encoder.scaling == "auto" or model.training.settings.get("scale") == "auto"


def _deciding(profile: Profile, encoded: dict[str, Array]) -> list[Message]:
    model, (column, share) = profile.model, profile.contributions[0]
    others = [other.total for other in profile.features if other is not column and other.total]
    if not others or share < DECIDING or column.total <= OUTWEIGHING * (column.total + sum(others)):
        return []
    encoder, name = model.encoder, column.name
    preparable = name in encoded and _scalable(model) and not encoder.unit_rows
    if name in (model.training.settings.get("feature_weights") or ()):
        return []  # the user has chosen its weight
    if preparable and _asked_for_auto(model):
        return []  # its range is like the others', so it decides on merit
    ranges = [np.ptp(values) for other, values in encoded.items() if other != name]
    if preparable and ranges and np.ptp(encoded[name]) > UNLIKE * max(ranges):
        remedy = Setting("scale", "auto")
    elif encoder.unit_rows and encoder.scaled:
        return []  # already scaled, and at unit length no weight can be worked out for it
    elif name in encoder.names and not encoder.unit_rows:
        # The weight at which it varies as much as the average other feature.
        ratio = np.mean(others) / column.total
        weight = ratio if model.objective.distance.squared else ratio**0.5
        remedy = Setting("feature_weights", f"{name}={weight:.2g}")
    else:
        remedy = Setting("scale", "standard")
    alone = f"decides the clusters almost alone, with {percent(share)} of their separation."
    advice = Advice(" To give the others a say, use ", remedy, ".") if _scalable(model) else ""
    return [(f"{quoted([name])} {alone}", advice)]


def _skewed(profile: Profile, encoded: dict[str, Array]) -> list[Message]:
    """`scale auto` handles tails on either side and negative values, as a logarithm would not."""
    model, weights = profile.model, profile.sample.block.weights
    if _asked_for_auto(model) or model.encoder.unit_rows or model.objective.typical_name != "mean":
        return []
    if not (names := [name for name, values in encoded.items() if _is_skewed(values, weights)]):
        return []
    text = f"Heavy skew in {quoted(names)}: a few extreme rows pull the centers towards them."
    advice = Advice(" ", Setting("scale", "auto"), " keeps them from doing so.")
    return [(text, advice if _scalable(model) else "")]


def _is_skewed(values: Array, weights: Array) -> bool:
    if len(np.unique(values)) <= 2:  # a rare flag has no tail
        return False
    gaps = values - np.average(values, weights=weights)
    gaps /= np.abs(gaps).max()
    variance, third = (np.average(gaps**power, weights=weights) for power in (2, 3))
    return bool(abs(third) > HEAVY_SKEW * variance**1.5)


def _coded(model: Model, raw: dict[str, Array]) -> list[Message]:
    """Only a name can tell a code from a count or a rating. Two values read alike either way."""
    if not (names := [name for name in raw if CODE_NAME.search(name)]):
        return []
    distinct = {name: np.unique(values[np.isfinite(values)]) for name, values in raw.items()}
    alike = Counter(values.tobytes() for values in distinct.values())
    names = [
        name
        for name in names
        if len(values := distinct[name]) > 2
        and not (values % 1).any()
        and alike[values.tobytes()] < SURVEY_ITEMS
    ]
    text = f"The whole numbers in {quoted(names)} may be codes, but were used as amounts."
    mixed = model.objective.accepts.mixed and len(names) < len(model.encoder.numeric)
    free = model.training.settings.get("algorithm") is None and not model.encoder.unit_rows
    remedy = Setting("categorical" if mixed or (free and _scalable(model)) else "exclude")
    advice = Advice(" If their order means nothing, name them in ", remedy, ".")
    return [(text, advice)] if names else []
