"""The consistency oracle for linear hypotheses: the consistent point nearest a centre.

Algorithm 2 accepts any consistent point, and most of them are poor models on new rows. The
nearest one in the metric of the draws' covariance is unique, and does not depend on units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import daqp
import numpy as np
from scipy.optimize import linprog

from pmdepth.core.cloud import Cloud
from pmdepth.core.predicates import Band
from pmdepth.core.rows import Array, Rows, dense

#: The violation that the solver may leave, in posterior standard deviations. It is well inside
#: both the margin of decisions and the tie of values.
SOLVER_TOLERANCE = 1e-10

_INFEASIBLE = -1
_UNBOUNDED = 1e30


@dataclass(frozen=True, eq=False)
class Nearest:
    """Finds the point of the draws' span that meets given bands and lies nearest ``centre``.

    ``guards`` are predicates that every hypothesis must keep positive, such as the gaps between
    ordered cutpoints.
    """

    cloud: Cloud
    centre: Array
    guards: Rows | None = None

    def __call__(self, rows: Rows) -> Callable[[Band], Array | None]:
        """Prepare ``rows`` for a series of bands."""
        white, sd, start = self._whiten(rows)
        if self.guards is None:
            guards, floor = white[:0], start[:0]
        else:
            guards, guard_sd, guard_start = self._whiten(self.guards)
            floor = (1e-6 * guard_sd - guard_start) / guard_sd
        white = np.concatenate([white, guards])

        def find(band: Band) -> Array | None:
            lower = np.append((band.lower - start) / sd, floor)
            upper = np.append((band.upper - start) / sd, np.full(len(floor), np.inf))
            step = shortest_step(white, lower, upper)
            return None if step is None else self.centre + self.cloud.basis @ step

        return find

    def _whiten(self, rows: Rows) -> tuple[Array, Array, Array]:
        white = dense(rows.matrix) @ self.cloud.basis
        sd = np.linalg.norm(white, axis=1)
        sd[sd == 0] = 1
        return white / sd[:, None], sd, rows.at(self.centre)


def shortest_step(directions: Array, lower: Array, upper: Array) -> Array | None:
    """Return the shortest ``step`` with ``lower <= directions @ step <= upper``, if one exists."""
    rank = directions.shape[1]
    if np.all((lower <= 0) & (upper >= 0)):
        return np.zeros(rank)
    binding = np.isfinite(lower) | np.isfinite(upper)
    step, _, status, _ = daqp.solve(
        np.eye(rank),
        np.zeros(rank),
        directions[binding],
        # The solver takes a band of no width for an equality, and refuses too many of those.
        upper[binding].clip(max=_UNBOUNDED) + SOLVER_TOLERANCE,
        lower[binding].clip(min=-_UNBOUNDED) - SOLVER_TOLERANCE,
        primal_tol=SOLVER_TOLERANCE,
        iter_limit=10_000 + 100 * rank,
    )
    if status > 0:
        return np.asarray(step)
    # It can circle where every row's cut passes through one point and only the margins conflict.
    if status == _INFEASIBLE or not _has_room(directions, lower, upper):
        return None
    raise RuntimeError(f"The quadratic solver failed with status {status}. Please report this.")


def _has_room(directions: Array, lower: Array, upper: Array) -> bool:
    """Ask HiGHS whether some step lies strictly inside every band."""
    matrix, ends = np.vstack([directions, -directions]), np.append(upper, -lower)
    finite = np.isfinite(ends)
    rank = directions.shape[1]
    widest = linprog(
        np.append(np.zeros(rank), -1),
        np.column_stack([matrix[finite], np.ones(finite.sum())]),
        ends[finite],
        bounds=[(None, None)] * rank + [(None, 1)],
        options={"primal_feasibility_tolerance": SOLVER_TOLERANCE},
    )
    return bool(widest.status != 0 or -widest.fun > 0)
