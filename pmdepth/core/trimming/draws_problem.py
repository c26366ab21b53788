"""Adapting posterior draws to the search that ignores the worst rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from pmdepth.core import values
from pmdepth.core.arrays import Array, chunks, dense
from pmdepth.core.blocks import Blocks, in_threads
from pmdepth.core.depth import shallow_depths, trimmed_ceiling
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import DrawCounts, PredicateKind
from pmdepth.core.nearest import LEAST_GAP, NearestPointOracle
from pmdepth.core.predicates import Predicates, linear, stack
from pmdepth.core.search import Oracle, deepest
from pmdepth.core.trimming.constraints import RowConstraints, distinct

#: The search on the kept rows starts from a working set of about this many shallowest predicates.
START = 128

#: The most sorted values, over all rows and draws, that are cached from one level to the next.
KEPT_CELLS = 2**24


@dataclass(frozen=True, eq=False)
class KeptRows:
    """Some of the rows, on which any oracle can search. A posterior's `RefittedProblem`."""

    posterior: WeightedDraws
    kind: PredicateKind
    oracle: Oracle
    blocks: Callable[[Array], Blocks]  # Gives the user's rows at some positions, in rising order.
    positions: Array  # The positions of this problem's rows among the user's.
    per_row: int  # The number of predicates that each row has.

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def cells(self) -> int:
        return self.per_row * len(self.posterior.mean)

    def take(self, which: Array) -> Self:
        return replace(self, positions=self.positions[which])

    def trimmed_ceiling(self, count: int) -> float:
        return trimmed_ceiling(self.posterior, self.blocks(self.positions), self.kind, count)

    def depths(self, point: Array, count: int) -> Array:
        of_block = partial(shallow_depths, self.posterior, self.kind, count)
        return np.concatenate(self.blocks(self.positions).at(point[None]).map(of_block), axis=1)[0]

    def deepest_on(self, kept: Array, guide: Array) -> Array:
        start = self._rows(self.positions[np.sort(kept[: START // self.per_row + 1])])
        blocks = self.blocks(self.positions[np.sort(kept)])
        return deepest(self.posterior, blocks, self.kind, self.oracle, start).point

    def _rows(self, positions: Array) -> Predicates:
        return stack(self.blocks(positions).map(lambda predicates: predicates))


@dataclass(frozen=True, eq=False)
class DrawsProblem(KeptRows):
    """The `TrimmedProblem` of a linear posterior."""

    oracle: NearestPointOracle

    def point(self, step: Array) -> Array:
        return self.oracle.centre + self.oracle.basis @ step

    def constraints(self, level: float) -> RowConstraints:
        """Return each row's bands as inequalities.

        The order of the cutpoints is an extra row of constraints that is never dropped.
        """
        predicates, cost, white, sd, start = self._whitened
        lower, upper = self._bands(level)
        possible = np.append(predicates.by_row(lower <= upper).all(axis=1), True)
        owner = np.minimum(np.arange(len(sd)) // self.per_row, len(cost))
        lower = np.append(lower, LEAST_GAP * sd[len(predicates) :])
        upper = np.append(upper, np.full(len(sd) - len(predicates), np.inf))
        floors = np.column_stack([lower - start, start - upper]) / sd[:, None]
        source, side = np.nonzero(np.isfinite(floors) & possible[owner, None])
        return RowConstraints(
            white,
            np.eye(self.oracle.basis.shape[1])[:, None],
            source,
            1.0 - 2 * side[:, None],
            floors[source, side],
            owner[source],
            possible[:, None],
            np.append(cost, cost.sum()),
            self.oracle.radius,
        )

    def _bands(self, level: float) -> Array:
        """Return the distinct rows' bands at a level, and cache their counts if those are small."""
        predicates, n_draws = self._whitened[0], len(self.posterior.draws)
        # Counts with their tails dropped still give the bands of every level nearer one half.
        tail = max(min(level, 1 - level), 0)
        counts = next((kept for least, kept in self._counts.items() if least <= tail), None)
        if counts is None:
            parts = [predicates.take(part) for part in chunks(len(predicates), n_draws)]

            def tally(at: int) -> DrawCounts:
                return self.kind.tally(self.posterior, parts[at]).middle(tail)

            if self.kind is values and len(predicates) * n_draws * (1 - 2 * tail) > KEPT_CELLS:
                return np.concatenate(in_threads(lambda at: tally(at).band(level), len(parts)), 1)
            self._counts.clear()
            counts = self._counts[tail] = in_threads(tally, len(parts))
        return np.concatenate([each.band(level) for each in counts], axis=1)

    @cached_property
    def _counts(self) -> dict[float, list[DrawCounts]]:
        """The cached counts, keyed by the least level for which they give bands."""
        return {}

    @cached_property
    def _whitened(self) -> tuple[Predicates, Array, Array, Array, Array]:
        """The distinct rows' predicates, the count of each row, and three arrays by predicate.

        The arrays hold the whitened direction of unit length, the standard deviation and the value
        at the centre. They end with entries for the gaps between cutpoints, if there are any.
        """
        predicates = linear(self._rows(self.positions))
        cells = np.column_stack([dense(predicates.matrix), predicates.offset])
        first, cost = distinct(cells.reshape(len(self.positions), -1))
        predicates = predicates.take_dense(first)
        gaps = self.oracle.always_positive
        every = predicates if gaps is None else stack([predicates, linear(gaps)])
        white = dense(every.matrix) @ self.oracle.basis
        sd = np.linalg.norm(white, axis=1)
        sd[sd == 0] = 1
        return predicates, cost, white / sd[:, None], sd, every.at(self.oracle.centre)
