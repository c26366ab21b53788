"""Values, as a `PredicateKind`: a hypothesis must agree with the draws at every cut at once.

Its depth on a row is the lesser of the weight at or above its value and the weight at or below it.
This is Algorithm 3 with the rows as directions, and with closed halfspaces.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE, Moments, WeightedDraws
from pmdepth.core.kinds import Band, DepthCounts
from pmdepth.core.predicates import Predicates

#: Values closer than this, in posterior standard deviations, are tied wherever depth is counted.
#: A solver cannot hit a point mass exactly, so without ties it would count on one side only.
VALUE_TIE = 1e-8

#: `screen` estimates the distance to each end of a band as if the draws were normal. It tries these
#: fractions of that distance in turn, since a more peaked density has a narrower band.
TRIED = (0.7, 0.2, 0.0)


@dataclass(frozen=True, eq=False)
class SortedValues:
    """Each row's values in rising order, with the share of the weight before each position."""

    ordered: Array  # (rows, draws)
    below: Array  # (rows, draws + 1), or (1, draws + 1) when all draws weigh the same

    @classmethod
    def of(cls, values: Array, weights: Array) -> SortedValues:
        """Sort (rows, draws) values, whose draws have positive weights."""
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
        ordered, below = self.ordered[:, start:stop], self.below[:, start : stop + 1]
        return SortedValues(ordered.copy(), below.copy())

    def median(self) -> Array:
        """Return each row's median, which for equal weights is NumPy's."""
        lower, upper = self.band(0.5)
        return (lower + upper) / 2

    def depth(self, values: Array, tolerance: Array) -> Array:
        """Return the lesser of the weight at or below each value and the weight at or above it."""
        below = np.broadcast_to(self.below, (len(self.ordered), self.below.shape[1]))
        every = np.arange(len(self.ordered))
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


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The `DrawCounts` of value predicates: each one's sorted draws, and its moments."""

    ordered: SortedValues
    moments: Moments

    @property
    def slack(self) -> Array:
        return _tolerance(self.moments) / 2

    @property
    def inset(self) -> Array:
        return self.slack

    def levels(self, least: float = 0, most: float = 1) -> Array:
        tail = min(least, 1 - most)
        below = (self.ordered.middle(tail) if tail > 0 else self.ordered).below.ravel()
        return np.concatenate([below, 1 - below])

    def band(self, level: float) -> Band:
        lower, upper = self.ordered.band(level).widened(self.moments.rounding / 2)
        constant = self.moments.constant
        return Band(np.where(constant, -np.inf, lower), np.where(constant, np.inf, upper))

    def middle(self, level: float) -> ValueCounts:
        return ValueCounts(self.ordered.middle(level), self.moments)

    def depth(self, values: Array) -> Array:
        counted = self.ordered.depth(values, _tolerance(self.moments))
        return _with_constants(counted, values, self.moments)


def tally(posterior: WeightedDraws, predicates: Predicates) -> ValueCounts:
    """Sort the draws on every predicate. This holds rows x draws numbers: pass few rows."""
    projected = predicates.at_each(posterior.draws)
    return ValueCounts(SortedValues.of(projected, posterior.weights), posterior.spread(predicates))


def screen(posterior: WeightedDraws, predicates: Predicates, level: float, near: Array) -> Band:
    """Return an interval that is sure to lie in each band, from counts in single precision.

    The share of draws below ``near`` gives an estimate of the band's ends, and counts there check
    it. If the check fails the interval is empty, and its distance from ``near`` estimates that of
    the band, so that the search can count the worst predicates first.
    """
    moments, level = posterior.spread(predicates), level + posterior.outlying_share
    ends, outwards = np.empty((2, len(predicates))), np.array([[-1], [1]])
    for part, deviations, error in posterior.project_roughly(predicates, moments.mean):
        own = near[part] - moments.mean[part]
        below = posterior.share(deviations < own.astype(np.float32)[:, None])
        room = np.array([below - level, 1 - below - level]) * (2 * np.pi) ** 0.5 * moments.sd[part]
        found = own + outwards * (room.min(axis=0).clip(max=0) - error - moments.rounding[part])
        unsure = np.arange(len(own))
        for fraction in TRIED:
            tried = (own + outwards * (fraction * room + 2 * error))[:, unsure].astype(np.float32)
            sure = posterior.share(deviations <= tried[0, :, None]) >= level
            sure &= posterior.share(deviations >= tried[1, :, None]) >= level
            found[:, unsure[sure]] = (tried - outwards * error[unsure])[:, sure]
            again = ~sure & (room[:, unsure] > 0).all(axis=0)
            if not again.any():
                break
            unsure, deviations = unsure[again], deviations[again]
        ends[:, part] = found
    return Band(*np.where(moments.constant, outwards * np.inf, ends + moments.mean))


