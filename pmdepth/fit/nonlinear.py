"""The problem of a predictor that is not linear, whose median is found by a local search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.chains import effective_size
from pmdepth.core.depth import count_set_aside, depths_of_draws
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.local import LocalOracle, local_centre
from pmdepth.core.region import RADIUS, deepest_inside
from pmdepth.core.scales import ParameterScale
from pmdepth.core.search import Search, Solution, among
from pmdepth.core.subset import sampled_predicates
from pmdepth.core.trimming.search import REFITS, TrimmedPoint, refitted
from pmdepth.fit.problem import Problem, marginal_median

LOCAL = (
    "The model is not linear in its parameters, so the search is local: the depth is that of "
    "these parameters, but others may be deeper."
)


@dataclass(frozen=True, eq=False)
class NonlinearProblem(Problem):
    """A problem that has only values. Its median is exact only if it is as deep as the vote."""

    def solve(self, report: Report = silent) -> Solution:
        """Search from the centre. Any estimator that is deeper than the result takes its place."""
        count = count_set_aside(self.delta, len(self.data.design))
        found = self._trimmed(count, report) if count else self._on_all_rows(report)
        return found if found.exact else found._replace(notes=(*found.notes, LOCAL))

    def estimators(self) -> dict[str, Callable[[], Array | str]]:
        """Add the deepest draw, and make the two averages values that the parameters can take."""
        return super().estimators() | {
            "mean": lambda: self.scale.mended(self.posterior.mean),
            "marginal_median": lambda: self.scale.mended(marginal_median(self.posterior)),
            "deepest_draw": lambda: self.deepest_draw,
        }

    @cached_property
    def scale(self) -> ParameterScale:
        """The values that the parameters may take, and an unconstrained scale for them."""
        return ParameterScale.of(self.posterior.draws, self.data.coefficients.positions)

    @cached_property
    def deepest_draw(self) -> Array:
        """The draw of greatest depth."""
        posterior, blocks = self.posterior, self.blocks()
        count = count_set_aside(self.delta, len(self.data.design))
        # One pass counts the decisions of every draw. For values a search is quicker.
        if count or self.predicates == "decision":
            return posterior.draws[depths_of_draws(posterior, blocks, self.kind, count).argmax()]
        search = Search(posterior, blocks, self.kind, self.subset)
        return search.deepest(among(posterior.draws)).point

    @cached_property
    def _oracle(self) -> LocalOracle:
        rows = sampled_predicates(self.posterior, self.subset)
        return LocalOracle(self.posterior, local_centre(self.posterior, rows, self.scale), RADIUS)

    def _on_all_rows(self, report: Report) -> Solution:
        posterior, oracle = self.posterior, replace(self._oracle, reached=[])
        search = Search(posterior, self.blocks(report), self.kind, self.subset)
        best = deepest_inside(
            posterior,
            lambda radius: search.deepest(replace(oracle, radius=radius)),
            lambda radius, level: search.may_reach(replace(oracle, radius=radius), level),
            partial(effective_size, posterior, self.chains, self.subset),
        )
        for rivals in () if search.is_ceiling(best.depth) else (posterior.draws, self._rivals()):
            if search.may_reach(among(rivals), best.depth + 3 * SHARE_TIE):
                found = search.deepest(among(rivals))
                best = found if found.depth > best.depth + SHARE_TIE else best
        return best._replace(exact=search.is_ceiling(best.depth))

    def _trimmed(self, count: int, report: Report) -> Solution:
        """Set aside the worst rows of a few starts, search on the rest, and choose them again."""
        rows = self.kept_rows(replace(self._oracle, reached=[]), report)
        starts = [self._oracle.centre, self._on_all_rows(report).point]
        found = [refitted(rows, TrimmedPoint.of(rows, count, x), REFITS, 1) for x in starts]
        found += [TrimmedPoint.of(rows, count, x) for x in (self.deepest_draw, *self._rivals())]
        best = max(found, key=lambda each: each.depth)
        at_ceiling = best.depth >= rows.trimmed_ceiling(count) - SHARE_TIE
        return self.solution(best)._replace(exact=at_ceiling)

    def _rivals(self) -> Array:
        """Return those of the usual estimators that are allowed values of the parameters."""
        found = (find() for name, find in self.estimators().items() if name != "deepest_draw")
        points = [x for x in found if not isinstance(x, str) and self.scale.allows(x)]
        return np.array([self.posterior.origin, *points])
