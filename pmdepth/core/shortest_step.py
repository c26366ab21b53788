"""The shortest vector that meets linear inequalities, with every answer of a solver checked.

daqp is asked first because it is quick. On nearly parallel inequalities it can cycle, or call a
feasible problem infeasible. So a step is accepted only if it meets the inequalities, and "none"
only with multipliers that combine them into a contradiction (Farkas's lemma). Those come from
non-negative least squares, as in the least-distance method of Lawson and Hanson (1974).
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import linprog, nnls

from pmdepth.scoring.arrays import Array

#: The violation that the solver may leave, in posterior standard deviations. It is well inside
#: both the margin of decisions and the tie of values.
SOLVER_TOLERANCE = 1e-10

#: A combination of unit directions that is shorter than this, for multipliers that sum to 1, is
#: zero up to rounding.
CANCELLED = 1e-14

_UNBOUNDED = 1e30


def shortest_step(directions: Array, lower: Array, upper: Array) -> Array | None:
    """Return the shortest ``step`` with ``lower <= directions @ step <= upper``, if one exists."""
    return step_or_conflict(directions, lower, upper)[0]


def step_or_conflict(directions: Array, lower: Array, upper: Array) -> tuple[Array | None, Array]:
    """Return the shortest step; or None, and the positions of inequalities that no step meets."""
    import daqp  # Here, so that an installation which only scores saved models needs no solver.

    rank, nothing = directions.shape[1], np.empty(0, int)
    if np.all((lower <= 0) & (upper >= 0)):
        return np.zeros(rank), nothing
    # daqp takes a band of no width for an equality, and refuses too many of those.
    lower, upper = lower - SOLVER_TOLERANCE, upper + SOLVER_TOLERANCE
    bounded = np.isfinite(lower) | np.isfinite(upper)
    step, _, status, _ = daqp.solve(
        np.eye(rank),
        np.zeros(rank),
        directions[bounded],
        upper[bounded].clip(max=_UNBOUNDED),
        lower[bounded].clip(min=-_UNBOUNDED),
        primal_tol=SOLVER_TOLERANCE,
        iter_limit=1_000 + 100 * rank,
    )
    step = np.asarray(step) if np.isfinite(step).all() else np.zeros(rank)
    along = directions @ step
    slack = np.concatenate([along - lower, upper - along])
    if status > 0 and slack.min() >= -_allowed_miss(step):
        return step, nothing
    # From here on each end of a band is an inequality of its own: matrix @ step >= floor.
    ends = np.flatnonzero(np.isfinite(slack))
    source, sign = ends % len(lower), np.where(ends < len(lower), 1.0, -1.0)
    matrix, floor = directions[source] * sign[:, None], np.append(lower, -upper)[ends]
    found, conflict = _least_distance(matrix, floor, slack[ends])
    return found, np.unique(source[conflict])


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
        missed = np.flatnonzero(slack < -_allowed_miss(step))
        if not len(missed):
            return step, missed
        missed = np.setdiff1d(missed, working)
        if not len(missed):
            return _roomiest_step(matrix, floor), np.arange(len(floor))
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


def _roomiest_step(matrix: Array, floor: Array) -> Array | None:
    """Ask HiGHS for a step that meets every inequality, though it may not be the shortest."""
    rank = matrix.shape[1]
    found = linprog(
        np.append(np.zeros(rank), -1),
        np.column_stack([-matrix, np.ones(len(floor))]),
        -floor,
        bounds=[(None, None)] * rank + [(None, SOLVER_TOLERANCE)],
        options={"primal_feasibility_tolerance": SOLVER_TOLERANCE},
    )
    if found.x is None:
        return None
    step = found.x[:-1]
    return step if (matrix @ step - floor).min() >= -_allowed_miss(step) else None


def _allowed_miss(step: Array) -> float:
    return 2 * SOLVER_TOLERANCE + CANCELLED * float(np.linalg.norm(step))
