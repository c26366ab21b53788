"""The shortest vector that meets many sparse linear inequalities, with every answer checked.

PIQP finds it. As in `shortest_step`, a step is accepted only if it meets the inequalities, and
"none" only with multipliers that combine them into a contradiction. Those come from the linear
program of the least violation, which always has a solution.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array
from pmdepth.core.shortest_step import SOLVER_TOLERANCE, allowed_miss, roomiest_step

#: Multipliers are a contradiction if they rule out every step shorter than this, in posterior
#: standard deviations.
RULED_OUT = 1e6


class SparseSteps:
    """Finds the shortest step for one set of directions and a series of similar bounds.

    A contradiction often serves the next bounds too, and is tried first.
    """

    def __init__(self, directions: sparse.csr_array) -> None:
        self._directions = directions
        self._ends = sparse.vstack([directions, -directions], format="csr")
        self._multipliers = np.zeros(2 * directions.shape[0])

    def __call__(self, lower: Array, upper: Array) -> Array | None:
        """Return the shortest step within these bounds, if one exists."""
        size = self._directions.shape[1]
        if np.all((lower <= 0) & (upper >= 0)):
            return np.zeros(size)
        lower, upper = lower - SOLVER_TOLERANCE, upper + SOLVER_TOLERANCE
        floor = np.append(lower, -upper)
        if self._contradicts(floor):
            return None

        def meets(step: Array) -> bool:
            return bool((self._ends @ step - floor).min() >= -allowed_miss(step))

        if meets(step := _piqp(self._directions, lower, upper, 40)[0]):
            return step
        # The last variable is added to every inequality, and is minimised.
        widened = sparse.hstack([self._ends, np.ones((len(floor), 1))], format="csr")
        roomy, self._multipliers = _piqp(widened, floor, np.full(len(floor), np.inf), 100, True)
        if self._contradicts(floor):
            return None
        if meets(step := _piqp(self._directions, lower, upper, 250)[0]) or meets(
            step := roomy[:-1]
        ):
            return step
        return roomiest_step(self._ends[np.isfinite(floor)], floor[np.isfinite(floor)])

    def _contradicts(self, floor: Array) -> bool:
        """Tell whether the multipliers add the inequalities up to one that no step can meet."""
        used = self._multipliers > 0
        residual = np.linalg.norm(self._multipliers @ self._ends)
        return bool(self._multipliers[used] @ floor[used] > RULED_OUT * residual)


def _piqp(
    matrix: sparse.csr_array, lower: Array, upper: Array, iterations: int, linear: bool = False
) -> tuple[Array, Array]:
    """Minimise a step's length, or its last entry. Return it, and the lower ends' multipliers."""
    import piqp  # Here, so that an installation which only scores saved models needs no solver.

    step, multipliers = np.zeros(matrix.shape[1]), np.zeros(len(lower))
    rows = np.isfinite(lower) | np.isfinite(upper)
    used = np.unique((matrix := matrix[rows]).indices)
    cost, least = np.zeros(len(used)), np.full(len(used), -np.inf)
    solver = piqp.SparseSolver()
    settings = solver.settings
    settings.eps_abs, settings.eps_rel, settings.max_iter = SOLVER_TOLERANCE, 0, iterations
    if linear:
        cost[-1], least[-1] = 1, -1e-3
        settings.eps_abs = settings.eps_duality_gap_abs = SOLVER_TOLERANCE / 100
        settings.eps_duality_gap_rel = 1e-4
    squares = sparse.identity(len(used), format="csc") * (not linear)
    inequalities = sparse.csc_matrix(matrix[:, used])
    solver.setup(squares, cost, G=inequalities, h_l=lower[rows], h_u=upper[rows], x_l=least)
    solver.solve()
    step[used], multipliers[rows] = solver.result.x, solver.result.z_l
    return step, multipliers
