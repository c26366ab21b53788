"""Choosing the rows to set aside, from *conflicts*: small sets of rows that no step meets together.

One row of every conflict must be set aside. HiGHS chooses those rows by a binary integer program;
each choice is then either met by a step or yields new conflicts. Unlike a big-M program this adds
no bound of its own on the coefficients, so infeasibility is a proof for all allowed steps.

Where rows allow several classes, a conflict rules out few choices, and that program would need very
many. Branching on one missed row at a time solves the same problem in far fewer steps.
"""

from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.trimming.constraints import TOLERATED_MISS, RowConstraints, best_options

# The budget is counted and not timed, so that a result is the same on every machine.
#: Quadratic programs in all; fewer past a rank of 10, since each costs more.
SOLVES = 3000
#: Mixed-integer programs in all, and the branch-and-bound nodes that they share.
PROGRAMS, NODES = 40, 500
#: The most nodes of the search by branching, in all, and the most rows that one branch may require,
#: which Python's recursion limit restricts.
BRANCHES, LONGEST_BRANCH = 8000, 250
#: A proof is attempted only on a small problem: one with at most so many distinct rows, and at most
#: this product of the rank and the number of rows that it may set aside (two at least).
SMALL_ROWS, SMALL_CHOICE = 500, 64
#: A small problem goes to HiGHS after so many exchanges without gain.
IDLE_EXCHANGES = 8
#: One exchange tries to meet so many of the missed rows, the nearest first.
TRIES = 12

#: A step that succeeds, or else the rows whose choices so far rule out every step.
_Outcome: TypeAlias = Array | set[int]


