"""The problem of a linear predictor, whose median is found exactly."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.centre import centre
from pmdepth.core.chains import effective_size
from pmdepth.core.depth import count_set_aside
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.groups import COMMON_SHARE, MOST_COMMON, GroupUsage
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.nearest import NearestPointOracle
from pmdepth.core.outliers import MAX_RANK
from pmdepth.core.predicates import (
    MOST_DENSE,
    LinearPredicates,
    Predicates,
    linear,
)
from pmdepth.core.region import AT_THE_MEAN, RADIUS, deepest_inside
from pmdepth.core.search import Search, Solution
from pmdepth.core.trimming.draws_problem import DrawsProblem
from pmdepth.core.trimming.search import TrimmedPoint, deepest_trimmed, seems_to_reach
from pmdepth.fit.problem import Problem
from pmdepth.model.linear_predictor import no_design


@dataclass(frozen=True, eq=False)
class LinearProblem(Problem):
    """A problem whose rows have a design, so that the points of any depth form a polytope."""

    def __post_init__(self) -> None:
        size = self.data.coefficients.size
        if size > MAX_RANK and (self.delta or self.max_terms is not None):
            raise ValueError(
                f"The model has {size:,} coefficients, and the limit with delta, max_terms or "
                f"plot_terms is {MAX_RANK:,}. Leave those out."
            )

    @cached_property
    def posterior(self) -> LinearDraws:
        """The draws of all chains, with their weights, moments and whitening basis."""
        return LinearDraws.of(self.data.draws, self.data.weights, self.groups)

    def solve(self, report: Report = silent) -> Solution:
        """Find the deepest point near the centre, on all terms; of several, the nearest."""
        posterior, mean = self.posterior, self.posterior.origin
        count = count_set_aside(self.delta, len(self.data.design))
        search = Search(posterior, self.blocks(report), self.kind, self.subset)

        def within(radius: float) -> NearestPointOracle:
            return replace(self.oracle, radius=radius)

        def deepest(radius: float) -> Solution:
            found = search.deepest(within(radius))
            return self.trimmed(found.point, count, within(radius), report) if count else found

        def may_reach(radius: float, level: float) -> bool:
            if count:
                return seems_to_reach(self._trimmable(within(radius), report), count, level)
            return search.may_reach(within(radius), level)

        size = partial(effective_size, posterior, self.chains, self.subset)
        best = deepest_inside(posterior, deepest, may_reach, size)
        # The mean of a very skewed posterior can lie outside the radius. It is always a candidate.
        if not count and search.depth_at_most(mean) > best.depth + SHARE_TIE:
            other = search.deepest(lambda predicates: lambda band: mean)
        elif count and not within(RADIUS).reaches(mean):
            other = self.solution(
                TrimmedPoint.of(self._trimmable(self.oracle, report), count, mean)
            )
        else:
            return best
        deeper = other.depth > best.depth + SHARE_TIE
        return other._replace(exact=best.exact, notes=(AT_THE_MEAN,)) if deeper else best

    def trimmed(
        self, start: Array, count: int, oracle: NearestPointOracle, report: Report = silent
    ) -> Solution:
        """Seek the deepest point on all but ``count`` rows. ``oracle`` must allow ``start``."""
        best, exact, account = deepest_trimmed(
            self._trimmable(oracle, report), count, start, report
        )
        return self.solution(best)._replace(exact=exact, notes=(account,))

    def _trimmable(self, oracle: NearestPointOracle, report: Report) -> DrawsProblem:
        return DrawsProblem(**vars(self.kept_rows(oracle, report)))

    @cached_property
    def oracle(self) -> NearestPointOracle:
        """The solver for the point nearest the robust centre, given bounds on the predicates."""
        return NearestPointOracle.of(
            self.posterior, centre(self.posterior, self.subset), self._cutpoint_gaps()
        )

    @cached_property
    def groups(self) -> GroupUsage | None:
        """How the rows use the coefficients, if these are many group effects; otherwise None."""
        names, design = self.data.coefficients, self.data.design
        # The searches with delta or max_terms need all the coefficients whitened.
        if names.size <= MOST_DENSE or self.delta or self.max_terms is not None:
            return None
        counts = np.sum(design.in_blocks(lambda block: (block.matrix != 0).sum(axis=0)), axis=0)
        usage = counts[self.data.columns.layout.columns] / len(design)
        if np.sort(usage)[:-MOST_COMMON].sum() > COMMON_SHARE * names.size:
            return None
        return GroupUsage(usage, names.positions)

    def _cutpoint_gaps(self) -> Predicates | None:
        """Return the gaps between an ordinal model's cutpoints, which must stay positive."""
        if not self.data.family.ordered:
            return None
        first = linear(self.subset.take_dense(np.arange(1)))
        gaps = LinearPredicates(first.matrix[:-1] - first.matrix[1:], -np.diff(first.offset))
        spread = self.posterior.spread(gaps)
        return gaps.take((spread.mean > 0) & ~spread.constant)


def with_design(problem: Problem, what: str) -> LinearProblem:
    """Return a problem whose predictor is linear. For any other, refuse ``what`` needs that."""
    if not isinstance(problem, LinearProblem):
        raise no_design(what)
    return problem
