"""The nearest centers, against sorting every cost."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kmeans_spark.core.block import Block
from kmeans_spark.core.distance import Distance
from kmeans_spark.model.neighbors import nearest_centers


@given(
    st.integers(0, 99),
    st.sampled_from([(5, 3), (70, 64)]),
    st.integers(1, 5),
    st.booleans(),
    st.sampled_from([0, 1e9]),
)
def test_they_are_those_of_a_stable_sort(seed, shape, count, squared, offset):
    rng = np.random.default_rng(seed)  # small whole numbers, so that many costs are tied
    rows, centers = (offset + rng.integers(2, size=(n, shape[1])) * 1.0 for n in (40, shape[0]))
    costs = (np.abs(rows[:, None] - centers) ** (1 + squared)).sum(axis=2)
    labels, found = nearest_centers(Distance(squared), Block.of(rows), centers, count)
    assert labels.tolist() == np.argsort(costs, axis=1, kind="stable")[:, :count].tolist()
    assert found.tolist() == np.sort(costs, axis=1)[:, :count].tolist()
