"""How near a counted depth is to the true one, and the sample sizes that bring it nearer."""

from __future__ import annotations

import math
from typing import NamedTuple

from pmdepth.core import bounds
from pmdepth.fit.problem import Problem
from pmdepth.fit.statistics.uncertainty import effective_draws


class SampleSizes(NamedTuple):
    """The sizes of a problem, as Theorems 14, 17 and 19 count them."""

    draws: float
    rows: int
    per_row: int
    row_bound: bounds.RowSampleBound

    @classmethod
    def of(cls, problem: Problem) -> SampleSizes:
        """Measure a problem. Its draws count as their effective number."""
        draws, per_row = effective_draws(problem), problem.subset.per_row
        # A value can be too low or too high, so it counts as two cuts.
        cuts = per_row * (1 if problem.predicates == "decision" else 2)
        return cls(
            draws,
            len(problem.data.design),
            per_row,
            bounds.RowSampleBound(problem.posterior.rank, cuts),
        )

    def share_error(self, failure: float) -> float:
        """Bound the error of the shares on all rows at once, but for a chance of ``failure``."""
        return bounds.share_error(self.draws, self.rows * self.per_row, failure)

    def missed(self, failure: float) -> float:
        """Bound the share of new rows on which a depth counted on these rows may not hold."""
        return self.row_bound.missed(self.rows, failure)

    def needed(self, error: float, delta: float, prob: float, n_draws: int) -> list[int]:
        """Return the rows, effective draws and draws that keep the error of a depth to ``error``.

        That holds with probability ``prob`` on all but ``delta`` of new rows. The draws are as
        efficient as the ``n_draws`` at hand.
        """
        failure = (1 - prob) / 2
        rows = self.row_bound.rows_needed(delta, failure)
        effective = bounds.draws_needed(error, max(rows, self.rows) * self.per_row, failure)
        return [rows, effective, math.ceil(effective * n_draws / self.draws)]
