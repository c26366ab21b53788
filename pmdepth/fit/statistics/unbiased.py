"""Depth from density ratios that are not normalised, which makes each share unbiased."""

from __future__ import annotations

import math

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.bounds import share_error
from pmdepth.core.depth import row_depths
from pmdepth.core.draws import WeightedDraws
from pmdepth.fit.problem import Problem
from pmdepth.messages import warn
from pmdepth.model.designs import Design
from pmdepth.progress import progress

#: Ratios of two densities average 1. A mean this many standard errors from 1 gets a warning.
MAX_STANDARD_ERRORS = 6


#: The relative error of a ratio that has been through a logarithm and back.
RATIO_ROUNDING = 1e-9


def ratio_depths(
    problem: Problem, design: Design, point: Array, log_ratios: Array, mean_ratio: float
) -> Array:
    """Return the mean, on each row, of the ratio where a draw agrees and of 0 where it does not."""
    posterior = WeightedDraws.of(problem.data.draws, np.exp(log_ratios - log_ratios.max()))
    with progress("Depth", problem.progressbar) as report:
        shares = row_depths(posterior, problem.blocks(report, design), problem.kind, point[None])
    return shares[0] * mean_ratio


def hoeffding_bound(
    problem: Problem, design: Design, n_rows: int, cap: float | None, prob: float
) -> float:
    """Bound the error on ``n_rows`` rows at once (Theorem 24). It is NaN without a cap."""
    # A value has a share on each side of it; a decision has only its own.
    per_row = problem.rows(design.take(slice(1))).per_row * (1 + (problem.predicates == "value"))
    bound = share_error(problem.data.draws[..., 0].size, per_row * n_rows, 1 - prob)
    return bound * (math.nan if cap is None else cap)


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