def depths(posterior: WeightedDraws, predicates: Predicates, values: Array) -> Array:
    moments = posterior.spread(predicates)
    tolerance = _tolerance(moments)
    varying = values - predicates.offset
    counted = np.empty_like(values)
    for part, projected in posterior.project(predicates):
        for at, value in enumerate(varying[:, part]):
            up_to = posterior.share(projected <= (value + tolerance[part])[:, None])
            from_on = posterior.share(projected >= (value - tolerance[part])[:, None])
            counted[at, part] = np.minimum(up_to, from_on)
    return _with_constants(counted.round(14), values, moments)


def count(posterior: WeightedDraws, predicates: Predicates, values: Array) -> DepthCounts:
    """Count by sorting, which also gives the ceiling: the depth of each predicate's median."""
    moments = posterior.spread(predicates)
    tolerance = _tolerance(moments)
    varying = values - predicates.offset
    counted, best = np.empty_like(values), np.empty(len(predicates))
    for part, projected in posterior.project(predicates):
        ordered = SortedValues.of(projected, posterior.weights)
        best[part] = ordered.depth(ordered.band(0.5).lower, tolerance[part])
        for at, value in enumerate(varying[:, part]):
            counted[at, part] = ordered.depth(value, tolerance[part])
    counted = _with_constants(counted, values, moments)
    return DepthCounts(counted, np.where(moments.constant, 1.0, best), None)


def lower_bounds(posterior: WeightedDraws, predicates: Predicates, values: Array) -> Array:
    """Bound each depth by the draws that lie below and above the value beyond rounding error.

    The count is in single precision, and within a few draws of exact. Moments give no useful bound.
    """
    moments, bounds = posterior.spread(predicates), np.empty_like(values)
    for part, deviations, error in posterior.project_roughly(predicates, moments.mean):
        room = 2 * error + moments.rounding[part]
        for at, value in enumerate(values[:, part] - moments.mean[part]):
            low, high = np.array([value - room, value + room], np.float32)[..., None]
            below, above = posterior.share(deviations < low), posterior.share(deviations > high)
            bounds[at, part] = np.minimum(below, above)
    bounds = (bounds - posterior.outlying_share).clip(min=0)
    return np.where(moments.constant, 0, bounds)


def ceiling_bounds(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the depth of a median of the draws if none are tied. Ties can only raise it."""
    size = len(posterior.draws)
    least = np.round((size + 1) // 2 / size, 14) if posterior.uniform else 0.5 - SHARE_TIE
    return np.full(len(predicates), least)


def agreeing(values: Array, weights: Array, moments: Moments, own: Array | None) -> Array:
    gaps = values - (SortedValues.of(values, weights).median() if own is None else own)[:, None]
    tie = _tolerance(moments)[:, None]
    return np.stack([gaps <= tie, gaps >= -tie], axis=1)


def _tolerance(moments: Moments) -> Array:
    return VALUE_TIE * moments.unit + 4 * moments.rounding


def _with_constants(counted: Array, values: Array, moments: Moments) -> Array:
    """Replace the depth by 1 or 0 on predicates whose draws differ only by rounding."""
    return np.where(moments.constant, np.abs(values - moments.mean) <= _tolerance(moments), counted)
