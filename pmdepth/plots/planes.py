"""Affine functions on the unit square, each given as its value at the origin and its two slopes."""

from __future__ import annotations

import numpy as np

from pmdepth.core.arrays import Array

#: A segment shorter than this is only rounding error at a point where several lines meet.
SHORTEST = 1e-9


def positive_share(planes: Array, weights: Array, centres: Array) -> Array:
    """Return the share of the planes that is positive on each (y, x) cell of the unit square.

    A plane changes sign once in a column of cells, so the cost is that of columns, not cells.
    """
    start, across, up = planes.T
    share = np.empty((len(centres), len(centres)))
    for column, x in enumerate(centres):
        base = start + across * x
        crossing = np.divide(-base, up, out=np.where(base > 0, -1.0, 2.0), where=up != 0)
        cells = np.searchsorted(centres, crossing)
        changes = np.bincount(cells, np.where(up < 0, -weights, weights), len(centres) + 1)
        share[:, column] = weights[up < 0].sum() + changes.cumsum()[:-1]
    return (share / weights.sum()).clip(0, 1)


def zero_segment(plane: Array, others: Array) -> list[Array]:
    """Return the segment, if any, where ``plane`` is zero and no other function is negative."""
    normal = plane[1:]
    if not normal.any():
        return []
    foot, direction = -plane[0] * normal / (normal @ normal), np.array([-normal[1], normal[0]])
    value, rate = others[:, 0] + others[:, 1:] @ foot, others[:, 1:] @ direction
    first = (-value[rate > 0] / rate[rate > 0]).max()
    last = (-value[rate < 0] / rate[rate < 0]).min()
    if (last - first) * np.hypot(*normal) < SHORTEST or (value[rate == 0] < 0).any():
        return []
    return [foot + np.outer([first, last], direction)]
