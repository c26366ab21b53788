"""Value predicates: a hypothesis must agree with the draws at every cut at once.

Its depth on a row is the lesser of the weight at or above its value and the weight at or below
it. This is Algorithm 3 with the rows as directions, and with closed halfspaces.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE, Moments, WeightedDraws
from pmdepth.core.kinds import Band, DepthCounts
from pmdepth.core.predicates import Predicates
from pmdepth.core.quantiles import SortedValues

#: Values closer than this, in posterior standard deviations, are tied, in search and recount
#: alike. A solver cannot land exactly on a spike, whose whole weight would otherwise be lost.
VALUE_TIE = 1e-8

#: The histogram that screens a row has a bin for so many draws, within these limits. It covers only
#: the middle of the draws, so a bin holds a few.
DRAWS_A_BIN, BINS = 40, (16, 128)


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The draws' values on each predicate, in order."""

    ordered: SortedValues
    moments: Moments

    @property
    def slack(self) -> Array:
        """How far a value may stray from its band and still be tied with its end."""
        return _tolerance(self.moments) / 2

    @property
    def inset(self) -> Array:
        """Enough to bring a value inside its band, whatever the solver and rounding leave."""
        return self.slack

    def levels(self, least: float = 0, most: float = 1) -> Array:
        """Return the shares at which a band changes, less most of those outside the range."""
        tail = min(least, 1 - most)
        below = (self.ordered.middle(tail) if tail > 0 else self.ordered).below.ravel()
        return np.concatenate([below, 1 - below])

    def band(self, level: float) -> Band:
        """Return the closed band of Algorithm 4."""
        lower, upper = self.ordered.band(level).widened(self.moments.rounding / 2)
        constant = self.moments.constant
        return Band(np.where(constant, -np.inf, lower), np.where(constant, np.inf, upper))

    def middle(self, level: float) -> ValueCounts:
        """Keep only the draws that the bands from ``level`` to 1 - ``level`` can end at."""
        return ValueCounts(self.ordered.middle(level), self.moments)

    def depth(self, values: Array) -> Array:
        """Return the depth of one value a predicate."""
        counted = self.ordered.depth(values, _tolerance(self.moments))
        return _with_constants(counted, values, self.moments)


def tally(posterior: WeightedDraws, predicates: Predicates) -> ValueCounts:
    """Sort the draws on every predicate. This holds rows x draws numbers: pass few rows."""
    projected = predicates.matrix @ posterior.draws.T
    projected += predicates.offset[:, None]
    return ValueCounts(SortedValues.of(projected, posterior.weights), posterior.spread(predicates))


def screen(posterior: WeightedDraws, predicates: Predicates, level: float, near: Array) -> Band:
    """Return a part of each band that is sure to be in it, from a histogram in single precision."""
    moments, level = posterior.spread(predicates), level + posterior.outlying_share
    band = Band.empty(len(predicates))
    for part, deviations, error in posterior.project_roughly(predicates):
        rough = _binned_band(posterior, deviations, level, near[part] - moments.mean[part])
        band.lower[part], band.upper[part] = rough.widened(-error)
    return Band(
        np.where(moments.constant, -np.inf, band.lower + moments.mean),
        np.where(moments.constant, np.inf, band.upper + moments.mean),
    )


def depths(posterior: WeightedDraws, predicates: Predicates, points: Array) -> Array:
    """Return the depth of each point on each predicate."""
    moments = posterior.spread(predicates)
    tolerance = _tolerance(moments)
    values = (predicates.matrix @ points.T).T
    counted = np.empty_like(values)
    for part, projected in posterior.project(predicates):
        for at, value in enumerate(values[:, part]):
            up_to = posterior.share(projected <= (value + tolerance[part])[:, None])
            from_on = posterior.share(projected >= (value - tolerance[part])[:, None])
            counted[at, part] = np.minimum(up_to, from_on)
    return _with_constants(counted.round(14), values + predicates.offset, moments)


