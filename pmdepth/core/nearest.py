"""Of the points that reach a level, the one nearest a centre.

Algorithm 2 accepts any such point, and most of them are poor models on new rows. The nearest one in
the metric of the draws' covariance is unique, and does not depend on units. It is found as the
shortest *step* from the centre, in whitened coordinates, that meets some inequalities.

On nearly parallel inequalities a solver can cycle, or call a feasible problem infeasible. So a step
is accepted only if it meets the inequalities, and "none" only with multipliers that combine them
into one inequality which no allowed step meets (Farkas's lemma). If no solver gives either, the
search ends with an error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.kinds import Band
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates, Predicates, linear, stack
from pmdepth.core.rough_steps import RoughSteps, is_tangled

#: The violation that the solver may leave, in posterior standard deviations. It is far below both
#: `decisions.MARGIN` and `values.VALUE_TIE`.
SOLVER_TOLERANCE = 1e-10

#: A combination of unit directions that is shorter than this, for multipliers that sum to 1, is
#: zero up to rounding.
CANCELLED = 1e-14

#: Where steps have no limit, HiGHS looks this far, in posterior standard deviations.
RULED_OUT = 1e6

#: A step may exceed its limit by this share, which is the accuracy of the solvers' multipliers.
LIMIT_TIE = 1e-6

#: HiGHS drops entries below 1e-9, and meets inequalities only to 1e-7. So its matrix is multiplied
#: by `MAGNIFIED`, and what its answer still misses is solved again in each of these smaller units.
MAGNIFIED, UNITS = 1e4, (1.0, 1e-4, 1e-8)

#: The least value of a predicate that must stay positive, in its standard deviations.
LEAST_GAP = 1e-6

#: From this many dimensions on, each solve is warm-started, and HiGHS uses interior points.
WARM_START_RANK = 40

#: The seconds that HiGHS, the last solver to be tried, may take before the search raises an error.
TIME_LIMIT = 120.0

#: An inequality nearly binds if its slack is below this, in posterior standard deviations.
NEARLY_BINDING = 2e-3

#: daqp's infinity, and its marks for an inequality that starts out binding.
_UNBOUNDED, _AT_UPPER, _AT_LOWER = 1e30, 1, 3

#: The steps that are allowed: a greatest length, or a greatest absolute value for each entry.
Limit: TypeAlias = float | Array


def shortest_step(directions: Array, lower: Array, upper: Array) -> Array | None:
    """Return the shortest ``step`` with ``lower <= directions @ step <= upper``, if one exists."""
    return step_or_conflict(directions, lower, upper)[0]


class ShortestSteps:
    """Finds the shortest step for one set of dense directions and a series of similar bounds.

    From `WARM_START_RANK` dimensions on, each solve starts from the last one's active inequalities,
    and adds those of least slack until all hold. That saves many of the solver's iterations.
    """

    def __init__(self, directions: Array, radius: float = np.inf, proves: bool = True) -> None:
        self._directions, self._radius, self._proves = directions, radius, proves
        self._step, self._multipliers = np.zeros(directions.shape[1]), np.zeros(len(directions))

    def __call__(self, lower: Array, upper: Array) -> Array | None:
        step, multipliers, batch = self._step, self._multipliers, len(self._step) // 2
        if len(step) < WARM_START_RANK:
            return step_or_conflict(
                self._directions, lower, upper, self._radius, 0.0, self._proves
            )[0]
        working, solved = multipliers != 0, False
        while True:
            along = self._directions @ step
            slack = np.where(working, np.inf, np.minimum(along - lower, upper - along))
            if solved and slack.min() >= -allowed_miss(step):
                self._step, self._multipliers = step, multipliers
                return step
            working[np.argsort(slack)[:batch]] = True
            some = self._directions[working], lower[working], upper[working]
            found, _, binding = step_or_conflict(
                *some, self._radius, multipliers[working], self._proves
            )
            if found is None:
                return None
            step, multipliers, solved = found, np.zeros(len(lower)), True
            multipliers[working] = binding


def step_or_conflict(
    directions: Array,
    lower: Array,
    upper: Array,
    radius: float = np.inf,
    start: Array | float = 0.0,
    proves: bool = True,
) -> tuple[Array | None, Array, Array]:
    """Return the shortest step or None, the inequalities that then conflict, and the multipliers.

    Inequalities also conflict if they force the step to be longer than ``radius``. Unless it
    ``proves`` that, None means only that the first solver found no step.

    A multiplier is negative where the lower end binds, and positive where the upper end does. The
    solver, daqp, begins with the inequalities that bind in the multipliers ``start``.
    """
    import daqp  # Here, so that an installation which only scores saved models needs no solver.

    rank, nothing, multipliers = directions.shape[1], np.empty(0, int), np.zeros(len(lower))
    if np.all((lower <= 0) & (upper >= 0)):
        return np.zeros(rank), nothing, multipliers
    # daqp treats equal bounds as an equality, and refuses too many of those, so widen them.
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
        fval_bound=min(2 * radius**2, _UNBOUNDED),
    )
    step = np.asarray(step) if np.isfinite(step).all() else np.zeros(rank)
    along = directions @ step
    slack = np.concatenate([along - lower, upper - along])
    if status > 0 and slack.min() >= -allowed_miss(step) and is_within(step, radius):
        multipliers[bounded] = details["lam"]
        return step, nothing, multipliers
    if not proves:
        return None, nothing, multipliers
    # From here on each end of a band is an inequality of its own: matrix @ step >= floor.
    ends = np.flatnonzero(np.isfinite(slack))
    source, sign = ends % len(lower), np.where(ends < len(lower), 1.0, -1.0)
    matrix, floor = directions[source] * sign[:, None], np.append(lower, -upper)[ends]
    found, conflict = _least_distance(matrix, floor, slack[ends], radius)
    return found, np.unique(source[conflict]), multipliers


def _least_distance(
    matrix: Array, floor: Array, slack: Array, radius: float
) -> tuple[Array | None, Array]:
    """Return the shortest step with ``matrix @ step >= floor``, or None and a conflict.

    This is the least-distance method of Lawson and Hanson (1974), by non-negative least squares. It
    starts with the inequalities of least ``slack`` where daqp stopped, and adds any it violates.
    """
    rank = matrix.shape[1]
    batch = rank + 8
    working = np.union1d(np.argsort(np.abs(slack))[:batch], np.argsort(slack)[:batch])
    while True:
        multipliers = _multipliers(matrix[working], floor[working])
        active = working[multipliers > 0]
        if _contradicts(matrix[working], floor[working], multipliers, radius):
            return None, active
        step = np.linalg.lstsq(matrix[active], floor[active], rcond=CANCELLED)[0]
        slack = matrix @ step - floor
        missed = np.flatnonzero(slack < -allowed_miss(step))
        if not len(missed) and is_within(step, radius):
            return step, missed
        missed = np.setdiff1d(missed, working)
        if not len(missed):
            return _by_other_solvers(matrix, floor, radius), np.arange(len(floor))
        working = np.append(working, missed[np.argsort(slack[missed])[:batch]])


def _by_other_solvers(matrix: Array, floor: Array, radius: float) -> Array | None:
    """Settle ``matrix @ step >= floor`` by PIQP, or else HiGHS, once the quick solvers fail."""
    step, multipliers = _piqp(sparse.csr_array(matrix), floor, np.full(len(floor), np.inf), 250)
    if _meets(matrix, floor, step, radius):
        return step
    if _contradicts(matrix, floor, multipliers, radius):
        return None
    return any_feasible_step(matrix, floor, radius)


def _multipliers(matrix: Array, floor: Array) -> Array:
    """Return rescaled multipliers: the shortest step's, or ones that prove infeasibility."""
    system = np.vstack([matrix.T, floor / max(floor.max(), SOLVER_TOLERANCE)])
    try:
        return nnls(system, np.eye(len(system))[-1], maxiter=30 * len(floor))[0]
    except RuntimeError:  # It ran out of iterations, which leaves the question to other solvers.
        return np.zeros(len(floor))


