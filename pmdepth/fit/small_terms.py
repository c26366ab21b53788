"""The choices of terms that a small model is picked from: all, or those of a beam search."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.small import Projected
from pmdepth.fit.small_projection import Projection

#: Every choice of one size is tried if there are no more than this: all sizes, for up to 12 terms.
MOST_ENUMERATED = 1_000

#: The beam width: this many choices of least loss, and of least shortfall, are built upon.
BEAM = 3

#: So many terms, those of greatest estimated gain, are tried as additions to one choice.
ADDITIONS = 6

#: The most exchanges of one term for another that are tried at each size; fewer from a size of 8.
TRIALS = 240

#: The positions of the chosen terms.
TermChoice = frozenset[int]


@dataclass(eq=False)
class TermSearch:
    """The search for the choices of terms, of each size, that are worth comparing."""

    projection: Projection
    terms: list[Array]  # The positions of the coefficients of each term that may be left out.
    always_used: Array  # The positions of the coefficients that every choice has.
    shortfall: Callable[[Projected], float]  # A quick guide to the fits that could be made deep.

    def __post_init__(self) -> None:
        self._fits: dict[TermChoice, Projected] = {}
        self._beam: list[TermChoice] = []

    def enumerates(self, size: int) -> bool:
        """Tell whether every choice of so many terms is tried."""
        return math.comb(len(self.terms), size) <= MOST_ENUMERATED or not size

    def of_size(self, size: int, last: TermChoice) -> dict[TermChoice, Projected]:
        """Return the fits of the choices tried, in rising order of loss.

        Sizes must be asked for in rising order. ``last`` is the choice taken at the size before.
        """
        shortfall = cache(lambda choice: self.shortfall(self._fit(choice)))

        def leaders() -> list[TermChoice]:
            closest = self._by_loss(tried)
            deepest = sorted(closest, key=shortfall)
            return [x for pair in zip(closest[:BEAM], deepest, strict=False) for x in pair]

        if self.enumerates(size):
            tried = dict.fromkeys(map(TermChoice, combinations(range(len(self.terms)), size)))
        else:
            seeds = dict.fromkeys([*self._beam, last])
            tried = dict.fromkeys(x for each in seeds for x in self._additions(each))
            budget, expanded = len(tried) + TRIALS // (1 + size // 8) ** 2, set[TermChoice]()
            while len(tried) < budget and (waiting := [x for x in leaders() if x not in expanded]):
                expanded.add(waiting[0])
                new = [x for x in dict.fromkeys(self._exchanges(waiting[0])) if x not in tried]
                tried |= dict.fromkeys(new[: budget - len(tried)])
        self._fits = {x: self._fit(x) for x in self._by_loss(tried)}
        self._beam = [] if self.enumerates(size + 1) else leaders()
        return dict(self._fits)

    def _by_loss(self, choices: dict[TermChoice, None]) -> list[TermChoice]:
        # Rounded, so that rounding error does not decide between terms that are copies.
        return sorted(choices, key=lambda choice: float(f"{self._fit(choice).loss:.8g}"))

    def _additions(self, choice: TermChoice) -> list[TermChoice]:
        """Return choices with one more term, in falling order of the estimated gain."""
        centre = self._fit(choice).centre
        gains = self.projection.gains(self._used(choice), centre, self.terms)
        order = np.argsort(-gains.astype(np.float32), kind="stable").tolist()
        return [choice | {at} for at in order if at not in choice][:ADDITIONS]

    def _exchanges(self, choice: TermChoice) -> Iterator[TermChoice]:
        """Yield the choices that differ in one term, the most promising first."""
        centre, basis, _ = self._fit(choice)

        def cost(at: int) -> float:
            """Estimate by how much leaving a term out would raise the loss: Wald's statistic."""
            step = np.linalg.lstsq(basis[self.terms[at]], centre[self.terms[at]], rcond=None)[0]
            return float(np.float32(step @ step))

        fewer = [choice - {at} for at in sorted(sorted(choice), key=cost)[:ADDITIONS]]
        for each in fewer:
            self._fit(each, centre)
        options = [self._additions(each) for each in fewer]
        for rank in range(ADDITIONS):
            yield from (each[rank] for each in options if rank < len(each))

    def _fit(self, choice: TermChoice, start: Array | None = None) -> Projected:
        if choice not in self._fits:
            smaller = (self._fits[x].centre for at in choice if (x := choice - {at}) in self._fits)
            start = next(smaller, None) if start is None else start
            self._fits[choice] = self.projection.fit(self._used(choice), start)
        return self._fits[choice]

    def _used(self, choice: TermChoice) -> Array:
        return np.sort(np.concatenate([self.always_used, *(self.terms[at] for at in choice)]))
