"""Draws of coefficients as the ground of the search with rows set aside."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmdepth.core.blocks import Blocks
from pmdepth.core.depth import row_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.predicates import Predicates, stack
from pmdepth.core.search import deepest
from pmdepth.core.trimming.constraints import RowConstraints, distinct
from pmdepth.scoring.arrays import Array, chunks, dense

#: Predicates, the shallowest, with which the plain search on the kept rows begins.
START = 128
#: The gap that guards keep, in standard deviations, as in the plain search.
GUARD_GAP = 1e-6


@dataclass(frozen=True, eq=False)
class DrawsProblem:
    """The `TrimmedProblem` of a linear posterior.

    Attributes
    ----------
    cloud, kind, oracle
        As in the plain search.
    blocks
        Gives the predicates of the user's rows at some positions.
    positions
        Those of this ground's rows.
    per_row
        The predicates that each row has.
    """

    posterior: WeightedDraws
    kind: PredicateKind
    oracle: NearestPointOracle
    blocks: Callable[[Array], Blocks]
    positions: Array
    per_row: int

    @cached_property
    def ceiling(self) -> Array:
        """The greatest depth that anything has on each row."""
        return np.concatenate(self.blocks(self.positions).map(self._ceiling)).round(14)

    @property
    def cells(self) -> int:
        """The numbers that `constraints` holds for each row."""
        return self.per_row * len(self.posterior.mean)

    def take(self, which: Array) -> DrawsProblem:
        """Select rows by position."""
        return replace(self, positions=self.positions[which])

    def depths(self, point: Array) -> Array:
        """Return a point's depth on each row."""
        return row_depths(self.posterior, self.blocks(self.positions), self.kind, point[None])[0]

    def settle(self, kept: Array, guide: Array) -> Array:
        """Run the plain search on the kept rows."""
        start = self._rows(self.positions[kept[: START // self.per_row + 1]])
        blocks = self.blocks(self.positions[np.sort(kept)])
        return deepest(self.posterior, blocks, self.kind, self.oracle, start).point

    def point(self, step: Array) -> Array:
        """Return the point that lies a step away from the centre."""
        return self.oracle.centre + self.posterior.basis @ step

    def constraints(self, level: float) -> RowConstraints:
        """Return each row's bands as inequalities. Guards are one more row, too dear to give up."""
        rows, cost, white, sd, start = self._whitened
        parts = chunks(len(rows), len(self.posterior.draws))
        bands = [self.kind.tally(self.posterior, rows.take(part)).band(level) for part in parts]
        lower, upper = np.concatenate(bands, axis=1)
        possible = np.append(rows.by_row(lower <= upper).all(axis=1), True)
        owner = np.minimum(np.arange(len(sd)) // self.per_row, len(cost))
        lower = np.append(lower, GUARD_GAP * sd[len(rows) :])
        upper = np.append(upper, np.full(len(sd) - len(rows), np.inf))
        floors = np.column_stack([lower - start, start - upper]) / sd[:, None]
        source, side = np.nonzero(np.isfinite(floors) & possible[owner, None])
        return RowConstraints(
            white,
            np.eye(self.posterior.rank)[:, None],
            source,
            1.0 - 2 * side[:, None],
            floors[source, side],
            owner[source],
            possible[:, None],
            np.append(cost, cost.sum()),
        )

    @cached_property
    def _whitened(self) -> tuple[Predicates, Array, Array, Array, Array]:
        """The distinct rows and their counts; then, with guards, directions, sds and the centre."""
        rows = self._rows(self.positions)
        cells = np.column_stack([rows.matrix, rows.offset])
        first, cost = distinct(cells.reshape(len(self.positions), -1))
        rows = rows.take_whole(first)
        every = rows if self.oracle.guards is None else stack([rows, self.oracle.guards])
        white = dense(every.matrix) @ self.posterior.basis
        sd = np.linalg.norm(white, axis=1)
        sd[sd == 0] = 1
        return rows, cost, white / sd[:, None], sd, every.at(self.oracle.centre)

    def _rows(self, positions: Array) -> Predicates:
        return stack(self.blocks(positions).map(lambda rows: rows))

    def _ceiling(self, rows: Predicates) -> Array:
        return rows.by_row(self.kind.ceiling(self.posterior, rows)).min(axis=-1)
