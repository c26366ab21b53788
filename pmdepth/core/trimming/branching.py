"""Branch and bound over the class that each row follows.

Where rows allow several classes, a conflict rules out few choices, and a program over conflicts
needs very many. Branching on one missed row at a time solves the same mixed-integer problem with
far fewer steps, and likewise puts no bound on the coefficients.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.trimming.constraints import TOLERATED_MISS, RowConstraints

#: Rows held at once, past which the search gives up: Python's stack is not deeper.
DEEPEST = 250


@dataclass
class BranchAndBound:
    """One depth-first search. If it ends with ``nodes`` to spare and no step, there is none."""

    constraints: RowConstraints
    nodes: int
    tell_nodes_left: Callable[[int], None]

    def search(self, spare: int, hint: Array) -> Array | None:
        """Return a step that misses rows worth at most ``spare``, besides the hopeless ones."""
        found = self._solve(np.zeros_like(self.constraints.open), [], spare, hint)
        return None if isinstance(found, set) else found

    def _solve(self, held: Array, dropped: list[int], spare: int, hint: Array) -> Array | set[int]:
        """Return a step, or the rows whose choices so far leave none."""
        if self.nodes <= 0 or held.sum() > DEEPEST:
            self.nodes = 0
            return set()
        self.tell_nodes_left(self.nodes)
        self.nodes -= 1
        step, conflict = self.constraints.attempt(held, hint)
        if step is None:
            return set((conflict // held.shape[1]).tolist())
        return self._branch(held, dropped, spare, step)

    def _branch(self, held: Array, dropped: list[int], spare: int, step: Array) -> Array | set[int]:
        constraints = self.constraints
        room = constraints.room(step)
        best = room.max(axis=1)
        best[dropped] = best[held.any(axis=1)] = 0
        missed = np.flatnonzero(np.isfinite(best) & (best < -TOLERATED_MISS))
        if constraints.cost[missed].sum() <= spare:
            return step
        # The row with the fewest choices, and of those the farthest, ends a branch soonest.
        row = int(missed[np.lexsort((best[missed], constraints.open[missed].sum(axis=1)))[0]])
        options = np.argsort(-room[row], kind="stable")[: constraints.open[row].sum()]
        blamed: set[int] = set()
        for option in [*options, None]:
            if option is not None:
                more = held.copy()
                more[row, option] = True
                found = self._solve(more, dropped, spare, step)
            elif constraints.cost[row] <= spare:
                found = self._branch(held, [*dropped, row], spare - constraints.cost[row], step)
            else:
                found = {row, *dropped}
            # A failure that does not involve this row would recur under its other choices.
            if not isinstance(found, set) or row not in found:
                return found
            blamed |= found
        return blamed - {row}
