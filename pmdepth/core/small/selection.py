"""Choosing the terms: by enumeration where the choices are few, and otherwise by a beam search.

The best choice of each size is found in turn, and never depends on how large the last size is. So
a model that may have more terms is never shallower.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, PredicateKind
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.predicates import Predicates, ScoredPredicates, stack
from pmdepth.core.search import highest_level
from pmdepth.core.small.projection import Projected, Projection

#: The most predicates that join the working set after a pass over all the rows.
JOINING = 256

#: Every choice of one size is tried if there are no more than this: all sizes, for up to 12 terms.
MOST_ENUMERATED = 1_000

#: The next size builds on so many of the deepest choices, and so many of least loss.
BEAM = 3

#: So many terms, those of greatest estimated gain, are tried as additions to one choice.
ADDITIONS = 6

#: The most exchanges of one term for another that are tried at each size; fewer from a size of 8.
TRIALS = 240

#: The positions of the chosen terms.
TermChoice = frozenset[int]


class WorkingRows:
    """Some of the rows with their counts. A depth on them bounds the depth on all from above."""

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
        # Most choices of terms that reach one level reach few more, so look nearby first.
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
        """Add the predicates of all the rows on which a point is furthest below a level, if any."""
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