def _contradicts(matrix: Matrix, floor: Array, multipliers: Array, limit: Limit) -> bool:
    """Tell whether the weighted sum of the inequalities is one that no allowed step meets."""
    multipliers = np.where(np.isfinite(multipliers) & (multipliers > 0), multipliers, 0)
    needed, direction = multipliers @ np.where(multipliers, floor, 0), multipliers @ matrix
    if (length := np.linalg.norm(direction)) <= CANCELLED * multipliers.sum():
        return bool(needed > 0)
    return bool(needed > (np.abs(direction) @ limit if np.ndim(limit) else length * limit))


def _meets(matrix: Matrix, floor: Array, step: Array, limit: Limit) -> bool:
    return is_within(step, limit) and bool((matrix @ step - floor).min() >= -allowed_miss(step))


def is_within(step: Array, limit: Limit) -> bool:
    """Tell whether a step is allowed."""
    size = np.abs(step) if np.ndim(limit) else np.linalg.norm(step)
    return bool(np.all(size <= limit * (1 + LIMIT_TIE)))


def any_feasible_step(matrix: Matrix, floor: Array, limit: Limit = np.inf) -> Array | None:
    """Ask HiGHS for an allowed step with ``matrix @ step >= floor``. It may not be the shortest.

    It maximises the least slack. If that is negative, its multipliers prove that there is no step.
    """
    rank = matrix.shape[1]
    limit = limit if np.all(limit < RULED_OUT) else np.minimum(limit, np.full(rank, RULED_OUT))
    cells = sparse.hstack([-MAGNIFIED * sparse.csr_array(matrix), np.ones((len(floor), 1))])
    step = np.zeros(rank)
    for unit in UNITS:
        ends = np.column_stack([-limit - step, limit - step]) / (unit * MAGNIFIED)
        found = linprog(
            np.append(np.zeros(rank), -1),
            cells,
            (matrix @ step - floor) / unit,
            bounds=[*ends, (None, 1e-3)],
            method="highs" if rank < WARM_START_RANK else "highs-ipm",
            options={"time_limit": TIME_LIMIT},
        )
        if not found.success:  # The program always has a solution, so HiGHS has failed.
            break
        if _meets(matrix, floor, step := step + unit * MAGNIFIED * found.x[:-1], limit):
            return step
        if _contradicts(matrix, floor, -found.ineqlin.marginals, limit):
            return None
    raise RuntimeError(
        f"No solver could tell within {TIME_LIMIT:g} s whether {len(floor):,} nearly dependent "
        f"inequalities in {rank:,} dimensions can all hold, so the greatest depth is unknown. "
        "Drop columns that are nearly collinear, or use other rows or draws."
    )


