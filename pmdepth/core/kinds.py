"""What the search needs to know about a kind of predicate."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.scoring.arrays import Array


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
    """All that the draws say about a few predicates."""

    @property
    def slack(self) -> Array:
        """How far a value may stray from its band and keep the band's depth."""

    @property
    def inset(self) -> Array:
        """How far inside its band a value must lie to have its depth without any tolerance."""

    def levels(self) -> Array:
        """Return every depth that a value can have on one of the predicates."""

    def band(self, level: float) -> Band:
        """Return the values whose depth is at least ``level``."""

    def depth(self, values: Array) -> Array:
        """Return the depth of one value a predicate."""


class PredicateKind(Protocol):
    """A kind of predicate. The modules `decisions` and `values` are the two."""

    def tally(self, posterior: WeightedDraws, rows: Predicates) -> DrawCounts:
        """Count exactly, and keep the counts."""

    def screen(self, posterior: WeightedDraws, rows: Predicates, level: float, near: Array) -> Band:
        """Return, cheaply, values that are sure to reach ``level``. Others may reach it too.

        ``near`` holds the value of most interest on each predicate.
        """

    def depths(self, posterior: WeightedDraws, rows: Predicates, points: Array) -> Array:
        """Return the depth of each point on each predicate (Algorithm 1), as (points, rows)."""

    def ceiling(self, posterior: WeightedDraws, rows: Predicates) -> Array:
        """Return the greatest depth that any value has on each predicate."""
