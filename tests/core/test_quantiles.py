import pickle

import numpy as np
import pytest

from kmeans_spark.core.block import Block
from kmeans_spark.core.engine import merged
from kmeans_spark.core.objectives.quantiles import Windows, quantiles

COLUMNS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "one value": lambda rng, count: np.full(count, 7.0),
    "two values": lambda rng, count: np.arange(count) % 2.0,
    "mostly one value": lambda rng, count: rng.normal(size=count) * (rng.random(count) < 0.2),
    "all magnitudes": lambda rng, count: 10 ** rng.uniform(-100, 100, count),
    "neighboring floats": lambda rng, count: 1 + rng.integers(3, size=count) * 2.0**-52,
}


@pytest.mark.parametrize("count", [50_000, 50_001, 400_000])
@pytest.mark.parametrize("column", COLUMNS)
def test_medians_are_exact_and_the_driver_gets_little(column, count):
    values = COLUMNS[column](np.random.default_rng(0), count)
    blocks, received = Block.of(values[:, None]).split(3), []

    def rescan(function, nbytes):
        result = merged(function(block, np.zeros(len(block), np.int32)) for block in blocks)
        received.append(len(pickle.dumps(result)))
        return result

    windows = Windows.around(np.zeros((1, 1)), 0.0, count)
    assert quantiles(rescan(windows.sketch, 0), rescan)[0, 0] == np.median(values)
    assert max(received) <= 160_000  # against 3.2 MB of values
