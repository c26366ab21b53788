"""Choosing the terms: by enumeration where the choices are few, and otherwise by a beam search.

The best choice of each size is found in turn, and never depends on how large the last size is. So
a model that may have more terms is never shallower.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.small.projection import Projected, Projection
from pmdepth.core.small.restricted import WorkingRows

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
