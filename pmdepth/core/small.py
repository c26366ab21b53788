"""The deepest hypothesis that uses only a few terms, each a set of coefficients.

For a choice of terms, the model is the deepest point nearest the projection of the full median on
them, and the projection's loss decides between choices that are equally deep. Choices are
enumerated where they are few, and otherwise found by a beam search. Sizes are solved in rising
order, each regardless of how many follow, so allowing more terms never lowers the depth.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr, expit

from pmdepth.core.arrays import Array, dense
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, PredicateKind
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.predicates import Predicates, ScoredPredicates, stack
from pmdepth.core.search import highest_level

#: A ridge penalty towards the posterior mean, relative to the mean eigenvalue of the normal
#: equations. It only fixes the directions that no row identifies.
PROJECTION_RIDGE = 1e-7

#: A direction counts as fixed if its singular value is below this fraction of the largest.
FLAT = 1e-10

_NEWTON_STEPS = 40

#: The most predicates that join the working set after a pass over all the rows.
JOINING = 256

#: Every choice of one size is tried if there are no more than this: all sizes, for up to 12 terms.
MOST_ENUMERATED = 1_000

#: The beam width: the next size extends this many deepest choices, and this many of least loss.
BEAM = 3

#: So many terms, those of greatest estimated gain, are tried as additions to one choice.
ADDITIONS = 6

#: The most exchanges of one term for another that are tried at each size; fewer from a size of 8.
TRIALS = 240

#: The positions of the chosen terms.
TermChoice = frozenset[int]


class Projected(NamedTuple):
    """A fit of some coefficients, with all others at zero."""

    centre: Array
    #: (coefficients, directions) in which the fit may move. The loss has equal curvature in all,
    #: and a unit step changes an average predicate by about one posterior standard deviation.
    basis: Array
    loss: float


@dataclass(frozen=True, eq=False)
class Projection:
    """The loss of any hypothesis against the full median, on some predicates.

    For decisions it is the mean Kullback-Leibler divergence between the two models' probabilities,
    ``expit(value / scale)``. For values it is half the mean squared difference, in each predicate's
    posterior standard deviations. ``matrix`` and ``offset`` are already divided by scale or sd.
    """

    posterior: WeightedDraws
    matrix: Array
    offset: Array
    target: Array
    logistic: bool

    @classmethod
    def of(
        cls, posterior: WeightedDraws, predicates: Predicates, point: Array, scale: float | None
    ) -> Self:
        """Take the full median's ``point`` as the target. A ``scale`` of None stands for values."""
        moments = posterior.spread(predicates)
        typical = np.median(moments.sd[~moments.constant]) if not moments.constant.all() else 1.0
        sd = np.where(moments.constant, typical, moments.sd)
        divisor = sd if scale is None else np.full(len(predicates), scale)
        matrix, offset = dense(predicates.matrix) / divisor[:, None], predicates.offset / divisor
        values = matrix @ point + offset
        target = values if scale is None else expit(values)
        return cls(posterior, np.asfortranarray(matrix), offset, target, scale is not None)

    def fit(self, used: Array, start: Array | None = None) -> Projected:
        """Fit the coefficients at the positions ``used``, within the span of their own draws."""
        origin, basis = self.posterior.origin[used], self._span(used)
        design = self.matrix[:, used] @ basis
        base = self.matrix[:, used] @ origin + self.offset
        size = np.einsum("ij,ij->", design, design) / max(basis.shape[1], 1)
        ridge = PROJECTION_RIDGE * (size or 1.0) * np.eye(basis.shape[1])
        # Newton's method starts near an earlier fit's values, or near zero, to avoid huge steps.
        aim = np.zeros(len(base)) if start is None else self.matrix @ start + self.offset
        aim = aim if self.logistic else self.target
        curvature = design.T @ design + ridge
        step = np.linalg.solve(curvature, design.T @ (aim - base))
        if self.logistic:
            step, curvature = self._newton(design, base, ridge, step)
        centre = np.zeros(self.matrix.shape[1])
        directions = np.zeros((len(centre), len(step)))
        root = np.linalg.inv(np.linalg.cholesky(curvature)).T
        centre[used] = origin + basis @ step
        directions[used] = basis @ root * np.sqrt(len(step) / (np.square(root).sum() or 1.0))
        return Projected(centre, directions, self._loss(base + design @ step))

    def gains(self, used: Array, point: Array, terms: list[Array]) -> Array:
        """Estimate by how much adding each term would lower the loss: a score test's statistic."""
        residuals, weights = self._derivatives(self.matrix @ point + self.offset)
        weighted = self.matrix * np.sqrt(weights + 1e-12)[:, None]
        own = np.linalg.qr(weighted[:, used])[0]
        left = weighted - own @ (own.T @ weighted)
        lengths = np.einsum("ij,ij->j", left, left)
        lengths += 1e-12 * np.einsum("ij,ij->j", weighted, weighted)
        scores = (residuals @ self.matrix) ** 2 / np.where(lengths > 0, lengths, np.inf)
        return np.array([scores[term].sum() for term in terms])

    def _span(self, used: Array) -> Array:
        """Return a basis in which the draws of some coefficients have unit covariance."""
        rows = self.posterior.basis[used]
        sd = np.linalg.norm(rows, axis=1, keepdims=True)
        axes, lengths, _ = np.linalg.svd(rows / np.where(sd > 0, sd, 1), full_matrices=False)
        real = lengths > FLAT * lengths.max(initial=0)
        return sd * axes[:, real] * lengths[real]

    def _newton(self, design: Array, base: Array, ridge: Array, step: Array) -> tuple[Array, Array]:
        """Minimise the logistic loss from ``step``. Return the minimiser and its Hessian."""

        def total(step: Array) -> float:
            return self._loss(base + design @ step) * len(base) + step @ ridge @ step / 2

        before = total(step)
        for _ in range(_NEWTON_STEPS):
            residuals, weights = self._derivatives(base + design @ step)
            curvature = (design.T * weights) @ design + ridge
            gradient = residuals @ design + ridge @ step
            move, length = np.linalg.solve(curvature, gradient), 1.0
            if move @ gradient < 1e-9:
                return step - move, curvature
            while (after := total(step - length * move)) > before and length > 1e-8:
                length /= 2
            step, before = step - length * move, after
        return step, curvature

    def _derivatives(self, values: Array) -> tuple[Array, Array]:
        if not self.logistic:
            return values - self.target, np.ones(len(values))
        probabilities = expit(values)
        return probabilities - self.target, probabilities * (1 - probabilities)

    def _loss(self, values: Array) -> float:
        if not self.logistic:
            return float(np.mean((values - self.target) ** 2)) / 2
        softplus = np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
        return float(softplus.sum() - values @ self.target) / len(values) - self._entropy

    @cached_property
    def _entropy(self) -> float:
        return float(np.mean(entr(self.target) + entr(1 - self.target)))


