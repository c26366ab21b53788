"""The deepest point whose coefficients are zero outside some terms, on a working set of rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, PredicateKind
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.search import highest_level
from pmdepth.core.small.projection import Projected

#: The predicates that join the working set after a pass over all the rows.
JOINING = 256


class WorkingRows:
    """Some of the rows with their counts. A depth on them bounds the depth on all from above.

    Parameters
    ----------
    posterior, kind
    predicates
        Those with which the set begins.
    always_positive
        As for `NearestPointOracle`.
    """

    def __init__(
        self,
        posterior: WeightedDraws,
        kind: PredicateKind,
        predicates: Predicates,
        always_positive: Predicates | None,
    ) -> None:
        self._posterior, self._kind, self.always_positive = posterior, kind, always_positive
        self._use(predicates)

    def depths(self, point: Array) -> Array:
        """Return a point's depth on each predicate."""
        return self._counts.depth(self.predicates.at(point))

    def deepest(
        self, fit: Projected, at_least: float = 0.0, ignored: Array | None = None
    ) -> tuple[float, Array] | None:
        """Return the highest level that the fit's terms reach, and the point nearest its centre.

        The result is None if that level is below ``at_least``. The predicates that are marked in
        ``ignored`` do not count.
        """
        reach = self._reacher(fit, ignored)
        levels = self._levels[np.searchsorted(self._levels, at_least - SHARE_TIE) :]
        if not len(levels) or (first := reach(levels[0], False)) is None:
            return None
        # Most choices of terms that reach one level reach few more, so look nearby first.
        low, stride = 0, 1
        while low + stride < len(levels) and reach(levels[low + stride], False) is not None:
            low, stride = low + stride, 4 * stride
        level, point = (
            highest_level(levels[low : low + stride], lambda at: reach(at, False))
            if low
            else (levels[0], first)
        )
        within = reach(level, True) if self._counts.inset.any() else None
        return float(level), point if within is None else within

    def above(self, level: float) -> float:
        """Return the next level after one, or infinity if there is none."""
        at = np.searchsorted(self._levels, level + SHARE_TIE)
        return float(self._levels[at]) if at < len(self._levels) else np.inf

    def add_missed(self, blocks: Blocks, point: Array, level: float) -> bool:
        """Add the predicates of all the rows on which a point is furthest below a level, if any."""
        found = blocks.map(partial(_missed, self._posterior, self._kind, point, level))
        depths = np.concatenate([depths for _, depths in found])
        if len(depths):
            missed = stack([each for each, _ in found]).take(np.argsort(depths)[:JOINING])
            self._use(stack([self.predicates.take(slice(None)), missed]))
        return bool(len(depths))

    def _use(self, predicates: Predicates) -> None:
        self.predicates, self._counts = predicates, self._kind.tally(self._posterior, predicates)
        no_points = np.empty((0, len(self._posterior.origin)))
        ceiling = self._kind.count(self._posterior, predicates, no_points).ceiling
        levels = np.append(self._counts.levels(), 0).round(14)
        self._levels = np.unique(levels[levels <= ceiling.max() + SHARE_TIE])
        self._constant = self._posterior.spread(predicates).constant
        self._bands: dict[float, Band] = {}

    def _band(self, level: float) -> Band:
        if level not in self._bands:
            if len(self._bands) > 256:
                self._bands.clear()
            self._bands[level] = self._counts.band(level)
        return self._bands[level]

    def _reacher(
        self, fit: Projected, ignored: Array | None
    ) -> Callable[[float, bool], Array | None]:
        """Return a function that finds the nearest point at a level, or a little inside it."""
        counted = np.ones(len(self.predicates), bool) if ignored is None else ~ignored
        # On a row that the terms cannot move, the depth is what it is, even exactly on the cut.
        movable = counted & (self.predicates.matrix @ fit.basis).any(axis=1)
        fixed = counted & ~movable
        most = self.depths(fit.centre)[fixed].min() if fixed.any() else 1.0
        find = NearestPointOracle(fit.basis, fit.centre, self.always_positive)(self.predicates)
        unbanded = counted & self._constant

        def reach(level: float, inside: bool) -> Array | None:
            if level > most + SHARE_TIE:
                return None
            band = self._band(level).narrowed(self._counts.inset) if inside else self._band(level)
            lower, upper = (
                np.where(movable, band.lower, -np.inf),
                np.where(movable, band.upper, np.inf),
            )
            point = None if (lower > upper).any() else find(Band(lower, upper))
            if (
                point is None
                or self.depths(point)[counted & ~unbanded].min(initial=1) < level - SHARE_TIE
            ):
                return None
            return point

        return reach


def _missed(
    posterior: WeightedDraws,
    kind: PredicateKind,
    point: Array,
    level: float,
    predicates: Predicates,
) -> tuple[Predicates, Array]:
    unsure = kind.lower_bounds(posterior, predicates, point[None])[0] < level
    predicates = predicates.take(np.flatnonzero(unsure & ~posterior.spread(predicates).constant))
    depths = kind.depths(posterior, predicates, point[None])[0] if len(predicates) else np.empty(0)
    worst = np.argsort(depths)[: min(JOINING, np.sum(depths < level - SHARE_TIE))]
    return predicates.take(worst), depths[worst]
