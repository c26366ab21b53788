"""Choosing the terms: by enumeration where the choices are few, and otherwise by a beam search.

The best choice of each size is found in turn, and never depends on how large the last size is. So
a model that may have more terms is never shallower.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, PredicateKind
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.search import highest_level
from pmdepth.core.small.projection import Projected, Projection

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


#: Every choice of one size is tried if there are no more than this: all sizes, for up to 12 terms.
MOST_ENUMERATED = 1_000

#: The choices of each size that the next size builds on, by depth and again by loss.
BEAM = 3

#: The terms, those of greatest estimated gain, that are tried as additions to one choice.
ADDITIONS = 6

#: The choices that are tried at a size of one. The budget falls as the cost of a choice rises.
TRIALS = 240

TermChoice = frozenset[int]


class SmallPoint(NamedTuple):
    """Chosen terms, their deepest point on the working rows, its depth there, and their fit."""

    terms: TermChoice
    point: Array
    depth: float
    fit: Projected


class TermSearch:
    """The search for the best terms of each size.

    Parameters
    ----------
    rows, projection
    terms
        The positions of the coefficients of each term that may be left out.
    always_used
        The positions of the others.
    trimmed_share
        The share of the rows that a depth sets aside. A choice then ignores the rows on which its
        centre is shallowest, so its depth is a lower bound.
    """

    def __init__(
        self,
        rows: WorkingRows,
        projection: Projection,
        terms: list[Array],
        always_used: Array,
        trimmed_share: float,
    ) -> None:
        self.rows, self._projection = rows, projection
        self._terms, self._always_used, self._trimmed_share = terms, always_used, trimmed_share
        self._fits: dict[TermChoice, Projected] = {}
        self._beam: list[TermChoice] = [TermChoice()]
        #: For a choice that has yet to be fitted, a nearby fit to start from.
        self._starts: dict[TermChoice, Array] = {}

    def enumerates(self, size: int) -> bool:
        """Whether every choice of so many terms is tried."""
        return math.comb(len(self._terms), size) <= MOST_ENUMERATED

    def best_of_size(self, size: int) -> SmallPoint:
        """Return the deepest choice found, and of equally deep ones that of least loss.

        Sizes must be asked for in rising order. A size may be asked for again once rows are added.
        """
        if self.enumerates(size):
            choices = list(map(TermChoice, combinations(range(len(self._terms)), size)))
            return self._conclude(choices, self._ranked(choices, []))
        seeds = [x for x in self._beam if len(x) == size] or [
            more for choice in self._beam for more in self._additions(choice, ADDITIONS)
        ]
        tried = dict.fromkeys(seeds)
        best, expanded = self._ranked(tried, []), set[TermChoice]()
        budget = len(tried) + TRIALS // (1 + size // 8) ** 2
        while len(tried) < budget:
            leaders = (
                [x.terms for x in best[:1]] + self._by_loss(tried)[:1] + [x.terms for x in best[1:]]
            )
            leader = next((x for x in leaders + self._by_loss(tried) if x not in expanded), None)
            if leader is None:
                break
            expanded.add(leader)
            new = [x for x in dict.fromkeys(self._exchanges(leader)) if x not in tried]
            tried |= dict.fromkeys(new := new[: budget - len(tried)])
            best = self._ranked(new, best)
        return self._conclude(tried, best)

    def solve(self, choice: TermChoice, at_least: float = 0.0) -> SmallPoint | None:
        """Return the deepest point of a choice, or None if it is shallower than ``at_least``."""
        fit, ignored = self._fit(choice), None
        if self._trimmed_share:
            predicates = self.rows.predicates
            depths = predicates.by_row(self.rows.depths(fit.centre)).min(axis=1)
            ranks = np.argsort(np.argsort(depths, kind="stable"))
            ignored = np.repeat(
                ranks < int(self._trimmed_share * len(depths) + 1e-6), predicates.per_row
            )
        found = self.rows.deepest(fit, at_least, ignored)
        return None if found is None else SmallPoint(choice, found[1], found[0], fit)

    def _ranked(self, choices: Iterable[TermChoice], best: list[SmallPoint]) -> list[SmallPoint]:
        """Merge choices into the few best. A choice is solved only if it could be among them."""
        for choice in self._by_loss(choices):
            needed = 0.0
            if len(best) == BEAM:
                wins_ties = self._fit(choice).loss < best[-1].fit.loss
                needed = best[-1].depth if wins_ties else self.rows.above(best[-1].depth)
            if (found := self.solve(choice, needed)) is not None:
                best = sorted(
                    [*best, found], key=lambda x: (-round(x.depth / SHARE_TIE), x.fit.loss)
                )[:BEAM]
        return best

    def _conclude(self, tried: Iterable[TermChoice], best: list[SmallPoint]) -> SmallPoint:
        self._beam = list(dict.fromkeys([x.terms for x in best] + self._by_loss(tried)[:BEAM]))
        size = len(best[0].terms)
        self._fits = {x: fit for x, fit in self._fits.items() if len(x) >= size}
        return best[0]

    def _by_loss(self, choices: Iterable[TermChoice]) -> list[TermChoice]:
        # Rounded, so that rounding error does not decide between terms that are copies.
        return sorted(choices, key=lambda choice: float(f"{self._fit(choice).loss:.8g}"))

    def _additions(
        self, choice: TermChoice, count: int, start: Array | None = None
    ) -> list[TermChoice]:
        gains = self._projection.gains(
            self._used(choice), self._fit(choice, start).centre, self._terms
        )
        order = [
            at
            for at in np.argsort(-gains.astype(np.float32), kind="stable").tolist()
            if at not in choice
        ]
        more = [choice | {at} for at in order[:count]]
        for each in more:
            self._starts.setdefault(each, self._fit(choice).centre)
        return more

    def _exchanges(self, choice: TermChoice) -> Iterator[TermChoice]:
        """Yield the choices that differ in one term, the most promising first."""
        start = self._fit(choice).centre
        fewer = sorted(
            (choice - {at} for at in sorted(choice)), key=lambda x: self._fit(x, start).loss
        )
        options = [self._additions(each, ADDITIONS) for each in fewer[:ADDITIONS]]
        for rank in range(ADDITIONS):
            yield from (each[rank] for each in options if rank < len(each))

    def _fit(self, choice: TermChoice, start: Array | None = None) -> Projected:
        if choice not in self._fits:
            start = self._starts.pop(choice, start)
            self._fits[choice] = self._projection.fit(self._used(choice), start)
        return self._fits[choice]

    def _used(self, choice: TermChoice) -> Array:
        return np.sort(np.concatenate([self._always_used, *(self._terms[at] for at in choice)]))