class WorkingRows:
    """The working set of the search for terms. A depth on it is an upper bound for all rows."""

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
        return self._counts.depth(self.predicates.at(point))

    def deepest(
        self, fit: Projected, at_least: float = 0.0, ignored: Array | None = None
    ) -> tuple[float, Array] | None:
        """Return the highest level that the fit's terms reach, and the point nearest its centre.

        The result is None if that level is below ``at_least``. The predicates that are marked in
        ``ignored`` do not count.
        """
        counted = np.ones(len(self.predicates), bool) if ignored is None else ~ignored
        # On a row that the terms cannot move, every point has the centre's depth.
        movable = counted & (self.predicates.matrix @ fit.basis).any(axis=1)
        fixed, varying = counted & ~movable, counted & ~self._constant
        most = self.depths(fit.centre)[fixed].min() if fixed.any() else 1.0
        find = NearestPointOracle(fit.basis, fit.centre, self.always_positive)(self.predicates)

        def reach(level: float, inside: bool = False) -> Array | None:
            if level > most + SHARE_TIE:
                return None
            band = self._band(level).narrowed(self._counts.inset) if inside else self._band(level)
            band = Band(*np.where(movable, band, [[-np.inf], [np.inf]]))
            point = None if (band.lower > band.upper).any() else find(band)
            if point is None or self.depths(point)[varying].min(initial=1) < level - SHARE_TIE:
                return None
            return point

        levels = self._levels[np.searchsorted(self._levels, at_least - SHARE_TIE) :]
        if not len(levels) or (point := reach(level := levels[0])) is None:
            return None
        # Most choices reach few levels beyond the first, so go up in growing strides, then bisect.
        low, stride = 0, 1
        while low + stride < len(levels) and reach(levels[low + stride]) is not None:
            low, stride = low + stride, 4 * stride
        if low:
            level, point = highest_level(levels[low : low + stride], reach)
        within = reach(level, inside=True) if self._counts.inset.any() else None
        return float(level), point if within is None else within

    def above(self, level: float) -> float:
        """Return the next level after one, or infinity if there is none."""
        at = np.searchsorted(self._levels, level + SHARE_TIE)
        return float(self._levels[at]) if at < len(self._levels) else np.inf

    def add_missed(self, blocks: Blocks, point: Array, level: float) -> bool:
        """Add the predicates on which a point is furthest below a level; tell if there were any."""
        parts = blocks.map(partial(_missed, self._posterior, self._kind, point, level))
        missed, depths = ScoredPredicates.joined(parts)
        if len(depths):
            joining = missed.take(np.argsort(depths)[:JOINING])
            self._use(stack([self.predicates.take(slice(None)), joining]))
        return bool(len(depths))

    def _use(self, predicates: Predicates) -> None:
        self.predicates, self._counts = predicates, self._kind.tally(self._posterior, predicates)
        no_points = np.empty((0, len(self._posterior.origin)))
        ceiling = self._kind.count(self._posterior, predicates, no_points).ceiling
        levels = np.append(self._counts.levels(), 0).round(14)
        self._levels = np.unique(levels[levels <= ceiling.max() + SHARE_TIE])
        self._constant = self._posterior.spread(predicates).constant
        self._band = lru_cache(256)(self._counts.band)


