"""`unbiased_depth`: depth from exact density ratios, which are not normalised."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.bounds import share_error
from pmdepth.core.depth import insensitive, row_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.diagnostics.arguments import read_problem_and_rows, require_share
from pmdepth.diagnostics.estimators import read_point
from pmdepth.fit.result import PredicateMedian
from pmdepth.messages import warn
from pmdepth.model.designs import with_blank_rows
from pmdepth.progress import progress

#: Ratios of two densities average 1. A mean this many standard errors from 1 gets a warning.
MAX_STANDARD_ERRORS = 6

#: The relative error of a ratio that has been through a logarithm and back.
RATIO_ROUNDING = 1e-9


def checked_ratios(log_ratios: Array, cap: float | None) -> Array:
    """Return the ratios, having checked them against the cap and against a mean of 1."""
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
        The hypothesis, as in :func:`depth`. The guarantees need it chosen without these draws.
    cap : float, optional
        A bound on p / q everywhere, not only at the draws. Without one there is no error bound.
    log_evidence : float, default 0
        The constant to take from the log weights so that both densities integrate to 1. For
        weights worked out from a model, it is the log marginal likelihood.
    prob : float, default 0.95
        The least probability, over independent draws, that the error is within its bound.
    pointwise : bool, default False
        Return a row for each of the rows, each with a bound that holds for it alone.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        ``depth``, and ``error_bound`` from Hoeffding's inequality (Theorem 24). The estimate is
        unbiased for each predicate. The least of several errs on the low side, and its bound is
        widened to cover them all.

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
    if not isinstance(fit, PredicateMedian):
        kwargs = {"smooth": False} | kwargs
    problem, design = read_problem_and_rows(fit, X, {"point": point}, kwargs)
    model_data = problem.data
    if model_data.importance is None or model_data.importance.log_ratios is None:
        raise ValueError(
            "These draws have no density ratios, and reweighting in stages leaves none. Pass the "
            "approximation's own draws, with log_weights= or approx=."
        )
    log_ratios = model_data.importance.log_ratios
    ratios = checked_ratios(log_ratios - log_evidence, cap)
    vector = read_point(problem, point)

    posterior = WeightedDraws.of(problem.data.draws, np.exp(log_ratios - log_ratios.max()))
    with progress("Depth", problem.progressbar) as report:
        blocks = problem.blocks(report, design)
        depths = row_depths(posterior, blocks, problem.kind, vector[None])[0] * ratios.mean()
    # A value has a share on each side of it; a decision has only its own.
    per_row = problem.rows(design.take(slice(1))).per_row * (1 + (problem.predicates == "value"))
    n_shares = per_row * (1 if pointwise else len(design))
    bound = share_error(ratios.size, n_shares, 1 - prob) * (math.nan if cap is None else cap)
    if pointwise:
        table = pd.DataFrame({"depth": depths, "error_bound": bound}, index=design.index)
        return with_blank_rows(table, design)
    return pd.Series({"depth": float(insensitive(depths, problem.delta)), "error_bound": bound})