class ConflictSearch:
    """The search for a step that misses at most ``allowance`` rows, with one budget for all levels.

    Levels must be given in rising order, so that earlier conflicts remain valid. In every method,
    ``held`` marks the (rows, options) that a step is required to meet.
    """

    def __init__(self, rank: int, allowance: int, report: Report, share: float = 1.0) -> None:
        self.all_solves = max(int(share * min(SOLVES, 100 * SOLVES // max(rank, 1) ** 2)), 10)
        self.solves, self.programs, self.nodes = self.all_solves, PROGRAMS, NODES
        self.branches, self.allowance, self.report = BRANCHES, allowance, report
        #: Whether the last level asked for was shown to be out of reach.
        self.proved = False
        self.conflicts: dict[tuple[int, ...], None] = {}
        self.rng = np.random.default_rng(0)

    def budget(self) -> str:
        """Describe the budget in words, leaving out the methods that were not used."""
        parts = [f"{self.all_solves:,} quadratic programs"]
        if self.branches < BRANCHES:
            parts.append(f"{BRANCHES:,} branchings")
        if self.programs < PROGRAMS:
            parts.append(f"{PROGRAMS} mixed-integer programs with {NODES} nodes in all")
        return " and ".join(parts)

    def reach(self, rows: RowConstraints, step: Array) -> Array | None:
        """Return a step that misses few enough of the rows, starting from a guess, or None."""
        self.rows, spare = rows, self.allowance - rows.hopeless
        self.solves -= 1
        if rows.missed(step) <= self.allowance:
            return step
        self.proved = self._too_many_conflicts(spare, step)
        if self.proved:
            return None
        small = len(rows.cost) <= SMALL_ROWS and max(spare, 2) * rows.rank <= SMALL_CHOICE
        step = self._exchange(step, IDLE_EXCHANGES if small else self.solves)
        if small and rows.missed(step) > self.allowance and rows.open.sum(axis=1).max() > 1:
            found = self._solve_node(np.zeros_like(rows.open), [], spare, step)
            self.proved = isinstance(found, set) and self.branches > 0
            if not isinstance(found, set):
                return found
        while rows.missed(step) > self.allowance:
            if self.proved or not small or (held := self._choose(step)) is None:
                return None
            step = self._grow(self._repair(held, step))
        return step

    def _attempt(self, held: Array, hint: Array) -> tuple[Array | None, Array]:
        """Call `RowConstraints.attempt`, count it against the budget, and record any conflict."""
        if self.solves > 0:
            self.report(self.all_solves - self.solves, self.all_solves)
        self.solves -= 1
        step, conflict = self.rows.attempt(held, hint)
        if step is None:
            self.conflicts[tuple(conflict.tolist())] = None
        return step, conflict

    def _too_many_conflicts(self, spare: int, hint: Array) -> bool:
        """Tell whether disjoint conflicts force more than ``spare`` rows to be set aside."""
        held = self.rows.open & (self.rows.open.sum(axis=1) == 1)[:, None]
        affordable = spare < self.solves / 10
        while affordable and spare >= 0:
            step, conflict = self._attempt(held, hint)
            if step is not None:
                break
            held.ravel()[conflict] = False
            spare -= self.rows.cost[conflict // held.shape[1]].min()
        return bool(spare < 0)

    def _exchange(self, step: Array, patience: int) -> Array:
        """Require one missed row, set aside those it conflicts with, and keep that if no worse."""
        step = self._grow(step)
        least, idle = self.rows.missed(step), 0
        while least > self.allowance and idle < patience and self.solves > 0:
            room = self.rows.room(step)
            row, held = self.rng.choice(_nearest_misses(room)), _options_met(room)
            forced = row * held.shape[1] + self.rng.choice(np.flatnonzero(self.rows.open[row]))
            held.ravel()[forced] = True
            other = self._grow(self._repair(held, step, forced))
            missed = self.rows.missed(other)
            idle = 0 if missed < least else idle + 1
            if missed <= least:
                step, least = other, missed
        return step

    def _repair(self, held: Array, hint: Array, forced: int = -1) -> Array:
        """Set aside the row of least ``cost`` in each conflict, until a step meets the rest."""
        while self.solves > 0:
            step, conflict = self._attempt(held, hint)
            if step is not None:
                return step
            cost = self.rows.cost[conflict // held.shape[1]] + self.rng.random(len(conflict))
            held.ravel()[conflict[np.where(conflict == forced, np.inf, cost).argmin()]] = False
        return hint

    def _grow(self, step: Array) -> Array:
        """Return a step that also meets the nearest missed rows, where they cause no conflict."""
        room = self.rows.room(step)
        for row in _nearest_misses(room):
            for option in np.flatnonzero(self.rows.open[row]):
                if room[row].max() >= -TOLERATED_MISS or self.solves <= 0:
                    break
                held = _options_met(room)
                held[row, option] = True
                if (other := self._attempt(held, step)[0]) is not None:
                    step, room = other, self.rows.room(other)
                    if self.rows.missed(step) <= self.allowance:
                        return step
        return step

    def _choose(self, hint: Array) -> Array | None:
        """Ask HiGHS to pick options on all but ``allowance`` rows, avoiding known conflicts."""
        if min(self.solves, self.programs, self.nodes) <= 0:
            return None
        n_rows, options = self.rows.open.shape
        sizes = np.array([len(conflict) for conflict in self.conflicts], int)
        members = np.array([option for conflict in self.conflicts for option in conflict], int)
        cells = np.ones(len(members)), members, np.append(0, sizes.cumsum())
        conflicts = sparse.csr_array(cells, shape=(len(sizes), n_rows * options))
        one_each = sparse.kron(sparse.eye_array(n_rows), np.ones((1, options)), format="csr")
        limits = sparse.vstack([conflicts, one_each])
        worth = np.repeat(self.rows.cost, options).astype(float)
        # Among equal choices, those that the last step nearly meets are the likeliest to hold.
        preference = best_options(self.rows.room(hint)).ravel() / (2 * n_rows)
        found = milp(
            -worth - preference,
            integrality=np.ones(n_rows * options),
            bounds=Bounds(0, self.rows.open.ravel().astype(float)),
            constraints=[
                LinearConstraint(limits, ub=[*sizes - 1, *[1] * n_rows]),
                LinearConstraint(worth, lb=self.rows.cost.sum() - self.allowance),
            ],
            options={"node_limit": self.nodes, "mip_rel_gap": 1.0},
        )
        self.programs -= 1
        self.nodes -= found.get("mip_node_count") or 0
        self.proved = found.status == 2  # The program is infeasible.
        return None if found.x is None else found.x.reshape(n_rows, options) > 0.5

    def _solve_node(self, held: Array, aside: list[int], spare: int, hint: Array) -> _Outcome:
        """Search depth first for a step. Failing with budget to spare proves that there is none."""
        if self.branches <= 0 or held.sum() > LONGEST_BRANCH:
            self.branches = 0
            return set()
        self.report(BRANCHES - self.branches, BRANCHES)
        self.branches -= 1
        step, conflict = self.rows.attempt(held, hint)
        if step is None:
            return set((conflict // held.shape[1]).tolist())
        return self._branch(held, aside, spare, step)

    def _branch(self, held: Array, aside: list[int], spare: int, step: Array) -> _Outcome:
        """Take a row that the step misses, and try each of its options, then setting it aside."""
        rows, room = self.rows, self.rows.room(step)
        best = room.max(axis=1)
        best[aside] = best[held.any(axis=1)] = 0
        missed = np.flatnonzero(np.isfinite(best) & (best < -TOLERATED_MISS))
        if rows.cost[missed].sum() <= spare:
            return step
        # The row with the fewest choices, and of those the farthest, ends a branch soonest.
        row = int(missed[np.lexsort((best[missed], rows.open[missed].sum(axis=1)))[0]])
        options = np.argsort(-room[row], kind="stable")[: rows.open[row].sum()]
        blamed: set[int] = set()
        for option in [*options, None]:
            if option is not None:
                more = held.copy()
                more[row, option] = True
                found = self._solve_node(more, aside, spare, step)
            elif rows.cost[row] <= spare:
                found = self._branch(held, [*aside, row], spare - rows.cost[row], step)
            else:
                found = {row, *aside}
            # A failure that does not involve this row would recur under its other choices.
            if not isinstance(found, set) or row not in found:
                return found
            blamed |= found
        return blamed - {row}


def _options_met(room: Array) -> Array:
    return best_options(room) & (room >= -TOLERATED_MISS)


def _nearest_misses(room: Array) -> Array:
    best = room.max(axis=1)
    missed = np.flatnonzero(np.isfinite(best) & (best < -TOLERATED_MISS))
    return missed[np.argsort(-best[missed], kind="stable")[:TRIES]]
