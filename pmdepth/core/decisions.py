"""Decisions, as a `PredicateKind`: a hypothesis agrees with the draws on its side of the cut."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE, Moments, WeightedDraws
from pmdepth.core.kinds import Band, DepthCounts
from pmdepth.core.predicates import Predicates

#: The distance, in posterior standard deviations, that the median keeps from the cut on a row
#: that it must decide one way, so that rounding cannot flip the row.
MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class DecisionCounts:
    """The `DrawCounts` of decisions. Each field has an entry for each predicate."""

    positive: Array  # The share of the weight that votes positive.
    rounding: Array  # A value is positive if it exceeds this, so one on the cut is always negative.
    margin: Array  # The distance to keep from the cut; 0 where no hypothesis can change the value.

    @property
    def slack(self) -> Array:
        return self.margin / 2

    @property
    def inset(self) -> Array:
        return np.zeros(len(self.margin))  # The margin already keeps a value off the cut.

    def levels(self, least: float = 0, most: float = 1) -> Array:
        return np.concatenate([self.positive, 1 - self.positive])

    def band(self, level: float) -> Band:
        """Exclude each side of the cut that has less than ``level`` of the draws' weight."""
        movable = self.margin > 0
        not_negative = movable & (1 - self.positive < level - SHARE_TIE)
        not_positive = movable & (self.positive < level - SHARE_TIE)
        return Band(
            np.where(not_negative, self.margin, -np.inf),
            np.where(not_positive, -self.margin, np.inf),
        )

    def middle(self, level: float) -> Self:
        return self

    def depth(self, values: Array) -> Array:
        # Rounded so that 1 - 0.47 and 0.53 are one number, and a tie shows as a tie.
        sides = np.round([self.positive, 1 - self.positive], 14)
        return np.where(values > self.rounding, *sides)


def tally(posterior: WeightedDraws, predicates: Predicates) -> DecisionCounts:
    moments = posterior.spread(predicates)
    cut = moments.rounding - predicates.offset
    positive = np.empty(len(predicates))
    for part, projected in posterior.project(predicates):
        positive[part] = posterior.share(projected > cut[part, None])
    positive = np.where(moments.constant, moments.mean > moments.rounding, positive.clip(0, 1))
    margin = np.where(moments.constant, 0, MARGIN * moments.unit + 4 * moments.rounding)
    return DecisionCounts(positive, moments.rounding, margin)


def depths(posterior: WeightedDraws, predicates: Predicates, values: Array) -> Array:
    return count(posterior, predicates, values).depths


def count(posterior: WeightedDraws, predicates: Predicates, values: Array) -> DepthCounts:
    votes = tally(posterior, predicates)
    majority = np.maximum(votes.positive, 1 - votes.positive).round(14)
    return DepthCounts(votes.depth(values), majority, votes.positive)


def lower_bounds(posterior: WeightedDraws, predicates: Predicates, values: Array) -> Array:
    """Return Cantelli's bound where a value is on the mean's side of the cut, and elsewhere 0."""
    moments = posterior.spread(predicates)
    sides = values * np.sign(moments.mean)
    return np.where(sides > 2 * moments.rounding, _share_with_mean(posterior, moments), 0)


def ceiling_bounds(posterior: WeightedDraws, predicates: Predicates) -> Array:
    return _share_with_mean(posterior, posterior.spread(predicates))


def screen(posterior: WeightedDraws, predicates: Predicates, level: float, near: Array) -> Band:
    """Return the half-line on the mean's side of the cut, where that surely reaches ``level``.

    Cantelli's bound settles most predicates, and a count in single precision bounds the rest.
    """
    moments = posterior.spread(predicates)
    sure, positive = _share_with_mean(posterior, moments) > level, moments.mean > 0
    unsure = np.flatnonzero(~sure)
    rough = posterior.project_roughly(predicates.take(unsure), moments.mean[unsure])
    for part, deviations, error in rough:
        which = unsure[part]
        clear = np.abs(moments.mean[which]) - 2 * moments.rounding[which] - 2 * error
        cut = np.where(positive[which], -clear, clear).astype(np.float32)
        above = posterior.share(deviations > cut[:, None])
        with_mean = np.where(positive[which], above, 1 - above) - posterior.outlying_share
        sure[which] = with_mean >= level
    margin = MARGIN * moments.unit + 2 * moments.rounding
    return Band(
        np.where(sure, np.where(positive, margin, -np.inf), np.inf),
        np.where(positive, np.inf, -margin),
    )


def agreeing(values: Array, weights: Array, moments: Moments, own: Array | None) -> Array:
    positive = values > moments.rounding[:, None]
    side = positive @ weights > 0.5 if own is None else own > moments.rounding
    return (positive == side[:, None])[:, None]


def _share_with_mean(posterior: WeightedDraws, moments: Moments) -> Array:
    """Bound from below the share of the weight on the mean's side of each cut.

    If the mean is z standard deviations from the cut, that share is at least z^2 / (1 + z^2).
    This is Cantelli's inequality, which holds exactly for the draws themselves.
    """
    gap = np.maximum(np.abs(moments.mean) - 2 * moments.rounding, 0)
    total = np.hypot(gap, moments.sd + moments.rounding)
    return (gap / np.where(total > 0, total, 1)) ** 2 - posterior.outlying_share
