"""The shortest vector that meets linear inequalities, with every answer of a solver checked.

daqp is asked first because it is quick. On nearly parallel inequalities it can cycle, or call a
feasible problem infeasible. So a step is accepted only if it meets the inequalities, and "none"
only with multipliers that combine them into a contradiction (Farkas's lemma). Those come from
non-negative least squares, as in the least-distance method of Lawson and Hanson (1974).
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from pmdepth.core.arrays import Array, Matrix

#: The violation that the solver may leave, in posterior standard deviations. It is well inside
#: both the margin of decisions and the tie of values.
SOLVER_TOLERANCE = 1e-10

#: A combination of unit directions that is shorter than this, for multipliers that sum to 1, is
#: zero up to rounding.
CANCELLED = 1e-14

#: From this many dimensions on, a series of solves gains from starting where the last one ended.
WIDE = 40

#: Seconds that HiGHS, the last resort, may take. Past them the search stops rather than guess.
TIME_LIMIT = 120.0

_UNBOUNDED = 1e30
_OUT_OF_TIME = 1

#: daqp's marks for an inequality that starts out binding.
_AT_UPPER, _AT_LOWER = 1, 3


def shortest_step(directions: Array, lower: Array, upper: Array) -> Array | None:
    """Return the shortest ``step`` with ``lower <= directions @ step <= upper``, if one exists."""
    return step_or_conflict(directions, lower, upper)[0]


def step_or_conflict(directions: Array, lower: Array, upper: Array) -> tuple[Array | None, Array]:
    """Return the shortest step; or None, and the positions of inequalities that no step meets."""
    return _solve(directions, lower, upper, np.zeros(len(lower)))[:2]


class ShortestSteps:
    """Finds the shortest step for one set of directions and a series of similar bounds.

    Each solve starts from the inequalities that bound the last step, and looks only at those that
    are nearly missed. Both save much in many dimensions, where the solver takes many iterations.
    """

    def __init__(self, directions: Array) -> None:
        self._directions = directions
        self._step, self._multipliers = np.zeros(directions.shape[1]), np.zeros(len(directions))

    def __call__(self, lower: Array, upper: Array) -> Array | None:
        """Return the shortest step within these bounds, if one exists."""
        step, multipliers, batch = self._step, self._multipliers, len(self._step) // 2
        if len(step) < WIDE:
            return shortest_step(self._directions, lower, upper)
        working, solved = multipliers != 0, False
        while True:
            along = self._directions @ step
            slack = np.where(working, np.inf, np.minimum(along - lower, upper - along))
            if solved and slack.min() >= -allowed_miss(step):
                self._step, self._multipliers = step, multipliers
                return step
            working[np.argsort(slack)[:batch]] = True
            found, _, binding = _solve(
                self._directions[working], lower[working], upper[working], multipliers[working]
            )
            if found is None:
                return None
            step, multipliers, solved = found, np.zeros(len(lower)), True
            multipliers[working] = binding


def _solve(
    directions: Array, lower: Array, upper: Array, start: Array
) -> tuple[Array | None, Array, Array]:
    """Do what `step_or_conflict` does, from some multipliers, and return the new ones too.

    A multiplier is negative where the lower end binds, and positive where the upper end does.
    """
    import daqp  # Here, so that an installation which only scores saved models needs no solver.

    rank, nothing, multipliers = directions.shape[1], np.empty(0, int), np.zeros(len(lower))
    if np.all((lower <= 0) & (upper >= 0)):
        return np.zeros(rank), nothing, multipliers
    # daqp takes a band of no width for an equality, and refuses too many of those.
    lower, upper = lower - SOLVER_TOLERANCE, upper + SOLVER_TOLERANCE
    bounded = np.isfinite(lower) | np.isfinite(upper)
    at_lower, at_upper = (start < 0) & np.isfinite(lower), (start > 0) & np.isfinite(upper)
    step, _, status, details = daqp.solve(
        np.eye(rank),
        np.zeros(rank),
        directions[bounded],
        upper[bounded].clip(max=_UNBOUNDED),
        lower[bounded].clip(min=-_UNBOUNDED),
        (_AT_LOWER * at_lower + _AT_UPPER * at_upper)[bounded].astype(np.intc),
        primal_tol=SOLVER_TOLERANCE,
        iter_limit=1_000 + 100 * rank,
    )
    step = np.asarray(step) if np.isfinite(step).all() else np.zeros(rank)
    along = directions @ step
    slack = np.concatenate([along - lower, upper - along])
    if status > 0 and slack.min() >= -allowed_miss(step):
        multipliers[bounded] = details["lam"]
        return step, nothing, multipliers
    # From here on each end of a band is an inequality of its own: matrix @ step >= floor.
    ends = np.flatnonzero(np.isfinite(slack))
    source, sign = ends % len(lower), np.where(ends < len(lower), 1.0, -1.0)
    matrix, floor = directions[source] * sign[:, None], np.append(lower, -upper)[ends]
    found, conflict = _least_distance(matrix, floor, slack[ends])
    return found, np.unique(source[conflict]), multipliers


def _least_distance(matrix: Array, floor: Array, slack: Array) -> tuple[Array | None, Array]:
    """Solve on the inequalities where daqp stopped, given by their slack, then on those missed."""
    rank = matrix.shape[1]
    batch = rank + 8
    working = np.union1d(np.argsort(np.abs(slack))[:batch], np.argsort(slack)[:batch])
    while True:
        multipliers = _multipliers(matrix[working], floor[working])
        active = working[multipliers > 0]
        if _contradicts(matrix[working], floor[working], multipliers):
            return None, active
        step = np.linalg.lstsq(matrix[active], floor[active], rcond=CANCELLED)[0]
        slack = matrix @ step - floor
        missed = np.flatnonzero(slack < -allowed_miss(step))
        if not len(missed):
            return step, missed
        missed = np.setdiff1d(missed, working)
        if not len(missed):
            return roomiest_step(matrix, floor), np.arange(len(floor))
        working = np.append(working, missed[np.argsort(slack[missed])[:batch]])


def _multipliers(matrix: Array, floor: Array) -> Array:
    """Return the multipliers of the shortest step up to a factor, or those of a contradiction."""
    system = np.vstack([matrix.T, floor / max(floor.max(), SOLVER_TOLERANCE)])
    try:
        return nnls(system, np.eye(len(system))[-1], maxiter=30 * len(floor))[0]
    except RuntimeError:  # It ran out of iterations, which leaves the question to HiGHS.
        return np.zeros(len(floor))


def _contradicts(matrix: Array, floor: Array, multipliers: Array) -> bool:
    """Tell whether the inequalities add up to the claim that zero is positive."""
    residual = np.linalg.norm(multipliers @ matrix)
    return bool(multipliers @ floor > 0 and residual <= CANCELLED * multipliers.sum())


def roomiest_step(matrix: Matrix, floor: Array) -> Array | None:
    """Ask HiGHS for a step that meets every inequality, though it may not be the shortest."""
    rank = matrix.shape[1]
    found = linprog(
        np.append(np.zeros(rank), -1),
        sparse.hstack([-sparse.csr_array(matrix), np.ones((len(floor), 1))]),
        -floor,
        bounds=[(None, None)] * rank + [(None, SOLVER_TOLERANCE)],
        method="highs" if rank < WIDE else "highs-ipm",
        options={"primal_feasibility_tolerance": SOLVER_TOLERANCE, "time_limit": TIME_LIMIT},
    )
    if found.status == _OUT_OF_TIME:
        raise RuntimeError(
            f"No solver could tell within {TIME_LIMIT:g} s whether {len(floor):,} nearly dependent "
            f"inequalities in {rank:,} dimensions can all hold, so the greatest depth is unknown. "
            "Drop columns that are nearly collinear, or use other rows or draws."
        )
    if found.x is None:
        return None
    step = found.x[:-1]
    return step if (matrix @ step - floor).min() >= -allowed_miss(step) else None


def allowed_miss(step: Array) -> float:
    """Return the violation of an inequality that the solver and rounding explain."""
    return 2 * SOLVER_TOLERANCE + CANCELLED * float(np.linalg.norm(step))
