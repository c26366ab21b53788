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
        """Which values lie in their interval."""
        return (self.lower <= values) & (values <= self.upper)

    def widened(self, by: Array) -> Band:
        """Move both ends outwards."""
        return Band(self.lower - by, self.upper + by)

    def narrowed(self, by: Array) -> Band:
        """Move both ends inwards, though by no more than a quarter of the width."""
        return self.widened(-np.minimum(by, (self.upper - self.lower) / 4))

    @classmethod
    def empty(cls, size: int) -> Band:
        """Return intervals that hold nothing."""
        return cls(np.full(size, np.inf), np.full(size, -np.inf))


class DrawCounts(Protocol):
    """The draws' values on a few predicates, counted so that any level can be looked up."""

    @property
    def slack(self) -> Array:
        """How far a value may stray from its band and keep the band's depth."""

    @property
    def inset(self) -> Array:
        """How far inside its band a value must lie to have its depth without any tolerance."""

    def levels(self, least: float = 0, most: float = 1) -> Array:
        """Return every depth that a value can have. Those outside the range may be left out."""

    def band(self, level: float) -> Band:
        """Return the values whose depth is at least ``level``."""

    def middle(self, level: float) -> DrawCounts:
        """Return smaller counts, which serve only `band`, from ``level`` to 1 - ``level``."""

    def depth(self, values: Array) -> Array:
        """Return the depth of one value a predicate."""


class DepthCounts(NamedTuple):
    """The depths of some points on each predicate, or on each row.

    Attributes
    ----------
    depths : (points, rows)
    ceiling : (rows,)
        The depth of the vote: no hypothesis of any class has more.
    votes : (rows, predicates of each), or None for values
        The share that votes positive.
    """

    depths: Array
    ceiling: Array
    votes: Array | None

    @property
    def differs(self) -> Array:
        """Where each point decides against a majority. A tied vote contradicts nobody."""
        return self.depths < 0.5 - SHARE_TIE


class PredicateKind(Protocol):
    """What it means for a draw to agree. The modules `decisions` and `values` are the two kinds."""

    def tally(self, posterior: WeightedDraws, predicates: Predicates) -> DrawCounts:
        """Count the draws exactly, and keep the counts for questions about any level."""

    def depths(self, posterior: WeightedDraws, predicates: Predicates, points: Array) -> Array:
        """Return the (points, predicates) depth of each point (Algorithm 1)."""

    def count(self, posterior: WeightedDraws, predicates: Predicates, points: Array) -> DepthCounts:
        """Return the same depths, with the greatest depth that is possible on each predicate."""

    def lower_bounds(
        self, posterior: WeightedDraws, predicates: Predicates, points: Array
    ) -> Array:
        """Bound those depths from below, at less cost. A bound of 0 says nothing."""

    def ceiling_bounds(self, posterior: WeightedDraws, predicates: Predicates) -> Array:
        """Bound from below the greatest depth that is possible on each predicate."""

    def screen(
        self, posterior: WeightedDraws, predicates: Predicates, level: float, near: Array
    ) -> Band:
        """Return, cheaply, values that are sure to reach ``level``. Others may reach it too.

        ``near`` holds the value of most interest on each predicate.
        """

    def agreeing(self, values: Array, weights: Array, moments: Moments, own: Array | None) -> Array:
        """Mark the draws that make up each share, as (predicates, shares of each, draws).

        ``values`` holds the (predicates, draws) values of the draws, and ``own`` those of the
        hypothesis; None stands for the vote. Its depth on a predicate is the least of the shares.
        """
