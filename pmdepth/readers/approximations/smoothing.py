"""Pareto smoothing of importance ratios, and when to distrust them."""

import math
import warnings

import numpy as np

from pmdepth.core.arrays import Array

#: Log ratios closer than this differ by the rounding of a log density, and are equal.
LOG_TIE = 1e-9

#: ArviZ fits the largest fifth of few ratios, and needs five of them.
FEWEST_TO_SMOOTH = 25

#: Fewer effective draws than this leave a vote uncertain by more than 0.05.
FEWEST_EFFECTIVE_WEIGHTS = 100

#: Past this Pareto k, no practical number of draws is enough (Vehtari et al., 2024).
HIGHEST_K = 0.7

#: Pareto k describes the shape of the weights' tail and not its size. Weights that keep this share
#: of the draws' effective size differ too little for that shape to matter.
NEARLY_EQUAL = 0.95


def pareto_smooth(log_ratios: Array) -> tuple[Array, float]:
    """Return smoothed log weights and Pareto k, for a vector of finite log ratios.

    Where the ratios are too few or too tied to have a tail, they come back as they are and k is
    NaN. Where a few dwarf the rest beyond what floating point can fit, k is infinite.
    """
    if len(log_ratios) < FEWEST_TO_SMOOTH or _tied(log_ratios):
        return log_ratios, math.nan
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        # psislw is written for log likelihoods, so it negates its input.
        smoothed, k = array_stats.psislw(-log_ratios)
    if not np.isfinite(k) or np.isnan(smoothed).any():
        return log_ratios, math.inf
    return smoothed, float(k)


def distrust(k: float, ess: float, n_possible: int, n_draws: int) -> str | None:
    """Say why weights are unreliable; None if they are not.

    ``n_possible`` counts those of the draws that have any weight.
    """
    limit = min(1 - 1 / math.log10(max(n_possible, FEWEST_TO_SMOOTH)), HIGHEST_K)
    size = f"an effective sample size of {ess:,.0f} from {n_draws:,} draws"
    if k > limit and ess < NEARLY_EQUAL * n_possible:
        return f"Pareto k is {k:.2f}, above the {limit:.2f} allowed, with {size}"
    if ess < min(FEWEST_EFFECTIVE_WEIGHTS, n_draws / 10):
        return f"the weights leave {size}" + ("" if math.isnan(k) else f", with Pareto k {k:.2f}")
    return None


def cure(k: float, n_draws: int) -> str:
    """Say what would make unreliable weights reliable."""
    if 0 < k <= HIGHEST_K and (needed := math.ceil(10 ** (1 / (1 - k)))) > n_draws:
        return f"Take at least {needed:,} draws, or improve the fit."
    return "Fit the approximation for longer, try a full-rank one, or sample with NUTS."


def _tied(log_ratios: Array) -> bool:
    """Tell whether ties at either end of the tail rule out a continuous fit, as with counts."""
    size = len(log_ratios)
    tail = np.sort(log_ratios)[-int(min(size / 5, 3 * math.sqrt(size))) - 1 :]
    quarter = max(len(tail) // 4, 1)
    return bool(min(tail[quarter] - tail[0], tail[-1] - tail[-1 - quarter]) <= LOG_TIE)