def _missed(
    posterior: WeightedDraws, kind: PredicateKind, point: Array, level: float, block: Predicates
) -> ScoredPredicates:
    """Return the predicates of a block on which the point is furthest below a level."""
    unsure = kind.lower_bounds(posterior, block, point[None])[0] < level
    predicates = block.take(np.flatnonzero(unsure & ~posterior.spread(block).constant))
    depths = kind.depths(posterior, predicates, point[None])[0] if len(predicates) else np.empty(0)
    worst = np.argsort(depths)[: min(JOINING, np.sum(depths < level - SHARE_TIE))]
    return ScoredPredicates(predicates, depths).take(worst)


class SmallPoint(NamedTuple):
    """Chosen terms, their deepest point on the working rows, its depth there, and their fit."""

    terms: TermChoice
    point: Array
    depth: float
    fit: Projected


@dataclass(eq=False)
class TermSearch:
    """The search for the best terms of each size."""

    rows: WorkingRows
    projection: Projection
    terms: list[Array]  # The positions of the coefficients of each term that may be left out.
    always_used: Array  # The positions of the other coefficients.
    #: The share of the rows that a depth sets aside. A choice then ignores the rows on which its
    #: centre is shallowest, so its depth is a lower bound.
    delta: float

    def __post_init__(self) -> None:
        self._fits: dict[TermChoice, Projected] = {}
        self._beam: list[TermChoice] = [TermChoice()]
        #: For a choice that has yet to be fitted, a nearby fit to start from.
        self._starts: dict[TermChoice, Array] = {}

    def enumerates(self, size: int) -> bool:
        """Tell whether every choice of so many terms is tried."""
        return math.comb(len(self.terms), size) <= MOST_ENUMERATED

    def best_of_size(self, size: int) -> SmallPoint:
        """Return the deepest choice found, and of equally deep ones that of least loss.

        Sizes must be asked for in rising order. A size may be asked for again once rows are added.
        """
        if self.enumerates(size):
            choices = list(map(TermChoice, combinations(range(len(self.terms)), size)))
            return self._keep_beam(choices, self._ranked(choices, []))
        # The beam already has this size if the size is asked for again.
        seeds = [x for x in self._beam if len(x) == size]
        tried = dict.fromkeys(seeds or [x for each in self._beam for x in self._additions(each)])
        best, expanded = self._ranked(tried, []), set[TermChoice]()
        budget = len(tried) + TRIALS // (1 + size // 8) ** 2
        while len(tried) < budget:
            deepest, closest = [x.terms for x in best], self._by_loss(tried)
            leaders = deepest[:1] + closest[:1] + deepest + closest
            leader = next((x for x in leaders if x not in expanded), None)
            if leader is None:
                break
            expanded.add(leader)
            new = [x for x in dict.fromkeys(self._exchanges(leader)) if x not in tried]
            tried |= dict.fromkeys(new := new[: budget - len(tried)])
            best = self._ranked(new, best)
        return self._keep_beam(tried, best)

    def solve(self, choice: TermChoice, at_least: float = 0.0) -> SmallPoint | None:
        """Return the deepest point of a choice, or None if it is shallower than ``at_least``."""
        fit, ignored = self._fit(choice), None
        if self.delta:
            predicates = self.rows.predicates
            depths = predicates.by_row(self.rows.depths(fit.centre)).min(axis=1)
            ranks = np.argsort(np.argsort(depths, kind="stable"))
            ignored = np.repeat(ranks < int(self.delta * len(depths) + 1e-6), predicates.per_row)
        found = self.rows.deepest(fit, at_least, ignored)
        return None if found is None else SmallPoint(choice, found[1], found[0], fit)

    def _ranked(self, choices: Iterable[TermChoice], best: list[SmallPoint]) -> list[SmallPoint]:
        """Add choices to the `BEAM` best so far. Each is solved only if it could be among them."""
        for choice in self._by_loss(choices):
            needed = 0.0
            if len(best) == BEAM:
                wins_ties = self._fit(choice).loss < best[-1].fit.loss
                needed = best[-1].depth if wins_ties else self.rows.above(best[-1].depth)
            if (found := self.solve(choice, needed)) is not None:
                best = [*best, found]
                best = sorted(best, key=lambda x: (-round(x.depth / SHARE_TIE), x.fit.loss))[:BEAM]
        return best

    def _keep_beam(self, tried: Iterable[TermChoice], best: list[SmallPoint]) -> SmallPoint:
        """Keep the choices that the next size builds on, and return the best."""
        self._beam = list(dict.fromkeys([x.terms for x in best] + self._by_loss(tried)[:BEAM]))
        size = len(best[0].terms)
        self._fits = {x: fit for x, fit in self._fits.items() if len(x) >= size}
        return best[0]

    def _by_loss(self, choices: Iterable[TermChoice]) -> list[TermChoice]:
        # Rounded, so that rounding error does not decide between terms that are copies.
        return sorted(choices, key=lambda choice: float(f"{self._fit(choice).loss:.8g}"))

    def _additions(self, choice: TermChoice) -> list[TermChoice]:
        """Return choices with one more term, in falling order of the estimated gain."""
        centre = self._fit(choice).centre
        gains = self.projection.gains(self._used(choice), centre, self.terms)
        order = np.argsort(-gains.astype(np.float32), kind="stable").tolist()
        more = [choice | {at} for at in order if at not in choice][:ADDITIONS]
        for each in more:
            self._starts.setdefault(each, centre)
        return more

    def _exchanges(self, choice: TermChoice) -> Iterator[TermChoice]:
        """Yield the choices that differ in one term, the most promising first."""
        start = self._fit(choice).centre
        fewer = [choice - {at} for at in sorted(choice)]
        fewer.sort(key=lambda x: self._fit(x, start).loss)
        options = [self._additions(each) for each in fewer[:ADDITIONS]]
        for rank in range(ADDITIONS):
            yield from (each[rank] for each in options if rank < len(each))

    def _fit(self, choice: TermChoice, start: Array | None = None) -> Projected:
        if choice not in self._fits:
            start = self._starts.pop(choice, start)
            self._fits[choice] = self.projection.fit(self._used(choice), start)
        return self._fits[choice]

    def _used(self, choice: TermChoice) -> Array:
        return np.sort(np.concatenate([self.always_used, *(self.terms[at] for at in choice)]))
