"""Weighted order statistics of many rows at once, with closed inequalities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import Band


@dataclass(frozen=True, eq=False)
class SortedValues:
    """Each row's values in rising order.

    Attributes
    ----------
    ordered : (rows, draws)
    below : (rows, draws + 1), or (1, draws + 1) when all draws weigh the same
        The share of the weight that precedes each position.
    """

    ordered: Array
    below: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> SortedValues:
        """Rank (rows, draws) values under positive weights."""
        size = len(weights)
        if weights.min() == weights.max():
            return cls(np.sort(values, axis=1), np.arange(size + 1)[None] / size)
        order = np.argsort(values, axis=1)
        below = np.zeros((len(values), size + 1))
        np.cumsum((weights / weights.sum())[order], axis=1, out=below[:, 1:])
        return cls(values.ravel()[order + size * np.arange(len(values))[:, None]], below)

    def band(self, level: float) -> Band:
        """Return the values with at least ``level`` of the weight on each side, ties included."""
        if level <= SHARE_TIE:
            return Band(np.full(len(self.ordered), -np.inf), np.full(len(self.ordered), np.inf))
        first, last = self._ends(level)
        every = np.arange(len(self.ordered))
        return Band(self.ordered[every, first], self.ordered[every, last])

    def middle(self, level: float) -> SortedValues:
        """Drop the tails. The rest gives the same bands from ``level`` to 1 - ``level``."""
        ends = np.clip(self._ends(level), 0, self.ordered.shape[1] - 1)
        start, stop = ends.min(), ends.max() + 1
        return SortedValues(
            self.ordered[:, start:stop].copy(), self.below[:, start : stop + 1].copy()
        )

    def median(self) -> Array:
        """Return each row's median, which for equal weights is NumPy's."""
        lower, upper = self.band(0.5)
        return (lower + upper) / 2

    def depth(self, values: Array, tolerance: Array) -> Array:
        """Return the lesser of the weight up to each value and the weight from it on."""
        below = np.broadcast_to(self.below, (len(values), self.below.shape[1]))
        every = np.arange(len(values))
        up_to = below[every, _count_less(self.ordered, np.nextafter(values + tolerance, np.inf))]
        before = below[every, _count_less(self.ordered, values - tolerance)]
        return np.minimum(up_to, 1 - before).round(14)

    def _ends(self, level: float) -> tuple[Array, Array]:
        """Return the positions of the first and the last value of each band."""
        first = _count_less(self.below, level - SHARE_TIE) - 1
        last = _count_less(self.below, 1 - level + SHARE_TIE) - 1
        return first, last


def _count_less(rising: Array, bounds: Array | float) -> Array:
    """Count the entries of each sorted row that are less than its bound, by bisection."""
    if len(rising) == 1:
        return rising[0].searchsorted(np.atleast_1d(bounds))
    every, size = np.arange(len(rising)), rising.shape[1]
    counts = np.zeros(len(rising), int)
    for power in reversed(range(size.bit_length())):
        tried = np.minimum(counts + 2**power, size)
        counts = np.where(rising[every, tried - 1] < bounds, tried, counts)
    return counts
