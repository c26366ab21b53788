"""`depth` and `unbiased_depth`: how much of the posterior agrees with a given hypothesis."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.bounds import share_error
from pmdepth.core.depth import (
    count_rows,
    count_set_aside,
    delta_depth,
    require_delta,
    row_depths,
    trimmed_depths,
)
from pmdepth.core.kinds import DepthCounts
from pmdepth.diagnostics import votes
from pmdepth.diagnostics.arguments import read_problem_and_rows, require_share, row_options
from pmdepth.diagnostics.estimators import hypotheses, hypothesis
from pmdepth.fit.median import as_fit, solve
from pmdepth.fit.result import FittedModel
from pmdepth.messages import warn
from pmdepth.model.designs import with_blank_rows
from pmdepth.progress import progress, with_progress
from pmdepth.votes.result import VoteMedian

#: Ratios of two densities average 1. A mean this many standard errors from 1 gets a warning.
MAX_STANDARD_ERRORS = 6

#: The relative rounding error allowed in a density ratio that is computed from its logarithm.
RATIO_ROUNDING = 1e-9


@with_progress("Depth")
def depth(
    fit: Any,
    X: Any = None,
    *,
    point: Any = None,
    delta: float | None = None,
    pointwise: bool = False,
    **kwargs: Any,
) -> float | pd.Series:
    """Count the share of the posterior that agrees with a hypothesis on its worst row.

    This is Algorithm 1 of Gilad-Bachrach and Burges (2013).

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument.
    X : optional
        The rows to count on. By default, those that the median was found on.
    point : array, dict, Dataset or PredicateMedian, optional
        The hypothesis: a vector in the order of `summary`'s rows, or values by variable, such as
        ``pm.find_MAP`` returns. By default, the median.
    delta : float, optional
        Set aside the worst floor(delta x rows) rows (Definition 3). By default, the fit's own.
        It changes the count only: the median is not sought again.
    pointwise : bool, default False
        Return the depth on each row, none set aside.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    float or pandas.Series
        The Series has the index of the rows.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> draws = [[-1.0], [1.0], [2.0], [3.0]]
    >>> pmd.depth(draws, [[1.0]], family="bernoulli", point=[-5.0])
    0.25
    """
    finished = isinstance(fit, FittedModel | VoteMedian)
    if finished and point is None and _is_flat(X):
        raise TypeError(
            "X is one list of numbers, which could be rows or a hypothesis. For a hypothesis, "
            "write point=. For rows, pass a table, or name the hypothesis too with point=fit."
        )
    require_delta(delta or 0)
    if isinstance(fit, VoteMedian):
        record = votes.read_record(fit, {"X": X, **kwargs})
        rule = record.rules[fit.name] if point is None else record.rule(point, "point")
        shares = record.problem.votes
        by_row = pd.Series(shares.depths(rule.decided), index=shares.index, name="depth")
        delta = fit.delta if delta is None else delta
        return by_row if pointwise else float(delta_depth(by_row.to_numpy(), delta))
    problem, design = read_problem_and_rows(fit, X, kwargs)
    if point is None:
        point = fit if finished else solve(problem)
    model = hypothesis(problem, point, row_options(kwargs).new_groups)
    with progress("Depth", problem.progressbar) as report:
        blocks = problem.predictions([model], report, design)
        if pointwise:
            (depths,) = row_depths(problem.posterior, blocks, problem.kind)
            return with_blank_rows(pd.Series(depths, index=design.index, name="depth"), design)
        aside = count_set_aside(problem.delta if delta is None else delta, len(design))
        return float(trimmed_depths(problem.posterior, blocks, problem.kind, aside)[0])


def _is_flat(X: Any) -> bool:
    if isinstance(X, Mapping):
        return all(np.ndim(x) == 0 for x in X.values())
    if isinstance(X, list | tuple):
        return all(isinstance(x, Real) for x in X)
    return getattr(X, "ndim", None) == 1


class RowDepths(NamedTuple):
    """Each estimator's depth on each of a fit's rows, the median first.

    ``threshold`` is what a draw's probability or mean must exceed for it to vote positive. It is
    None where classes are not decided by a threshold, or the user gave the votes without one.
    """

    names: list[str]
    counted: DepthCounts
    index: pd.Index
    delta: float
    threshold: float | None

    @classmethod
    def of(cls, fit: Any, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> Self:
        """Count the estimators of a result, or of a trace and the ``arguments`` of `median`."""
        if isinstance(fit, VoteMedian):
            record = votes.read_record(fit, arguments)
            shares, rules = record.problem.votes, votes.rules_of(record, points)
            counts = votes.PluralityCounts.of(shares, (x.decided for x in rules.values()))
            return cls(list(rules), counts, shares.index, fit.delta, shares.threshold)
        fit, problem = as_fit(fit, arguments)
        new_groups = row_options(arguments).new_groups
        named, _ = hypotheses(problem, fit, points, new_groups, with_full_median=True)
        with progress("Counting", problem.progressbar) as report:
            blocks = problem.predictions(named.values(), report)
            counted = count_rows(problem.posterior, blocks, problem.kind)
        cut = problem.predicates == "decision" and not problem.data.family.unordered
        threshold = problem.threshold if cut else None
        return cls(list(named), counted, problem.data.design.index, problem.delta, threshold)


def checked_ratios(log_ratios: Array, cap: float | None) -> Array:
    """Return the density ratios. Refuse one above ``cap``, and warn if they do not average 1."""
    cure = "If log p lacks its normalising constant, pass that as log_evidence=, or use pmd.depth."
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(log_ratios)
        mean, error = ratios.mean(), ratios.std() / math.sqrt(ratios.size)
    if cap is not None and ratios.max() > cap * (1 + RATIO_ROUNDING):
        raise ValueError(
            f"A draw has the ratio {ratios.max():.4g}, above cap={cap:g}, so the bound would not "
            f"hold. Raise the cap. {cure}"
        )
    if not abs(mean - 1) <= MAX_STANDARD_ERRORS * error + RATIO_ROUNDING:
        warn(f"The ratios average {mean:.3g}, not 1, and the estimate is off by as much. {cure}")
    return ratios


@with_progress("Depth")
def unbiased_depth(
    fit: Any,
    X: Any = None,
    *,
    point: Any,
    cap: float | None = None,
    log_evidence: float = 0.0,
    prob: float = 0.95,
    pointwise: bool = False,
    **kwargs: Any,
) -> pd.Series | pd.DataFrame:
    """Estimate a hypothesis's depth without bias, from exact ratios of posterior to approximation.

    This is Definition 23 of Gilad-Bachrach and Burges (2013): the mean over draws of the ratio
    p / q where the draw agrees, and of 0 where it does not. The ratios are neither smoothed nor
    normalised, so an estimate can exceed 1. :func:`depth` needs no normalising constant, and is
    usually more precise.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median` that has weights, or its first argument.
    X : optional
        The rows to count on. By default, those that the median was found on.
    point : array, dict, Dataset or PredicateMedian
        The hypothesis, as in :func:`depth`. If it was fitted to these draws, the result is biased.
    cap : float, optional
        A bound on p / q everywhere, not only at the draws. Without one there is no error bound.
    log_evidence : float, default 0
        The constant to take from the log weights so that both densities integrate to 1. For
        weights worked out from a model, it is the log marginal likelihood.
    prob : float, default 0.95
        The least probability, over independent draws, that the error is within its bound.
    pointwise : bool, default False
        Return a table of the depth on each row, with a bound that holds for that row alone.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        ``depth``, and ``error_bound`` from Hoeffding's inequality (Theorem 24). The estimate is
        unbiased for each predicate. The minimum over several predicates is biased downwards, and
        its bound is widened to hold for all of them at once.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.tile([[1.0], [-1.0]], (1000, 1))
    >>> log_ratios = np.log(np.tile([1.6, 0.4], 1000))
    >>> fit = pmd.median(draws, [[1.0]], family="bernoulli", log_weights=log_ratios)
    >>> pmd.unbiased_depth(fit, point=[1.0], cap=1.6).round(3).to_dict()
    {'depth': 0.8, 'error_bound': 0.049}
    """
    if cap is not None and not (isinstance(cap, Real) and 1 <= float(cap) < math.inf):
        raise ValueError(f"cap bounds a ratio that averages 1, so it is 1 or more; got {cap!r}.")
    if not (isinstance(log_evidence, Real) and math.isfinite(log_evidence)):
        raise ValueError(f"log_evidence must be a finite number; got {log_evidence!r}.")
    require_share(prob, "prob")
    if not isinstance(fit, FittedModel):
        kwargs = {"smooth": False} | kwargs
    problem, design = read_problem_and_rows(fit, X, kwargs)
    model_data = problem.data
    if model_data.importance is None or model_data.importance.log_ratios is None:
        raise ValueError(
            "These draws have no density ratios, and sequential Monte Carlo leaves none. Pass the "
            "approximation's own draws, with log_weights= or approx=."
        )
    log_ratios = model_data.importance.log_ratios
    ratios = checked_ratios(log_ratios - log_evidence, cap)
    model = hypothesis(problem, point, row_options(kwargs).new_groups)

    posterior = problem.posterior.of(problem.data.draws, np.exp(log_ratios - log_ratios.max()))
    with progress("Depth", problem.progressbar) as report:
        blocks = problem.predictions([model], report, design)
        depths = row_depths(posterior, blocks, problem.kind)[0] * ratios.mean()
    # The bound covers two shares for a value predicate (above and below), and one for a decision.
    per_row = problem.rows(design.take(slice(1))).per_row * (1 + (problem.predicates == "value"))
    n_shares = per_row * (1 if pointwise else len(design))
    bound = share_error(ratios.size, n_shares, 1 - prob) * (math.nan if cap is None else cap)
    if pointwise:
        table = pd.DataFrame({"depth": depths, "error_bound": bound}, index=design.index)
        return with_blank_rows(table, design)
    return pd.Series({"depth": float(delta_depth(depths, problem.delta)), "error_bound": bound})
