"""ArviZ's statistics of each coefficient, extended to draws that have weights."""

import hashlib
import warnings
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE
from pmdepth.diagnostics.recall import recalled
from pmdepth.fit.result import PredicateMedian, problem_of
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.intervals import names_of_ends, read_ci_prob

#: ArviZ needs this many draws in a chain to estimate their autocorrelation.
MIN_CHAIN_LENGTH = 4


def _error_columns(values: Array, shares: Array, tail_prob: float) -> dict[str, float]:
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
    """Return the weighted standard deviation. For equal weights it divides by n - 1."""
    # Subtracting one draw first gives a fixed coefficient a spread of exactly zero.
    values = values - values.flat[shares.argmax()]
    freedom = 1 - np.square(shares).sum()
    variance = (shares * np.square(values - (shares * values).sum())).sum()
    return float(np.sqrt(variance / freedom)) if freedom > 0 else np.nan


def _eti(values: Array, shares: Array, ci_prob: float) -> Array:
    tails = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
    return np.quantile(values, tails, weights=shares, method="inverted_cdf")


def _interpolated(ordered: Array, shares: Array, probabilities: list[float]) -> Array:
    """Return weighted quantiles of sorted values. For equal weights they are NumPy's default."""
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
    """Return the number of independent draws that would estimate this mean as precisely.

    The error of a self-normalised mean is that of a plain mean of the weighted deviations, which
    may be autocorrelated. That estimate fails when a few weights dominate, so it is capped by
    Kish's effective size of the weights. Negative autocorrelation raises the cap, and more so the
    more even the weights are, so that equal weights give ArviZ's value.
    """
    from arviz_stats.base import array_stats

    most = float(1 / np.square(shares).sum())
    if values.shape[1] < MIN_CHAIN_LENGTH:
        return np.nan
    deviations = values - (shares * values).sum()
    terms = shares * deviations
    if not np.ptp(values[shares > 0].astype(float)) or not terms.std():
        return most
    independent = (terms * deviations).sum() / np.square(terms).sum()
    efficiency = array_stats.ess(terms / terms.std(), method="mean") / values.size
    return float(min(independent * efficiency, most * max(efficiency, 1) ** (most / values.size)))


def kept_statistics(
    fit: PredicateMedian, draws: Array, kind: str, ci_prob: float | None, ci_kind: str | None
) -> pd.DataFrame:
    """Return `arviz_statistics` of some draws of a fit, and keep them for the next table."""
    from arviz_base import rcParams

    digest = hashlib.sha256(np.ascontiguousarray(draws).data).digest(), draws.shape
    key = digest, kind, ci_prob, ci_kind, rcParams["stats.ci_prob"], rcParams["stats.ci_kind"]
    compute = partial(arviz_statistics, draws, problem_of(fit).data.weights, kind, ci_prob, ci_kind)
    return recalled(fit, ("statistics", key), compute).copy()


def arviz_statistics(
    draws: Array, weights: Array | None, kind: str, ci_prob: float | None, ci_kind: str | None
) -> pd.DataFrame:
    """Return ArviZ's summary of (chain, draw, coefficient) draws, weighted if they have weights."""
    import arviz_stats
    from arviz_base import rcParams

    posterior = xr.Dataset({"coef": ((*SAMPLE_DIMS, "position"), draws)})
    options = {"kind": kind, "ci_prob": ci_prob, "ci_kind": ci_kind, "round_to": "none"}
    # A fixed coefficient or a single chain has no R-hat. Its cell is NaN, so no warning is needed.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        found = arviz_stats.summary(posterior, sample_dims=[*SAMPLE_DIMS], fmt="xarray", **options)
    frame = found["coef"].transpose("position", "summary").to_pandas().rename_axis(columns=None)
    # ArviZ cuts the probability in an interval's name to a whole percentage.
    ci_prob, ci_kind = read_ci_prob(ci_prob), ci_kind or rcParams["stats.ci_kind"]
    theirs = [name for name in frame if name.startswith(ci_kind)]
    frame = frame.rename(columns=dict(zip(theirs, names_of_ends(ci_prob, ci_kind), strict=False)))
    if weights is None or not np.ptp(weights):
        return frame

    # ArviZ takes the quantiles of ess_tail from rcParams, whatever interval is asked for.
    tail_prob, shares, rows = rcParams["stats.ci_prob"], weights / weights.sum(), []
    spread = [name for name in frame if name == "sd" or name.startswith(ci_kind)]
    for values in np.moveaxis(draws, -1, 0):
        cells = _error_columns(values, shares, tail_prob) if "r_hat" in frame else {}
        if spread:
            kept = values[shares > 0], shares[shares > 0]
            ends = _hdi(*kept, ci_prob) if ci_kind == "hdi" else _eti(*kept, ci_prob)
            cells |= zip(spread, [_sd(*kept), *ends], strict=True)
        rows.append(cells)
    return frame.assign(**pd.DataFrame(rows, index=frame.index))