def count(posterior: WeightedDraws, predicates: Predicates, points: Array) -> DepthCounts:
    """Return the points' depths, and that of each predicate's own median, which none exceeds."""
    moments = posterior.spread(predicates)
    tolerance = _tolerance(moments)
    values = (predicates.matrix @ points.T).T
    counted, best = np.empty_like(values), np.empty(len(predicates))
    for part, projected in posterior.project(predicates):
        ordered = SortedValues.of(projected, posterior.weights)
        best[part] = ordered.depth(ordered.band(0.5).lower, tolerance[part])
        for at, value in enumerate(values[:, part]):
            counted[at, part] = ordered.depth(value, tolerance[part])
    counted = _with_constants(counted, values + predicates.offset, moments)
    return DepthCounts(counted, np.where(moments.constant, 1.0, best), None)


def lower_bounds(posterior: WeightedDraws, predicates: Predicates, points: Array) -> Array:
    """Count in single precision the draws that are surely below each value, and surely above it.

    Moments say nothing useful about the depth of a value. This bound is within a few draws of it.
    """
    values = (predicates.matrix @ (points - posterior.origin).T).T
    bounds = np.empty_like(values)
    for part, deviations, error in posterior.project_roughly(predicates):
        for at, value in enumerate(values[:, part]):
            low, high = np.array([value - 2 * error, value + 2 * error], np.float32)[..., None]
            bounds[at, part] = np.minimum(
                posterior.share(deviations < low), posterior.share(deviations > high)
            )
    bounds = (bounds - posterior.outlying_share).clip(min=0)
    return np.where(posterior.spread(predicates).constant, 0, bounds)


def ceiling_bounds(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the depth that the median of any draws has. It is exact unless some are tied there."""
    size = len(posterior.draws)
    least = np.round((size + 1) // 2 / size, 14) if posterior.uniform else 0.5 - SHARE_TIE
    return np.full(len(predicates), least)


def agreeing(values: Array, weights: Array, moments: Moments, own: Array | None) -> Array:
    """Mark the draws up to the hypothesis's value, and those from it on. None is the median."""
    gaps = values - (SortedValues.of(values, weights).median() if own is None else own)[:, None]
    tie = _tolerance(moments)[:, None]
    return np.stack([gaps <= tie, gaps >= -tie], axis=1)


def _binned_band(posterior: WeightedDraws, values: Array, level: float, near: Array) -> Band:
    """Return bands to within a bin, inside a window about ``near``.

    Few draws fall in the window, so this is quicker than sorting, and weights cost little more.
    """
    n_rows, size = values.shape
    n_bins = int(np.clip(size // DRAWS_A_BIN, *BINS))
    sample = np.sort(values[:, :: max(size // max(n_bins, 64), 1)], axis=1)
    quarter = sample[:, 5 * sample.shape[1] // 8] - sample[:, 3 * sample.shape[1] // 8]
    half = 4 * quarter * np.clip(2 * (0.5 - level) + 0.03, 0.03, 0.25)
    start, end = (near - half).astype(np.float32), (near + half).astype(np.float32)
    step = (end.astype(float) - start) / n_bins

    before = values < start[:, None]
    inside = np.flatnonzero((values < end[:, None]) ^ before)
    each = np.diff(np.searchsorted(inside, size * np.arange(n_rows + 1)))
    per_step = 1 / np.where(step > 0, step, 1)
    bins = np.repeat(per_step, each)
    bins *= values.take(inside)
    bins += np.repeat((n_bins + 2) * np.arange(n_rows) + 1 - start * per_step, each)
    weights = None if posterior.uniform else posterior.weights.take(inside - inside // size * size)
    counts = np.bincount(bins.astype(int), weights, n_rows * (n_bins + 2))
    counts = counts.reshape(n_rows, -1)[:, :-1]
    below_edge = posterior.share(before)[:, None] + np.cumsum(counts, axis=1) / posterior.total

    first, last = (below_edge < level).sum(axis=1), (below_edge <= 1 - level).sum(axis=1) - 1
    return Band(
        np.where(first <= n_bins, start + (first + 0.01) * step, np.inf),
        np.where(last >= 0, start + (last - 0.01) * step, -np.inf),
    )


def _tolerance(moments: Moments) -> Array:
    return VALUE_TIE * moments.sd + 4 * moments.rounding


def _with_constants(counted: Array, values: Array, moments: Moments) -> Array:
    """Give all of the weight, or none, on predicates whose draws differ only by rounding."""
    return np.where(moments.constant, np.abs(values - moments.mean) <= _tolerance(moments), counted)
