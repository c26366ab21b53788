"""Choosing the rows to set aside, from *conflicts*: small sets of rows that no step meets.

Where rows allow several classes, a conflict rules out few choices, and a program over conflicts
needs very many. Branching on one missed row at a time solves the same mixed-integer problem with
far fewer steps, and likewise puts no bound on the coefficients.

Every conflict must lose a row. Choosing those is a mixed-integer program in zeros and ones alone,
which HiGHS solves; each choice is then either met by a step or yields new conflicts. Unlike a
big-M program this puts no bound on the coefficients, so an infeasible program is a proof for the
whole class.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.trimming.constraints import TOLERATED_MISS, RowConstraints, best_ways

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


#: The budget is counted and not timed, so that a result is the same on every machine.
#: Quadratic programs in all; fewer past a rank of 10, since each costs more.
SOLVES = 3000
#: Mixed-integer programs in all, and the branch-and-bound nodes that they share.
PROGRAMS = 40
NODES = 500
#: Nodes of `BranchAndBound`, where rows allow several classes.
BRANCHES = 8000
#: A problem is small, and a proof is attempted, up to so many distinct rows and so much choice:
#: the rank times the rows that it may set aside (two at least).
SMALL_ROWS = 500
SMALL_CHOICE = 64

#: Exchanges without gain after which a small problem goes to HiGHS.
IDLE_EXCHANGES = 8
#: Missed rows, the nearest first, that one exchange tries to meet.
TRIES = 12

_INFEASIBLE = 2


class ConflictSearch:
    """The search for a step that misses few enough rows, under one budget for all levels.

    Levels must be given in rising order: a conflict then stays one, and is kept.

    Attributes
    ----------
    proved : bool
        Whether the last level asked for was shown to be out of reach.
    """

    def __init__(self, rank: int, report: Report) -> None:
        self._solves = max(min(SOLVES, 100 * SOLVES // max(rank, 1) ** 2), 10)
        self.solves, self.programs, self.nodes = self._solves, PROGRAMS, NODES
        self.branches = BRANCHES
        self.proved = False
        self._report = report
        self._known: dict[tuple[int, ...], None] = {}
        self._rng = np.random.default_rng(0)

    def budget(self) -> str:
        """State the parts of the budget that the problem was given."""
        parts = [f"{self._solves:,} quadratic programs"]
        if self.branches < BRANCHES:
            parts.append(f"{BRANCHES:,} branchings")
        if self.programs < PROGRAMS:
            parts.append(f"{PROGRAMS} mixed-integer programs with {NODES} nodes in all")
        return " and ".join(parts)

    def reach(self, constraints: RowConstraints, allowance: int, step: Array) -> Array | None:
        """Return a step whose missed rows cost at most ``allowance``, starting from a guess."""
        self.solves -= 1
        spare = allowance - constraints.hopeless
        if constraints.missed(step) <= allowance:
            return step
        self.proved = spare < 0 or self._too_many_apart(constraints, spare, step)
        if self.proved:
            return None
        small = (
            len(constraints.cost) <= SMALL_ROWS and max(spare, 2) * constraints.rank <= SMALL_CHOICE
        )
        step = self._exchange(
            constraints, allowance, step, IDLE_EXCHANGES if small else self.solves
        )
        if (
            small
            and constraints.missed(step) > allowance
            and constraints.open.sum(axis=1).max() > 1
        ):
            tree = BranchAndBound(constraints, self.branches, self._branched)
            found, self.branches = tree.search(spare, step), tree.nodes
            if found is not None or tree.nodes:
                self.proved = found is None
                return found
        while constraints.missed(step) > allowance:
            held = self._choose(constraints, allowance, step) if small else None
            if held is None:
                return None
            step = self._grow(constraints, allowance, self._repair(constraints, held, step))
        return step

    def _branched(self, left: int) -> None:
        self._report(BRANCHES - left, BRANCHES)

    def _attempt(
        self, constraints: RowConstraints, held: Array, hint: Array
    ) -> tuple[Array | None, Array]:
        if self.solves > 0:
            self._report(self._solves - self.solves, self._solves)
        self.solves -= 1
        step, conflict = constraints.attempt(held, hint)
        if step is None:
            self._known[tuple(conflict.tolist())] = None
        return step, conflict

    def _too_many_apart(self, constraints: RowConstraints, spare: int, hint: Array) -> bool:
        """Look for more conflicts that share no row than there are rows to spare."""
        held = constraints.open & (constraints.open.sum(axis=1) == 1)[:, None]
        affordable = spare < self.solves / 10
        while affordable and spare >= 0:
            step, conflict = self._attempt(constraints, held, hint)
            if step is not None:
                break
            held.ravel()[conflict] = False
            spare -= constraints.cost[conflict // held.shape[1]].min()
        return bool(spare < 0)

    def _exchange(
        self, constraints: RowConstraints, allowance: int, step: Array, patience: int
    ) -> Array:
        """Require one missed row, set aside those it conflicts with, and keep that if no worse."""
        step = self._grow(constraints, allowance, step)
        least, idle = constraints.missed(step), 0
        while least > allowance and idle < patience and self.solves > 0:
            room = constraints.room(step)
            wanted = self._rng.choice(_nearest_misses(room))
            held = best_ways(room) & (room >= -TOLERATED_MISS)
            forced = wanted * held.shape[1] + self._rng.choice(
                np.flatnonzero(constraints.open[wanted])
            )
            held.ravel()[forced] = True
            other = self._grow(
                constraints, allowance, self._repair(constraints, held, step, forced)
            )
            missed = constraints.missed(other)
            idle = 0 if missed < least else idle + 1
            if missed <= least:
                step, least = other, missed
        return step

    def _repair(
        self, constraints: RowConstraints, held: Array, hint: Array, forced: int = -1
    ) -> Array:
        """Set aside a row of each conflict, the rarest first, until a step meets the rest."""
        while self.solves > 0:
            step, conflict = self._attempt(constraints, held, hint)
            if step is not None:
                return step
            cost = constraints.cost[conflict // held.shape[1]] + self._rng.random(len(conflict))
            held.ravel()[conflict[np.where(conflict == forced, np.inf, cost).argmin()]] = False
        return hint

    def _grow(self, constraints: RowConstraints, allowance: int, step: Array) -> Array:
        """Also meet those of the nearest missed rows that conflict with no row now met."""
        room = constraints.room(step)
        for row in _nearest_misses(room):
            for option in np.flatnonzero(constraints.open[row]):
                if room[row].max() >= -TOLERATED_MISS or self.solves <= 0:
                    break
                held = best_ways(room) & (room >= -TOLERATED_MISS)
                held[row, option] = True
                if (other := self._attempt(constraints, held, step)[0]) is not None:
                    step, room = other, constraints.room(other)
                    if constraints.missed(step) <= allowance:
                        return step
        return step

    def _choose(self, constraints: RowConstraints, allowance: int, hint: Array) -> Array | None:
        """Ask HiGHS to pick options on all but ``allowance`` rows, avoiding known conflicts."""
        if min(self.solves, self.programs, self.nodes) <= 0:
            return None
        rows, options = constraints.open.shape
        sizes = np.array([len(conflict) for conflict in self._known], int)
        members = np.array([option for conflict in self._known for option in conflict], int)
        conflicts = sparse.csr_array(
            (np.ones(len(members)), members, np.append(0, sizes.cumsum())),
            shape=(len(sizes), rows * options),
        )
        one_each = sparse.kron(sparse.eye_array(rows), np.ones((1, options)), format="csr")
        worth = np.repeat(constraints.cost, options).astype(float)
        # Among equal choices, those that the last step nearly meets are the likeliest to hold.
        preference = best_ways(constraints.room(hint)).ravel() / (2 * rows)
        found = milp(
            -worth - preference,
            integrality=np.ones(rows * options),
            bounds=Bounds(0, constraints.open.ravel().astype(float)),
            constraints=[
                LinearConstraint(
                    sparse.vstack([conflicts, one_each]), ub=[*sizes - 1, *[1] * rows]
                ),
                LinearConstraint(worth, lb=constraints.cost.sum() - allowance),
            ],
            options={"node_limit": self.nodes, "mip_rel_gap": 1.0},
        )
        self.programs -= 1
        self.nodes -= found.get("mip_node_count") or 0
        self.proved = found.status == _INFEASIBLE
        return None if found.x is None else found.x.reshape(rows, options) > 0.5


def _nearest_misses(room: Array) -> Array:
    best = room.max(axis=1)
    missed = np.flatnonzero(np.isfinite(best) & (best < -TOLERATED_MISS))
    return missed[np.argsort(-best[missed], kind="stable")[:TRIES]]
