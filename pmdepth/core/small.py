"""Choosing one model among fits that each use only a few of the coefficients.

The fit of least loss is taken as it is, unless a point of some fit loses little more, is deeper
beyond Monte Carlo noise, and is deep enough to promise something. Then the model is the point of
least loss among those whose depth is within that noise of the greatest.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import Band, PredicateKind
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.nearest import LEAST_GAP, SOLVER_TOLERANCE, NearestPointOracle
from pmdepth.core.predicates import LinearPredicates, Predicates, ScoredPredicates, linear, stack
from pmdepth.core.search import highest_level

#: A lower depth promises too little to be worth a worse fit.
PROMISING_DEPTH = 0.25

#: The noise of a depth is this many of its Monte Carlo standard errors.
NOISE_ERRORS = 2.0

#: The depth from which `WorkingRows.shortfall` measures. It only guides the search for terms.
SHORTFALL_LEVEL = 0.4

#: The most predicates that join the working set after a pass over all the rows.
JOINING = 256

Loss: TypeAlias = Callable[[Array], float]
Solver: TypeAlias = Callable[..., Array | None]


class Projected(NamedTuple):
    """A fit of some coefficients, with all others at zero."""

    centre: Array
    #: (coefficients, directions) in which the fit may move. The loss has equal curvature in all,
    #: and a unit step changes an average predicate by about one posterior standard deviation.
    basis: Array
    loss: float


class SmallPoint(NamedTuple):
    """The position of a fit, its point, and the depth that the choice of that point relies on."""

    fit: int
    point: Array
    level: float


def constant_signs(draws: Array) -> Array:
    """Return the sign of each coefficient whose draws never have the other, and otherwise 0."""
    return (draws > 0).any(axis=0) * 1.0 - (draws < 0).any(axis=0)


def with_signs(point: Array, signs: Array, basis: Array) -> Array:
    """Make exactly zero the coefficients that a solver has left at the limit of their sign."""
    rounding = 10 * SOLVER_TOLERANCE * np.linalg.norm(basis, axis=1)
    return np.where((signs != 0) & (point * signs <= rounding), 0.0, point)


@dataclass(eq=False)
class WorkingRows:
    """The working set of the search. A depth on it is an upper bound for all rows."""

    posterior: LinearDraws
    kind: PredicateKind
    predicates: Predicates
    always_positive: Predicates | None
    signs: Array  # The sign that each coefficient must keep, or 0.
    effective_draws: float
    #: The share of the rows that a depth sets aside. A fit then ignores the rows on which its
    #: centre is shallowest, so its depth is a lower bound.
    delta: float = 0.0

    def __post_init__(self) -> None:
        self._use(self.predicates)

    def less_noise(self, depth: Array | float) -> Array:
        """Return the least depth that Monte Carlo noise cannot tell from this one."""
        # A unanimous vote shows no noise, but cannot rule out a minority rarer than one draw.
        variance = np.maximum(depth * (1 - depth), 1 / self.effective_draws) / self.effective_draws
        return depth - NOISE_ERRORS * np.sqrt(variance)

    def nearest(self, fit: Projected) -> Array:
        """Return a fit's centre, moved if need be to keep its cutpoints in order."""
        point = self._solver(fit)(0.0)
        assert point is not None
        return point

    def choose(self, fits: Sequence[Projected], loss: Loss, most: float) -> SmallPoint:
        """Apply the module's rule to fits in rising order of loss, up to a loss of ``most``."""
        nearest = self.nearest(fits[0])
        own = float(self._depths(nearest)[self._counted(fits[0])].min(initial=1))
        best = SmallPoint(0, nearest, own)
        solvers = (self._solver(x, loss, most) for x in fits if x.loss <= most)
        if (greatest := self._greatest(solvers, own)) is None:
            return best
        level = max(float(self.less_noise(greatest)), PROMISING_DEPTH)
        for at, fit in enumerate(fits):
            if (
                fit.loss <= most
                and (point := self._solver(fit, loss, most)(level, True)) is not None
            ):
                # A later fit must do better than rounding error, as its terms may be copies.
                best, most = SmallPoint(at, point, level), loss(point) * (1 - 1e-8)
        return best

    def any_deeper(self, fits: Sequence[Projected], depth: float) -> bool:
        """Tell whether any point of any fit, whatever its loss, is deeper beyond noise."""
        levels = self._levels[self.less_noise(self._levels) > depth + SHARE_TIE]
        return bool(len(levels)) and any(self._solver(x)(levels[0]) is not None for x in fits)

    def shortfall(self, fit: Projected) -> float:
        """Sum the squares of how far, in standard deviations, a fit's centre is from being deep."""
        band, values = self._band(SHORTFALL_LEVEL), self.predicates.at(fit.centre)
        beyond = np.maximum(band.lower - values, values - band.upper).clip(min=0)
        counted = self._counted(fit) & ~self._moments.constant
        return float(np.square(beyond[counted] / self._moments.sd[counted]).sum())

    def oracle(self, fit: Projected) -> NearestPointOracle:
        """Return the solver for the point nearest a fit's centre that keeps the signs."""
        sd = np.linalg.norm(fit.basis, axis=1)
        signed = np.flatnonzero(self.signs * sd)
        matrix = self.signs[signed, None] * (signed[:, None] == np.arange(len(sd)))
        # The offset cancels the gap that the solver leaves, so that a coefficient may be zero.
        limits = [LinearPredicates(matrix, LEAST_GAP * sd[signed]), self.always_positive]
        return NearestPointOracle(
            fit.basis, fit.centre, stack([x for x in limits if x is not None])
        )

    def add_missed(self, blocks: Blocks, point: Array, level: float) -> bool:
        """Add the predicates on which a point is furthest below a level; tell if there were any."""
        parts = blocks.map(partial(_missed, self.posterior, self.kind, point, level))
        missed, depths = ScoredPredicates.joined(parts)
        if len(depths):
            joining = missed.take(np.argsort(depths)[:JOINING])
            self._use(stack([self.predicates.take(slice(None)), joining]))
        return bool(len(depths))

    def _greatest(self, solvers: Iterable[Solver], own: float) -> float | None:
        """Return the greatest depth reached, if it is promising and beyond the noise of ``own``."""
        levels = self._levels[self._levels >= PROMISING_DEPTH - SHARE_TIE]
        levels, greatest = levels[self.less_noise(levels) > own], None
        for reach in solvers:
            if not len(levels):
                break
            if reach(levels[0]) is not None:
                greatest = highest_level(levels, reach)[0]
                levels = levels[levels > greatest + SHARE_TIE]
        return greatest

    def _solver(self, fit: Projected, loss: Loss | None = None, most: float = np.inf) -> Solver:
        """Return a function that finds the point nearest a fit's centre that reaches a level.

        It returns None if there is none, or if that point's ``loss`` exceeds ``most``.
        """
        counted = self._counted(fit)
        # On a row that the terms cannot move, every point has the centre's depth.
        movable = counted & (linear(self.predicates).matrix @ fit.basis).any(axis=1)
        fixed, varying = counted & ~movable, counted & ~self._moments.constant
        ceiling = self._depths(fit.centre)[fixed].min() if fixed.any() else 1.0
        find = self.oracle(fit)(self.predicates)

        def reach(level: float, inside: bool = False) -> Array | None:
            if level > ceiling + SHARE_TIE:
                return None
            # The nearest point is on the edge of the band. ``inside`` prefers one in its interior.
            inside = inside and bool(self._counts.inset.any())
            band = self._band(level).narrowed(self._counts.inset) if inside else self._band(level)
            band = Band(*np.where(movable, band, [[-np.inf], [np.inf]]))
            if (band.lower <= band.upper).all() and (point := find(band)) is not None:
                point = with_signs(point, self.signs, fit.basis)
                if self._depths(point)[varying].min(initial=1) >= level - SHARE_TIE:
                    return None if loss and loss(point) > most else point
            return reach(level) if inside else None

        return reach

    def _counted(self, fit: Projected) -> Array:
        """Mark the predicates that a fit does not set aside."""
        if not self.delta:
            return np.ones(len(self.predicates), bool)
        depths = self.predicates.row_min(self._depths(fit.centre))
        ranks = np.argsort(np.argsort(depths, kind="stable"))
        return np.repeat(ranks >= int(self.delta * len(depths) + 1e-6), self.predicates.per_row)

    def _depths(self, point: Array) -> Array:
        return self._counts.depth(self.predicates.at(point))

    def _use(self, predicates: Predicates) -> None:
        self.predicates, self._counts = predicates, self.kind.tally(self.posterior, predicates)
        no_values = np.empty((0, len(predicates)))
        ceilings = np.sort(self.kind.count(self.posterior, predicates, no_values).ceiling)
        ceiling = ceilings[min(int(self.delta * len(ceilings) + 1e-6), len(ceilings) - 1)]
        levels = self._counts.levels().round(14)
        self._levels = np.unique(levels[levels <= ceiling + SHARE_TIE])
        self._moments = self.posterior.spread(predicates)
        self._band = lru_cache(256)(self._counts.band)


def _missed(
    posterior: LinearDraws, kind: PredicateKind, point: Array, level: float, block: Predicates
) -> ScoredPredicates:
    """Return the predicates of a block on which the point is furthest below a level."""
    unsure = kind.lower_bounds(posterior, block, block.at(point)[None])[0] < level
    predicates = block.take(np.flatnonzero(unsure & ~posterior.spread(block).constant))
    values = predicates.at(point)[None]
    depths = kind.depths(posterior, predicates, values)[0] if len(predicates) else np.empty(0)
    worst = np.argsort(depths)[: min(JOINING, np.sum(depths < level - SHARE_TIE))]
    return ScoredPredicates(predicates, depths).take(worst)
