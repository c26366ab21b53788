"""The search for the deepest linear hypothesis when some rows may be set aside (Definition 3).

If the rows to keep are given, `core.search.deepest` solves it. Choosing them is NP-hard, and so is
choosing a class on rows where several reach the level. Heuristics come first. The rest of the
budget goes to improving on their best point, or to proving that no point is deeper.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import bisect
from pmdepth.core.trimming.conflicts import ConflictSearch
from pmdepth.core.trimming.constraints import TOLERATED_MISS, RowConstraints, best_options

#: The widths in `minimise_misses`, relative to the median violation, and the iterations at each.
WIDTHS, ITERATIONS = (1.0, 0.3, 0.1, 0.03), 20
#: A small ridge penalty on the step, which keeps it finite if the rows are linearly separable.
STEP_PENALTY = 1e-4
#: The first guess bisects this many levels, from the starting point's depth to the ceiling.
GRID = 128
#: The most times that the point is refitted on the kept rows, and the kept rows chosen again.
REFITS = 20
#: The most times that the best point is improved on, each by at least one level.
IMPROVEMENTS = 30
#: Past so many rows, or cells of their inequalities, guesses are made on a sample of the rows.
SAMPLE_ROWS, SAMPLE_CELLS = 5_000, 2**22
#: `seems_to_reach` has this share of the usual budget of quadratic programs.
BRIEF = 0.05

AT_CEILING = "The depth is exact: it equals the vote's own, which no hypothesis exceeds."


class RefittedProblem(Protocol):
    """What it takes to choose the rows to set aside, and to search again on the rest."""

    def depths(self, point: Array, count: int) -> Array:
        """Return a point's depth on each row. Past the ``count`` lowest, a lower bound will do."""

    def deepest_on(self, kept: Array, guide: Array) -> Array:
        """Return the deepest point on the kept rows, whose positions come shallowest first.

        Of several such points it is the nearest to the centre. Where a row allows several classes,
        the choice follows the point ``guide``.
        """


class TrimmedProblem(RefittedProblem, Protocol):
    """What the search needs of its rows and its hypotheses. Draws and votes each provide it."""

    def __len__(self) -> int:
        """Return the number of rows."""

    @property
    def cells(self) -> int:
        """How many numbers `constraints` holds for each row."""

    def take(self, which: Array) -> TrimmedProblem:
        """Select rows by position, keeping the centre."""

    def trimmed_ceiling(self, count: int) -> float:
        """Return the ceiling, which no depth exceeds, with the ``count`` worst rows set aside."""

    def constraints(self, level: float) -> RowConstraints:
        """Return the inequalities that a step must meet to reach a level."""

    def point(self, step: Array) -> Array:
        """Return the point that lies a step away from the centre."""


class TrimmedPoint(NamedTuple):
    """A point, and its depth with some rows set aside."""

    point: Array
    depth: float
    aside: Array  # The positions of the rows set aside, the shallowest first.
    kept: Array  # Those of the other rows, in the same order.

    @classmethod
    def of(
        cls, problem: RefittedProblem, count: int, point: Array, first: Array | None = None
    ) -> TrimmedPoint:
        """Set aside a point's ``count`` worst rows. Among ties, prefer the rows in ``first``."""
        depths = problem.depths(point, count + 1)
        later = ~np.isin(np.arange(len(depths)), [] if first is None else first)
        order = np.lexsort((later, depths))
        return cls(point, float(depths[order[count]]), order[:count], order[count:])


class TrimmedResult(NamedTuple):
    """The best point found, whether it is proved deepest, and a sentence that says how."""

    best: TrimmedPoint
    exact: bool
    account: str


def deepest_trimmed(
    problem: TrimmedProblem, count: int, plain: Array, report: Report
) -> TrimmedResult:
    """Seek the deepest point on all but ``count`` rows. It is never shallower than ``plain``."""
    size, ceiling = len(problem), problem.trimmed_ceiling(count)
    best = TrimmedPoint.of(problem, count, plain)
    sample, aside = _sampled(problem, count)
    most, proved, budget = len(sample), False, ""
    if best.depth < ceiling - SHARE_TIE and size <= most:
        best, proved, budget = _improved(problem, count, best, ceiling, report)
    elif best.depth < ceiling - SHARE_TIE:
        start = TrimmedPoint.of(sample, aside, plain)
        guess, _, budget = _improved(sample, aside, start, sample.trimmed_ceiling(aside), report)
        best = _deeper(best, TrimmedPoint.of(problem, count, guess.point))
    # A refit takes a pass or two over all rows, so with many rows stop once depth stops rising.
    best = refitted(problem, best, REFITS, must_gain_below=ceiling if size > most else 0)

    if best.depth >= ceiling - SHARE_TIE:
        return TrimmedResult(best, True, AT_CEILING)
    if proved:
        account = "The depth is exact: no hypothesis of the class is deeper, by proof."
        return TrimmedResult(best, True, account)
    where = f" on a sample of {most:,} rows" if size > most else ""
    account = (
        f"The depth is not certified: it is the best that a heuristic found{where} within its "
        f"budget of {budget}. No hypothesis exceeds {ceiling:.4f}."
    )
    return TrimmedResult(best, False, account)