def allowed_miss(step: Array) -> float:
    """Return the violation of an inequality that the solver and rounding explain."""
    return 2 * SOLVER_TOLERANCE + CANCELLED * float(np.linalg.norm(step))


class SparseSteps:
    """Finds the shortest step for one set of sparse directions and a series of similar bounds.

    No entry of the step may exceed its own entry of ``limits``. PIQP solves it. If that fails, a
    linear program minimises the largest violation, and its multipliers may prove infeasibility.
    They are kept, as they often do so for the next bounds too.

    Where large groupings cross, PIQP's work grows with the cube of their size. It is then given
    only the inequalities that nearly bind at a `RoughSteps` answer, and any that it goes on to
    violate. If some of the inequalities conflict, all do, and a shortest step for some that meets
    all is the shortest for all. So the result is the same.
    """

    def __init__(self, directions: sparse.csr_array, limits: Array) -> None:
        self._directions, self._limits = directions, limits
        self._ends = sparse.vstack([directions, -directions], format="csr")
        self._multipliers = np.zeros(2 * directions.shape[0])
        self._rough = RoughSteps(directions, limits) if is_tangled(directions) else None

    def __call__(self, lower: Array, upper: Array) -> Array | None:
        ends, limits = self._ends, self._limits
        if np.all((lower <= 0) & (upper >= 0)):
            return np.zeros(len(limits))
        lower, upper = lower - SOLVER_TOLERANCE, upper + SOLVER_TOLERANCE
        floor = np.append(lower, -upper)
        if _contradicts(ends, floor, self._multipliers, limits):
            return None
        if self._rough is None:
            return self._exactly(lower, upper)
        for step, multipliers in self._rough(lower, upper):
            if _contradicts(ends, floor, multipliers, limits):
                self._multipliers = multipliers
                return None
            slack = ends @ step - floor
        working = slack < max(slack.min(), 0) + NEARLY_BINDING
        while True:
            some = np.where(working, floor, -np.inf)
            found = self._exactly(some[: len(lower)], -some[len(lower) :])
            if found is None:
                return None
            if _meets(ends, floor, found, limits):
                self._rough.keep_last()
                return found
            working |= ends @ found - floor < NEARLY_BINDING

    def _exactly(self, lower: Array, upper: Array) -> Array | None:
        directions, ends, limits = self._directions, self._ends, self._limits
        floor = np.append(lower, -upper)
        if _meets(ends, floor, step := _piqp(directions, lower, upper, 40, limits)[0], limits):
            return step
        # The last variable is added to every inequality, and is minimised.
        widened = sparse.hstack([ends, np.ones((len(floor), 1))], format="csr")
        roomy, self._multipliers = _piqp(
            widened, floor, np.full(len(floor), np.inf), 100, np.append(limits, np.inf), True
        )
        if _contradicts(ends, floor, self._multipliers, limits):
            return None
        for step in (_piqp(directions, lower, upper, 250, limits)[0], roomy[:-1]):
            if _meets(ends, floor, step, limits):
                return step
        return any_feasible_step(ends[np.isfinite(floor)], floor[np.isfinite(floor)], limits)


