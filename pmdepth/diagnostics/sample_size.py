"""`sample_size`: the draws and rows that guarantee a wanted accuracy of depth."""

import math
from typing import Any, NamedTuple, Self

import pandas as pd

from pmdepth.core import bounds
from pmdepth.diagnostics.arguments import require_share
from pmdepth.diagnostics.table import table
from pmdepth.diagnostics.uncertainty import effective_draws
from pmdepth.fit.linear import LinearProblem
from pmdepth.fit.median import as_problem
from pmdepth.fit.problem import Problem
from pmdepth.progress import with_progress


class SampleSizes(NamedTuple):
    """A problem's effective draws, rows and predicates per row, for Theorems 14, 17 and 19."""

    draws: float
    rows: int
    per_row: int
    row_bound: bounds.RowSampleBound

    @classmethod
    def of(cls, problem: Problem) -> Self:
        if not isinstance(problem, LinearProblem):
            raise ValueError(
                "The theory's bounds rest on the VC dimension of linear hypotheses and on an exact "
                "search, and this model is not linear. Use depth_mcse and depth_heldout in "
                "pmd.compare."
            )
        draws, per_row = effective_draws(problem), problem.subset.per_row
        # A value can be too low or too high, so it counts as two cuts.
        cuts = per_row * (1 if problem.predicates == "decision" else 2)
        row_bound = bounds.RowSampleBound(problem.posterior.rank, cuts)
        return cls(draws, len(problem.data.design), per_row, row_bound)

    def share_error(self, failure: float) -> float:
        """Bound the error of every share on every row at once, with probability 1 - ``failure``."""
        return bounds.share_error(self.draws, self.rows * self.per_row, failure)

    def missed(self, failure: float) -> float:
        """Bound the share of new rows on which a depth counted on these rows may not hold."""
        return self.row_bound.missed(self.rows, failure)

    def needed(self, error: float, delta: float, prob: float, n_draws: int) -> list[int]:
        """Return the rows, effective draws and draws that keep the error of a depth to ``error``.

        That holds with probability ``prob`` on all but ``delta`` of new rows. Further draws are
        assumed to have the same effective sample size per draw as the present ``n_draws``.
        """
        failure = (1 - prob) / 2
        rows = self.row_bound.rows_needed(delta, failure)
        effective = bounds.draws_needed(error, max(rows, self.rows) * self.per_row, failure)
        return [rows, effective, math.ceil(effective * n_draws / self.draws)]


@with_progress("Sample size")
def sample_size(
    fit: Any,
    X: Any = None,
    *,
    accuracy: float = 0.02,
    delta: float = 0.05,
    prob: float = 0.95,
    **kwargs: Any,
) -> pd.DataFrame:
    """Say how many draws and unlabelled rows guarantee a wanted accuracy of depth.

    This inverts Theorems 17 and 19 of Gilad-Bachrach and Burges (2013). They hold for the worst
    posterior, so far fewer usually suffice. ``depth_mcse`` in :func:`compare` is the actual error.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    accuracy : float, default 0.02
        The error in depth to allow.
    delta : float, default 0.05
        The share of new rows on which the accuracy may fail.
    prob : float, default 0.95
        The probability that the guarantee holds.
    X, **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        The ``rows``, the ``effective_draws``, and the ``draws`` that give those at the present
        efficiency. The columns are what you ``have``; ``for_depth``, enough to estimate every
        hypothesis's depth within ``accuracy``; and ``for_median``, enough for the median's true
        depth to be within ``accuracy`` of the greatest.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    >>> table = pmd.sample_size(draws, np.eye(2), family="bernoulli", accuracy=0.05)
    >>> table["for_depth"][["rows", "effective_draws"]].to_dict()
    {'rows': 1102, 'effective_draws': 2278}
    """
    for name, value in {"accuracy": accuracy, "delta": delta, "prob": prob}.items():
        require_share(value, name)
    if min(accuracy, delta) < 1e-6:
        raise ValueError("accuracy and delta must be 1e-6 or more: no sample is large enough.")
    problem = as_problem(fit, {"X": X, **kwargs})
    sizes, n_draws = SampleSizes.of(problem), problem.data.draws[..., 0].size
    columns = {
        "have": [sizes.rows, round(sizes.draws), n_draws],
        "for_depth": sizes.needed(accuracy, delta, prob, n_draws),
        "for_median": sizes.needed(accuracy / 2, delta, prob, n_draws),
    }
    notes = [
        f"Enough for an accuracy of {accuracy:g} on all but {100 * delta:g}% of new rows, with "
        f"probability {prob:g}. The rows must be drawn independently, like the new ones, and need "
        "no labels. The theorems take independent draws, so for others the figures are approximate."
    ]
    frame = pd.DataFrame(columns, index=["rows", "effective_draws", "draws"])
    return table(frame, notes, dict.fromkeys(frame, ","))
