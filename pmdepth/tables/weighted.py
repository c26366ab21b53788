"""ArviZ's summary statistics, for draws that have weights."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from pmdepth.core.draws import SHARE_TIE
from pmdepth.scoring.arrays import Array

#: ArviZ needs this many draws in a chain to estimate their autocorrelation.
FEWEST_DRAWS = 4


def spread_columns(values: Array, shares: Array, ci_prob: float, ci_kind: str) -> list[float]:
    """Return the standard deviation of one coefficient's draws, and the ends of its interval.

    ``values`` and ``shares`` have one shape, and the shares sum to 1.
    """
    kept = shares > 0
    values, shares = values[kept], shares[kept]
    ends = _hdi(values, shares, ci_prob) if ci_kind == "hdi" else _eti(values, shares, ci_prob)
    return [_sd(values, shares), *ends]


def error_columns(values: Array, shares: Array, tail_prob: float) -> dict[str, float]:
    """Return effective sizes and Monte Carlo errors for (chain, draw) values of one coefficient.

    As in ArviZ, ``ess_tail`` is the lesser for the quantiles ``tail_prob`` and ``1 - tail_prob``.
    """
    order = np.argsort(values, axis=None)
    ordered, below = values.ravel()[order], np.append(0, np.cumsum(shares.ravel()[order]))
    ranks = sum(below[np.searchsorted(ordered, values, side)] for side in ("left", "right")) / 2
    scores = ndtri(np.clip(ranks, SHARE_TIE, 1 - SHARE_TIE))
    tails = _interpolated(ordered, shares.ravel()[order], [tail_prob, 1 - tail_prob])
    sd, squares = _sd(values, shares), np.square(values - (shares * values).sum())
    # The error of the variance, carried to its root by the delta method.
    variance_error = _sd(squares, shares) / np.sqrt(_effective_size(squares, shares))
    return {
        "ess_bulk": _effective_size(scores, shares),
        "ess_tail": min(_effective_size(values <= end, shares) for end in tails),
        "mcse_mean": sd / np.sqrt(_effective_size(values, shares)),
        "mcse_sd": variance_error / (2 * sd) if sd else np.nan,
    }


def _sd(values: Array, shares: Array) -> float:
    """Return the standard deviation, corrected as equal weights are by dividing by n - 1."""
    # Summing about a draw leaves a fixed coefficient with no spread at all.
    values = values - values.flat[shares.argmax()]
    freedom = 1 - np.square(shares).sum()
    variance = (shares * np.square(values - (shares * values).sum())).sum()
    return float(np.sqrt(variance / freedom)) if freedom > 0 else np.nan


def _eti(values: Array, shares: Array, ci_prob: float) -> Array:
    tails = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
    return np.quantile(values, tails, weights=shares, method="inverted_cdf")


def _interpolated(ordered: Array, shares: Array, probabilities: list[float]) -> Array:
    """Return quantiles of rising values, which for equal shares are NumPy's default ones."""
    ordered, shares = ordered[shares > 0], shares[shares > 0]
    middles = np.cumsum(shares) - shares / 2
    return np.interp(middles[0] + np.ptp(middles) * np.array(probabilities), middles, ordered)


def _hdi(values: Array, shares: Array, ci_prob: float) -> Array:
    """Return the shortest closed interval that holds ``ci_prob`` of the weight."""
    order = np.argsort(values)
    ordered, up_to = values[order], np.cumsum(shares[order])
    last = np.searchsorted(up_to, up_to - shares[order] + ci_prob - SHARE_TIE)
    first = np.flatnonzero(last < len(ordered))
    best = first[np.argmin(ordered[last[first]] - ordered[first])]
    return ordered[[best, last[best]]]


def _effective_size(values: Array, shares: Array) -> float:
    """Return how many independent draws of the posterior would pin down this mean as well.

    The error of a self-normalised mean is that of a plain mean of the weighted deviations, which
    may be autocorrelated. That estimate fails when a few weights dwarf the rest, so it is capped
    by the effective size of the weights themselves. Negative autocorrelation raises that cap in
    so far as the weights are even, so that equal weights give ArviZ's value.
    """
    from arviz_stats.base import array_stats

    most = float(1 / np.square(shares).sum())
    if values.shape[1] < FEWEST_DRAWS:
        return np.nan
    deviations = values - (shares * values).sum()
    terms = shares * deviations
    if not np.ptp(values[shares > 0].astype(float)) or not terms.std():
        return most
    independent = (terms * deviations).sum() / np.square(terms).sum()
    efficiency = array_stats.ess(terms / terms.std(), method="mean") / values.size
    return float(min(independent * efficiency, most * max(efficiency, 1) ** (most / values.size)))