def _piqp(
    matrix: sparse.csr_array,
    lower: Array,
    upper: Array,
    iterations: int,
    limits: Array | None = None,
    linear: bool = False,
) -> tuple[Array, Array]:
    """Return the shortest step within the bounds, and the multipliers of the lower bounds.

    ``limits`` bounds the size of each entry. With ``linear``, the step's last entry is minimised
    instead of its length.
    """
    import piqp  # Here, so that an installation which only scores saved models needs no solver.

    step, multipliers = np.zeros(matrix.shape[1]), np.zeros(len(lower))
    rows = np.isfinite(lower) | np.isfinite(upper)
    used = np.unique((matrix := matrix[rows]).indices)
    most = np.full(len(used), np.inf) if limits is None else limits[used]
    cost, least = np.zeros(len(used)), -most
    solver = piqp.SparseSolver()
    settings = solver.settings
    settings.eps_abs, settings.eps_rel, settings.max_iter = SOLVER_TOLERANCE, 0, iterations
    if linear:
        cost[-1], least[-1] = 1, -1e-3
        settings.eps_abs = settings.eps_duality_gap_abs = SOLVER_TOLERANCE / 100
        settings.eps_duality_gap_rel = 1e-4
    squares = sparse.identity(len(used), format="csc") * (not linear)
    inequalities = sparse.csc_matrix(matrix[:, used])
    bounds = {"h_l": lower[rows], "h_u": upper[rows], "x_l": least, "x_u": most}
    solver.setup(squares, cost, G=inequalities, **bounds)
    solver.solve()
    step[used], multipliers[rows] = solver.result.x, solver.result.z_l
    return step, multipliers


@dataclass(frozen=True, eq=False)
class NearestPointOracle:
    """Finds the point ``centre + basis @ step`` with the shortest step that meets given bands.

    Every point must keep the predicates ``always_positive`` above zero, such as the gaps between
    ordered cutpoints, and those that are ``fixed`` at zero. No step is longer than ``radius``.

    With many group effects a length grows with their number. So ``limits`` then gives the greatest
    size of each entry of a step, as a multiple of ``radius``.
    """

    basis: Matrix
    centre: Array
    always_positive: Predicates | None = None
    fixed: Predicates | None = None
    radius: float = np.inf
    limits: Array | None = None

    @classmethod
    def of(cls, posterior: LinearDraws, centre: Array, always_positive: Predicates | None) -> Self:
        """Return the oracle for all the hypotheses that a posterior allows."""
        oracle = cls(posterior.basis, centre, always_positive)
        if (residuals := posterior.residuals) is not None:
            own, common = sparse.diags_array(residuals.sd, format="csr"), posterior.basis.shape[1]
            oracle = replace(
                oracle,
                basis=sparse.hstack([sparse.csr_array(posterior.basis), own], format="csr"),
                fixed=LinearPredicates(residuals.sums, -residuals.totals),
                # The common coefficients together keep within a length of `radius`.
                limits=np.append(np.full(common, max(common, 1) ** -0.5), np.ones(len(centre))),
            )
        if not (required := oracle.always_positive or oracle.fixed):
            return oracle
        # The centre must be allowed itself, so that there is a point within every radius.
        allowed = oracle(required.take(slice(0)))(Band(np.empty(0), np.empty(0)))
        return oracle if allowed is None else replace(oracle, centre=allowed)

    def reaches(self, point: Array) -> bool:
        """Tell whether a point in the span of a dense basis is within the radius."""
        scale = np.linalg.norm(self.basis, axis=1) + 1e-300
        gap = (point - self.centre) / scale
        return is_within(np.linalg.lstsq(self.basis / scale[:, None], gap)[0], self.radius)

    def __call__(self, predicates: Predicates) -> Callable[[Band], Array | None]:
        """Return a function that finds the nearest point within any bands on these predicates."""
        nothing = predicates.take(slice(0))
        gaps, fixed = self.always_positive or nothing, self.fixed or nothing
        every = linear(stack([predicates, gaps, fixed]))
        matrix = sparse.csr_array(every.matrix) if sparse.issparse(self.basis) else every.matrix
        white, start = matrix @ self.basis, every.at(self.centre)
        sd = np.sqrt((white * white).sum(axis=1))
        sd[sd == 0] = 1
        if isinstance(white, np.ndarray):
            shortest_step: Callable[..., Array | None] = ShortestSteps(
                white / sd[:, None], self.radius
            )
        else:
            assert self.limits is not None
            limits = min(self.radius, RULED_OUT) * self.limits
            shortest_step = SparseSteps(sparse.diags_array(1 / sd, format="csr") @ white, limits)
        least, zeros = LEAST_GAP * sd[len(predicates) :][: len(gaps)], np.zeros(len(fixed))

        def find(band: Band) -> Array | None:
            lower = np.concatenate([band.lower, least, zeros])
            upper = np.concatenate([band.upper, np.full(len(gaps), np.inf), zeros])
            step = shortest_step((lower - start) / sd, (upper - start) / sd)
            return None if step is None else self.centre + self.basis @ step

        return find
