"""Centers laid out for the float32 screen: sixteen to a panel, with near ones in the same group."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kmeans_spark.core.block import Array, Centers, frozen
from kmeans_spark.core.distance import Metric, category_cost, wide_cost
from kmeans_spark.core.kernels.compiling import kernel
from kmeans_spark.core.kernels.simd import FAR, LANES, ROUNDING, TINY

MOST_GROUPS = 32  # beyond this, reading a row's bounds costs more than they save
GROUP_WORK = 48  # panels x columns (plus 6 a panel) that outweigh the overhead of a group
FREE_BOUND_BYTES = 128 << 20  # bounds may take this much, or half the data's size if that is more
FRAME_CENTERS = 256  # enough to find the middle and the spread of the centers


class Panels(NamedTuple):
    """One set of centers in a layout. A slot is a lane of a panel; spare slots hold no center."""

    numbers: Array  # (panels, d, LANES) float32: (center - origin) x scale
    categories: Array  # (panels, codes + 1, LANES) float32: the cost of each code; unseen first
    start: Array  # (slots,) float32: 0, or infinity in a spare slot
    slop: Array  # (slots,) float32: how far rounding can shift a length measured near this center
    center_in: Array  # (slots,) int32: the center's number, or -1
    group_of: Array  # (k,) int32
    edges: Array  # (groups + 1,) the first panel of each group
    origin: Array  # (d,)
    scale: float
    tag_mask: int  # the low bits of a screened cost that hold its slot within the group


@dataclass(frozen=True, eq=False)
class Layout:
    """What stays fixed through a run, so that bounds kept per group stay meaningful."""

    center_in: Array
    group_of: Array
    edges: Array
    origin: Array
    scale: float

    @staticmethod
    def of(metric: Metric, centers: Centers, groups: int = 1) -> Layout:
        k, width = len(centers), centers.shape[1] - metric.categorical
        panels = -(-k // LANES)
        numbers = centers[:, :width]
        # Middle values, so that one far center does not blunt the screen for all the others.
        some = numbers[:: k // FRAME_CENTERS + 1]
        origin = some[np.einsum("ij,ij->i", some, some).argsort()[len(some) // 2]].copy()
        sizes = sorted(np.abs(some - origin).max(axis=1, initial=0.0).tolist())
        typical = max(
            sizes[len(some) // 2] or sizes[-1], metric.gamma**0.5 if metric.categorical else 0
        )
        edges = np.array([group * panels // groups for group in range(groups + 1)])
        center_in = np.full(panels * LANES, -1, np.int32)
        center_in[:k] = _neighbors_together(numbers, np.arange(k), edges * LANES)
        group_of = np.zeros(k, np.int32)
        for edge in edges[1:-1]:
            group_of[center_in[edge * LANES : k]] += 1
        return Layout(center_in, group_of, edges, origin, 1 / max(float(typical) or 1.0, 1e-150))

    @property
    def groups(self) -> int:
        return len(self.edges) - 1

    def arrange(self, metric: Metric, centers: Centers) -> Panels:
        slots = len(self.center_in)
        codes = len(metric.scores) + 1 if metric.categorical else 0
        panels = Panels(
            aligned((slots // LANES, len(self.origin), LANES)),
            aligned((slots // LANES, codes, LANES)),
            np.empty(slots, np.float32),
            np.empty(slots, np.float32),
            self.center_in,
            self.group_of,
            self.edges,
            self.origin,
            self.scale,
            (1 << (-(-slots // LANES // self.groups) * LANES - 1).bit_length()) - 1,
        )
        _fill(frozen(centers), metric.terms, frozen(metric.offsets), panels)
        return panels


def aligned(shape: tuple[int, ...]) -> Array:
    """Float32 zeros that start on a cache line; a vector across two lines loads at half speed."""
    size = math.prod(shape)
    if size < 4096:  # not worth the time
        return np.zeros(shape, np.float32)
    memory = np.zeros(size + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)


def group_count(k: int, width: int, rows: int, nbytes: int) -> int:
    """How many lower bounds to keep per row. More skip more work, and take longer to read."""
    panels = -(-k // LANES)
    affordable = max(nbytes // 2, FREE_BOUND_BYTES) // (4 * max(rows, 1))
    return max(1, min(panels * (width + 6) // GROUP_WORK, panels, MOST_GROUPS, affordable))


def _neighbors_together(numbers: Array, members: Array, edges: Array) -> Array:
    """Order the centers by cutting them again and again across their longest direction."""
    if len(edges) <= 2 or not numbers.shape[1]:
        return members
    points = numbers[members]
    points -= points.mean(axis=0)
    direction = points[np.argmax(np.einsum("ij,ij->i", points, points))]
    members = members[np.argsort(np.einsum("ij,j->i", points, direction), kind="stable")]
    del points
    half = len(edges) // 2
    cut = edges[half] - edges[0]
    return np.concatenate(
        [
            _neighbors_together(numbers, members[:cut], edges[: half + 1]),
            _neighbors_together(numbers, members[cut:], edges[half:]),
        ]
    )


@kernel
def _fill(centers: Array, terms: Any, offsets: Array, panels: Any) -> None:
    squared, gamma, scores = terms
    width, unit = len(panels.origin), gamma * panels.scale**2
    for panel in range(len(panels.categories)):
        for code in range(panels.categories.shape[1]):
            for lane in range(LANES):
                panels.categories[panel, code, lane] = unit
    for slot in range(len(panels.center_in)):
        center, panel, lane = panels.center_in[slot], slot // LANES, slot % LANES
        panels.start[slot] = 0.0 if center >= 0 else np.inf
        panels.slop[slot] = np.inf
        if center < 0:
            continue
        size = 0.0
        for column in range(width):
            value = (centers[center, column] - panels.origin[column]) * panels.scale
            size += value * value if squared else abs(value)
            panels.numbers[panel, column, lane] = min(max(value, -FAR), FAR)
        panels.slop[slot] = ROUNDING * (np.sqrt(size) if squared else size) + TINY
        for column in range(len(offsets) - 1):
            own = int(centers[center, width + column])
            panels.categories[panel, own + 1, lane] = 0
            if np.isnan(scores[own]):
                continue
            for code in range(offsets[column], offsets[column + 1]):
                panels.categories[panel, code + 1, lane] = unit * category_cost(code, own, scores)


@kernel
def add_travel(before: Array, after: Array, terms: Any, frame: Any, travel: Array) -> float:
    """Add each center's move, and each group's longest, to `travel`, rounding up."""
    (squared, gamma, scores), (center_in, edges, width, scale) = terms, frame
    k, longest = len(after), 0.0
    for group in range(len(edges) - 1):
        furthest = 0.0
        for center in center_in[edges[group] * LANES : edges[group + 1] * LANES]:
            if center < 0:
                continue
            cost = wide_cost(before, center, after, center, width, squared)
            for column in range(width, after.shape[1]):
                old, new = int(before[center, column]), int(after[center, column])
                cost += gamma * category_cost(new, old, scores)
            move = (np.sqrt(cost) if squared else cost) * scale
            if move > 0:
                travel[center] = (travel[center] + move) * (1 + 2.0**-23)
                furthest = max(furthest, move)
        if furthest > 0:
            travel[k + group] = (travel[k + group] + furthest) * (1 + 2.0**-23)
        longest = max(longest, travel[k + group])
    return longest
