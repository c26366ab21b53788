"""Decision predicates: a hypothesis agrees with the draws on its side of the cut."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band
from pmdepth.core.predicates import Predicates
from pmdepth.scoring.arrays import Array

#: The distance, in posterior standard deviations, that the median keeps from the cut on a row
#: that it must decide one way, so that rounding cannot flip the row.
MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class DecisionCounts:
    """The share of the weight that votes positive on each predicate.

    Attributes
    ----------
    positive : (rows,)
    rounding : (rows,)
        A value is positive when it exceeds this, so a value on the cut is negative however its
        terms were added.
    margin : (rows,)
        The distance to keep from the cut; 0 where no hypothesis can change the value.
    """

    positive: Array
    rounding: Array
    margin: Array

    @property
    def slack(self) -> Array:
        """How far a value may stray from its band and keep its side."""
        return self.margin / 2

    @property
    def inset(self) -> Array:
        """Zero, since the margin already keeps a value off the cut."""
        return np.zeros(len(self.margin))

    def levels(self) -> Array:
        """Return the share of each side of each predicate."""
        return np.concatenate([self.positive, 1 - self.positive])

    def band(self, level: float) -> Band:
        """Rule out each side that has less than ``level`` of the votes."""
        movable = self.margin > 0
        not_negative = movable & (1 - self.positive < level - SHARE_TIE)
        not_positive = movable & (self.positive < level - SHARE_TIE)
        return Band(
            np.where(not_negative, self.margin, -np.inf),
            np.where(not_positive, -self.margin, np.inf),
        )

    def depth(self, values: Array) -> Array:
        """Return the share of the votes on each value's side."""
        # Rounded so that 1 - 0.47 and 0.53 are one number, and a tie shows as a tie.
        return np.where(values > self.rounding, self.positive, 1 - self.positive).round(14)


def tally(posterior: WeightedDraws, rows: Predicates) -> DecisionCounts:
    """Count the votes on every predicate."""
    spread = posterior.spread(rows)
    cut = spread.rounding - rows.offset
    positive = np.empty(len(rows))
    for part, projected in posterior.project(rows):
        positive[part] = posterior.share(projected > cut[part, None])
    positive = np.where(spread.constant, spread.mean > spread.rounding, positive.clip(0, 1))
    margin = np.where(spread.constant, 0, MARGIN * spread.sd + 4 * spread.rounding)
    return DecisionCounts(positive, spread.rounding, margin)


def screen(posterior: WeightedDraws, rows: Predicates, level: float, near: Array) -> Band:
    """Return the mean's side of the cut where at least ``level`` of the weight is surely on it.

    Cantelli's inequality holds exactly for the draws themselves, and settles most rows from
    their mean and standard deviation. A count in single precision bounds the rest.
    """
    spread, level = posterior.spread(rows), level + posterior.outlying_share
    gap = np.maximum(np.abs(spread.mean) - 2 * spread.rounding, 0)
    sure = gap**2 * (1 - level) > level * (spread.sd + spread.rounding) ** 2
    positive = spread.mean > 0

    unsure = np.flatnonzero(~sure)
    for part, deviations, error in posterior.project_roughly(rows.take(unsure)):
        which = unsure[part]
        clear = np.abs(spread.mean[which]) - 2 * spread.rounding[which] - 2 * error
        cut = np.where(positive[which], -clear, clear).astype(np.float32)
        above = posterior.share(deviations > cut[:, None])
        sure[which] = np.where(positive[which], above, 1 - above) >= level

    margin = MARGIN * spread.sd + 2 * spread.rounding
    return Band(
        np.where(sure, np.where(positive, margin, -np.inf), np.inf),
        np.where(positive, np.inf, -margin),
    )


def depths(posterior: WeightedDraws, rows: Predicates, points: Array) -> Array:
    """Return the depth of each point on each predicate (Algorithm 1)."""
    votes = tally(posterior, rows)
    return np.array([votes.depth(rows.at(point)) for point in points])


def ceiling(posterior: WeightedDraws, rows: Predicates) -> Array:
    """Return the majority's share on each predicate."""
    positive = tally(posterior, rows).positive
    return np.maximum(positive, 1 - positive)
