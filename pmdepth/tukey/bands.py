"""The band search of Algorithm 4, on a set of directions that grows."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.kinds import Band
from pmdepth.core.nearest import shortest_step
from pmdepth.core.values import SortedValues
from pmdepth.tukey.whitening import WhitenedDraws


class Bands:
    """Whitened directions, with the draws ranked along each."""

    def __init__(self, whitened: WhitenedDraws, directions: Array) -> None:
        self.whitened = whitened
        self.directions = directions[:0]
        self._batches: list[SortedValues] = []
        self.add(directions)

    def add(self, directions: Array) -> None:
        """Rank the draws along more directions."""
        self.directions = np.concatenate([self.directions, directions])
        self._batches.append(
            SortedValues.of(directions @ self.whitened.white.T, self.whitened.weights)
        )

    def at(self, level: float) -> Band:
        """Return, along each direction, the values that are at least ``level`` deep."""
        return Band(*np.concatenate([batch.band(level) for batch in self._batches], axis=1))

    def levels(self, low: float, high: float) -> Array:
        """Return the shares above ``low`` and up to ``high`` at which a band changes."""
        sides = (side for batch in self._batches for side in (batch.below, 1 - batch.below))
        return np.concatenate([side[(low < side) & (side <= high)] for side in sides])

    def nearest(self, band: Band, start: Array) -> Array | None:
        """Return the point inside the bands that is nearest ``start``, if there is one."""
        if (band.lower > band.upper).any():
            return None
        along = self.directions @ start
        step = shortest_step(self.directions, band.lower - along, band.upper - along)
        return None if step is None else start + step

    def latest_depths(self, points: Iterable[Array]) -> Array:
        """Return the depth of each point on the directions that were added last."""
        batch, tie = self._batches[-1], self.whitened.tie
        values = self.directions[-len(batch.ordered) :] @ np.transpose(list(points))
        below = np.broadcast_to(batch.below, (len(values), batch.below.shape[1]))
        sides = [
            (shares[row.searchsorted(at + tie, "right")], 1 - shares[row.searchsorted(at - tie)])
            for row, shares, at in zip(batch.ordered, below, values, strict=True)
        ]
        return np.min(sides, axis=(0, 1))
