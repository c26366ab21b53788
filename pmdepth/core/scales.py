"""An unconstrained scale for any model's parameters, and the values that they may take.

Both are read from the draws, so they serve every sampler. What holds in all the draws holds in
every point that the search tries: a range, whole numbers, an order, a fixed sum or a unit length.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pmdepth.core.arrays import Array, resampled
from pmdepth.core.groups import FIXED

#: Every pair among this many parameters is tested for an order. Past it, only neighbours are.
MOST_ORDERED = 300

#: A pair is dismissed as unordered on this many draws, before all the draws are looked at.
SCREENED_DRAWS = 32


class FixedTotals(NamedTuple):
    """Sets of parameters whose sum, or whose sum of squares, is the same in every draw."""

    positions: Array  # (sets, parameters of each)
    totals: Array
    power: int
    #: Whether the total is restored by a common factor, and not by a common shift.
    by_factor: bool

    def restore(self, points: Array) -> None:
        """Give (points, parameters) these totals, in place."""
        values = points[:, self.positions]
        found = (values**self.power).sum(axis=2)
        if self.by_factor:
            values *= ((self.totals / found) ** (1 / self.power))[..., None]
        else:
            values += ((self.totals - found) / values.shape[2])[..., None]
        points[:, self.positions] = values


@dataclass(frozen=True, eq=False)
class ParameterScale:
    """The map between parameters and coordinates. Each array has an entry for each parameter."""

    low: Array
    high: Array
    discrete: Array
    #: 1 or -1 where the coordinate is the logarithm of the parameter's size, and 0 elsewhere.
    log_sign: Array
    fixed: tuple[FixedTotals, ...]
    #: The (2, pairs) positions of parameters of which the first is always below the second.
    ordered: Array

    @classmethod
    def of(cls, draws: Array, variables: Iterable[Array]) -> Self:
        """Read (draws, parameters). ``variables`` has each one's positions, in its own shape."""
        low, high = draws.min(axis=0), draws.max(axis=0)
        discrete = (draws == draws.round()).all(axis=0)
        fixed = tuple(_fixed_totals(draws, variables, (low < high) & ~discrete))
        log_sign = np.where(discrete, 0, (low > 0) * 1 - (high < 0))
        # A logarithm is taken where it makes the draws more symmetric, as it does for a scale.
        own = draws[:, log_sign != 0]
        log_sign[log_sign != 0] *= _skewness(np.log(np.abs(own))) < _skewness(own)
        for each in fixed:
            log_sign[each.positions] = each.by_factor and each.power == 1
        return cls(low, high, discrete, log_sign, fixed, _ordered_pairs(draws, low, high))

    def coordinates(self, points: Array) -> Array:
        """Return the coordinates of points, whose parameters are on the last axis."""
        found, logged = np.array(points, float), self.log_sign != 0
        found[..., logged] = np.log(np.abs(found[..., logged]))
        return found

    def parameters(self, coordinates: Array) -> Array:
        """Return the (points, parameters) at some coordinates, with every fixed total restored."""
        points, logged = np.array(coordinates), self.log_sign != 0
        with np.errstate(all="ignore"):
            points[:, logged] = self.log_sign[logged] * np.exp(points[:, logged])
            for each in self.fixed:
                each.restore(points)
        return np.where(self.low == self.high, self.low, points)

    def allows(self, point: Array) -> bool:
        """Tell whether a point is within the range of the draws, and keeps their orders."""
        within = ((self.low <= point) & (point <= self.high)).all()
        return bool(within and (point[self.ordered[0]] <= point[self.ordered[1]]).all())

    def mended(self, point: Array) -> Array:
        """Give a point, such as a mean, its fixed totals and whole numbers where it needs them."""
        points = np.where(self.discrete, point.round(), point).clip(self.low, self.high)[None]
        for each in self.fixed:
            each.restore(points)
        return points[0]


def _skewness(values: Array) -> Array:
    centred = values - values.mean(axis=0)
    centred /= np.abs(centred).max(axis=0, initial=0) + 1e-300
    squares = centred * centred
    return np.abs((squares * centred).mean(axis=0)) / (squares.mean(axis=0) ** 1.5 + 1e-300)


def _fixed_totals(
    draws: Array, variables: Iterable[Array], movable: Array
) -> Iterator[FixedTotals]:
    """Yield the totals along an axis of a variable, as of a simplex or of zero-sum effects."""
    for positions in variables:
        for axis in range(positions.ndim):
            lines = np.moveaxis(positions, axis, -1).reshape(-1, positions.shape[axis])
            lines = lines[movable[lines].sum(axis=1) > 1]
            for power in (1, 2):
                terms = draws[:, lines] ** power
                totals = terms.sum(axis=2)
                is_fixed = totals.std(axis=0) <= FIXED * np.linalg.norm(terms.std(axis=0), axis=1)
                # In single precision a total is fixed only up to the rounding of its terms.
                is_fixed |= totals.std(axis=0) <= 1e-7 * np.abs(terms).max(axis=(0, 2), initial=0)
                if is_fixed.any():
                    by_factor = power == 2 or bool((terms[:, is_fixed] > 0).all())
                    yield FixedTotals(
                        lines[is_fixed], totals.mean(axis=0)[is_fixed], power, by_factor
                    )
                lines = lines[~is_fixed]


def _ordered_pairs(draws: Array, low: Array, high: Array) -> Array:
    """Return the pairs that are in one order in every draw, although their ranges overlap."""
    size = len(low)
    if size <= MOST_ORDERED:
        pairs = np.indices((size, size)).reshape(2, -1)
    else:
        pairs = np.array([np.arange(size - 1), np.arange(1, size)])
        pairs = np.hstack([pairs, pairs[::-1]])
    pairs = pairs[:, high[pairs[0]] > low[pairs[1]]]
    for some in (draws[resampled(np.ones(len(draws)), SCREENED_DRAWS)], draws):
        pairs = pairs[:, (some[:, pairs[0]] < some[:, pairs[1]]).all(axis=0)]
    return pairs
