"""The interface that the search and the counting of depth need from a kind of predicate."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE, Moments, WeightedDraws
from pmdepth.core.predicates import Predicates


class Band(NamedTuple):
    """For each predicate, a closed interval of values. It is empty where ``lower > upper``."""

    lower: Array
    upper: Array

    def holds(self, values: Array) -> Array:
        return (self.lower <= values) & (values <= self.upper)

    def widened(self, by: Array | float) -> Band:
        return Band(self.lower - by, self.upper + by)

    def narrowed(self, by: Array) -> Band:
        """Move both ends inwards, though by no more than a quarter of the width."""
        return self.widened(-np.minimum(by, (self.upper - self.lower) / 4))


class DrawCounts(Protocol):
    """A summary of the draws on a few predicates, which gives their bands and depths quickly."""

    @property
    def slack(self) -> Array:
        """How far outside its band a value may lie and still count as reaching the level."""

    @property
    def inset(self) -> Array:
        """How far inside its band a value must lie to have its depth without any tolerance."""

    def levels(self, least: float = 0, most: float = 1) -> Array:
        """Return every depth that a value can have. Those outside the range may be left out."""

    def band(self, level: float) -> Band:
        """Return the values whose depth is at least ``level``."""

    def middle(self, level: float) -> DrawCounts:
        """Return a smaller copy, which gives only the bands from ``level`` to 1 - ``level``."""

    def depth(self, values: Array) -> Array:
        """Return the depth on each predicate, given values whose last axis runs over them."""


class DepthCounts(NamedTuple):
    """The depths of some hypotheses on each predicate, or on each row."""

    depths: Array  # (hypotheses, rows)
    ceiling: Array  # (rows,): the greatest depth that any value has there
    votes: Array | None  # (rows, predicates of each): the share that is positive; None for values

    @property
    def differs(self) -> Array:
        """Where each point decides against a majority. A tied vote has no majority."""
        return self.depths < 0.5 - SHARE_TIE


class PredicateKind(Protocol):
    """What it means for a draw to agree. The modules `decisions` and `values` are the two kinds."""

    def tally(self, posterior: WeightedDraws, predicates: Predicates) -> DrawCounts:
        """Count the draws exactly, and keep the counts for questions about any level."""

    def depths(self, posterior: WeightedDraws, predicates: Predicates, values: Array) -> Array:
        """Return the depth of (hypotheses, predicates) values (Algorithm 1)."""

    def count(self, posterior: WeightedDraws, predicates: Predicates, values: Array) -> DepthCounts:
        """Return the same depths, with the ceiling and the votes on each predicate."""

    def lower_bounds(
        self, posterior: WeightedDraws, predicates: Predicates, values: Array
    ) -> Array:
        """Return lower bounds on those depths, at less cost than counting them."""

    def ceiling_bounds(self, posterior: WeightedDraws, predicates: Predicates) -> Array:
        """Return a lower bound on the ceiling of each predicate, without counting."""

    def screen(
        self, posterior: WeightedDraws, predicates: Predicates, level: float, near: Array
    ) -> Band:
        """Return an interval inside each predicate's band at ``level``, without an exact count.

        It may be empty. If possible it contains that predicate's value in ``near``.
        """

    def agreeing(self, values: Array, weights: Array, moments: Moments, own: Array | None) -> Array:
        """Mark the draws that agree with a hypothesis, as (predicates, sides, draws).

        ``values`` holds the (predicates, draws) values of the draws, and ``own`` those of the
        hypothesis, or None for the vote. The depth is the least share of any side: a decision has
        one side, and a value two.
        """