def seems_to_reach(problem: TrimmedProblem, count: int, level: float) -> bool:
    """Tell whether a brief search finds a point of this depth on all but ``count`` rows."""
    problem, count = _sampled(problem, count)
    if level > problem.trimmed_ceiling(count) + SHARE_TIE:
        return False
    constraints = problem.constraints(level)
    guess = minimise_misses(constraints, count, np.zeros(constraints.rank))
    return (
        ConflictSearch(constraints.rank, count, silent, BRIEF).reach(constraints, guess) is not None
    )


def _sampled(problem: TrimmedProblem, count: int) -> tuple[TrimmedProblem, int]:
    """Return as many of the rows as guesses are made on, and how many of those to set aside."""
    size, most = len(problem), max(min(SAMPLE_ROWS, SAMPLE_CELLS // problem.cells), 2)
    if size <= most:
        return problem, count
    which = np.sort(np.random.default_rng(0).choice(size, most, replace=False))
    return problem.take(which), count * most // size


def _improved(
    problem: TrimmedProblem, count: int, best: TrimmedPoint, ceiling: float, report: Report
) -> tuple[TrimmedPoint, bool, str]:
    """Return a point at least as deep as ``best``, whether it is proved best, and a budget text."""
    floor = best.depth
    centre = np.zeros(problem.constraints(floor).rank)

    def guess(level: float) -> Array | None:
        if level <= floor:
            return centre
        constraints = problem.constraints(level)
        step = minimise_misses(constraints, count, centre)
        return step if constraints.missed(step) <= count else None

    def at_step(step: Array) -> TrimmedPoint:
        return refitted(problem, TrimmedPoint.of(problem, count, problem.point(step)), 1)

    step = bisect(np.linspace(floor, ceiling, GRID + 1), guess, report)
    best = _deeper(best, at_step(step))

    conflicts = ConflictSearch(len(centre), count, report)
    for _ in range(IMPROVEMENTS):
        if best.depth >= ceiling - SHARE_TIE:
            break
        constraints = problem.constraints(best.depth + 3 * SHARE_TIE)
        guesses = [minimise_misses(constraints, count, start) for start in (step, centre)]
        reached = conflicts.reach(constraints, min(guesses, key=constraints.missed))
        higher = best if reached is None else at_step(reached)
        if reached is None or higher.depth <= best.depth:
            break
        best, step = higher, reached
    return best, conflicts.proved, conflicts.budget()


def refitted(
    problem: RefittedProblem, best: TrimmedPoint, times: int, must_gain_below: float = 0
) -> TrimmedPoint:
    """Find the deepest point on the kept rows and choose those again, up to so many times.

    It stops once the rows stay the same, or a depth under ``must_gain_below`` has not risen.
    """
    for _ in range(times):
        before, point = best, problem.deepest_on(best.kept, best.point)
        best = TrimmedPoint.of(problem, len(before.aside), point, before.aside)
        # A point exactly on a row's cut can be deeper than any that keeps `decisions.MARGIN` away.
        if best.depth < before.depth - SHARE_TIE:
            return before
        stalled = best.depth < min(before.depth + SHARE_TIE, must_gain_below - SHARE_TIE)
        if stalled or np.isin(best.aside, before.aside).all():
            break
    return best


def _deeper(first: TrimmedPoint, second: TrimmedPoint) -> TrimmedPoint:
    return second if second.depth > first.depth + SHARE_TIE else first


def minimise_misses(constraints: RowConstraints, allowance: int, start: Array) -> Array:
    """Minimise a smoothed count of missed rows, and stop once at most ``allowance`` are missed.

    A convex loss would be dominated by the farthest rows, which are the ones to set aside. This
    one is bounded, so a row that is out of reach has no influence. The smoothing narrows in stages.
    """
    best, least = start, constraints.missed(start)
    room = constraints.room(start).max(axis=1)
    misses = -room[np.isfinite(room) & (room < -TOLERATED_MISS)]
    step = start
    for width in np.median(misses) * np.array(WIDTHS) if len(misses) else ():
        if least <= allowance:
            break
        options = {"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS}
        found = minimize(
            _smoothed, step / width, (constraints, width), "L-BFGS-B", jac=True, options=options
        )
        step = width * found.x * _shortening(found.x, constraints.radius / width)
        if (missed := constraints.missed(step)) < least:
            best, least = step, missed
    return best


def _shortening(step: Array, radius: float) -> float:
    """Return the factor that brings a step within the radius."""
    length = float(np.linalg.norm(step))
    return radius / length if length > radius else 1.0


def _smoothed(scaled: Array, constraints: RowConstraints, width: float) -> tuple[float, Array]:
    """Return the smoothed cost of the missed rows, and its gradient.

    A step that is too long is judged by the point where it leaves the radius.
    """
    factor = _shortening(scaled, constraints.radius / width)
    log_holds = log_expit(constraints.slack(factor * scaled * width) / width)
    by_option = constraints.by_option(log_holds, np.add, 0.0)
    met = np.exp(by_option) * best_options(by_option) * constraints.cost[:, None]
    gradient = constraints.gradient(met.ravel()[constraints.option] * np.expm1(log_holds))
    if factor < 1:
        gradient = factor * (gradient - scaled * (scaled @ gradient) / (scaled @ scaled))
    loss = constraints.cost.sum() - met.sum() + STEP_PENALTY * scaled @ scaled / 2
    return loss, gradient + STEP_PENALTY * scaled
