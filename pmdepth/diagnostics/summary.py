"""`summary`: a row for each coefficient."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from pmdepth.core.arrays import Array
from pmdepth.core.draws import SHARE_TIE, with_weight
from pmdepth.core.values import SortedValues
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.table import COEFFICIENT, arviz_columns, table
from pmdepth.fit.median import as_fit
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.labels import locate
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.points import as_vector
from pmdepth.readers.traces import flatten, select
from pmdepth.tukey.interface import tukey_median

#: ArviZ needs this many draws in a chain to estimate their autocorrelation.
MIN_CHAIN_LENGTH = 4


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
    # Subtracting one draw first gives a fixed coefficient a spread of exactly zero.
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
    """Return the number of independent draws that would estimate this mean as precisely.

    The error of a self-normalised mean is that of a plain mean of the weighted deviations, which
    may be autocorrelated. That estimate fails when a few weights dwarf the rest, so it is capped
    by the effective size of the weights themselves. Negative autocorrelation raises that cap in
    so far as the weights are even, so that equal weights give ArviZ's value.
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


def _unweighted(
    draws: Array, kind: str, ci_prob: float | None, ci_kind: str | None
) -> pd.DataFrame:
    import arviz_stats

    posterior = xr.Dataset({"coef": ((*SAMPLE_DIMS, "position"), draws)})
    # A fixed coefficient or a single chain has no R-hat. The blank says so.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        statistics = arviz_stats.summary(
            posterior,
            sample_dims=list(SAMPLE_DIMS),
            kind=kind,
            fmt="xarray",
            ci_prob=ci_prob,
            ci_kind=ci_kind,
            round_to="none",
        )
    return statistics["coef"].transpose("position", "summary").to_pandas().rename_axis(columns=None)


def _reweighted(
    statistics: pd.DataFrame,
    draws: Array,
    shares: Array,
    ci_prob: float | None,
    ci_kind: str | None,
) -> pd.DataFrame:
    """Fill ArviZ's columns anew, since its summary takes no weights."""
    from arviz_base import rcParams

    # ArviZ takes the quantiles of ess_tail from rcParams, whatever interval is asked for.
    tail_prob = rcParams["stats.ci_prob"]
    ci_prob, ci_kind = ci_prob or tail_prob, ci_kind or rcParams["stats.ci_kind"]
    spread = [name for name in statistics if name == "sd" or name.startswith(ci_kind)]
    rows = []
    for values in np.moveaxis(draws, -1, 0):
        cells = error_columns(values, shares, tail_prob) if "r_hat" in statistics else {}
        if spread:
            cells |= zip(spread, spread_columns(values, shares, ci_prob, ci_kind), strict=True)
        rows.append(cells)
    return statistics.assign(**pd.DataFrame(rows, index=statistics.index))


def resampled(draws: Array, weights: Array) -> Array:
    """Return one chain of equal weights that stands for weighted draws.

    Each coefficient is resampled on its own, at evenly spaced quantiles. Nothing is random, and
    each marginal distribution function is off by at most half of one draw's share.
    """
    flat = draws.reshape(weights.size, -1)
    levels = (np.arange(weights.size) + 0.5) / weights.size
    columns = [
        np.quantile(column, levels, weights=weights.ravel(), method="inverted_cdf")
        for column in flat.T
    ]
    return np.column_stack(columns)[None]


def arviz_statistics(
    draws: Array, weights: Array | None, kind: str, ci_prob: float | None, ci_kind: str | None
) -> pd.DataFrame:
    """Return ArviZ's summary of (chain, draw, coefficient) draws, weighted if they have weights."""
    statistics = _unweighted(draws, kind, ci_prob, ci_kind)
    if weights is None or not np.ptp(weights):
        return statistics
    return _reweighted(statistics, draws, weights / weights.sum(), ci_prob, ci_kind)


def summary(
    fit: Any,
    X: Any = None,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    kind: Literal["all", "stats", "diagnostics"] = "all",
    ci_prob: float | None = None,
    ci_kind: Literal["eti", "hdi"] | None = None,
    round_to: int | str | None = "auto",
    tukey: bool = False,
    **kwargs: Any,
) -> pd.DataFrame:
    """Show each coefficient's predicate median beside its MAP, mean and ArviZ's statistics.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    var_names, filter_vars, coords, kind, ci_prob, ci_kind
        As in ``arviz.summary``. None stands for the value in ArviZ's ``rcParams``. The table shows
        the coefficients, unless ``var_names`` names other variables of the trace, such as a scale.
        An estimator that gives those no value is blank.
    round_to : int, str or None, default "auto"
        Decimals, or significant figures as in "3g"; None takes ``rcParams["stats.round_to"]``.
        "auto" rounds only what is displayed, and "none" rounds nothing.
    tukey : bool, default False
        Add the column ``tukey_median``: the :func:`tukey_median` of all the coefficients.
    X, **kwargs
        With a trace, the other arguments of :func:`median`.

    Returns
    -------
    pandas.DataFrame
        The columns ``predicate_median``, ``map``, ``mean`` and ``marginal_median``, then ArviZ's.
        With no MAP to be had, ``best_draw`` stands in its place if the trace has log densities.
        Under importance weights every statistic is weighted but ``r_hat``, which is about the
        chains. Remarks print under the table, and are kept in ``attrs["notes"]``.

    Examples
    --------
    >>> import numpy as np, pmdepth as pmd
    >>> draws = np.random.default_rng(0).normal(size=(4, 100, 2))
    >>> list(pmd.summary(draws, np.eye(2), family="gaussian", kind="stats"))
    ['predicate_median', 'mean', 'marginal_median', 'sd', 'eti89_lb', 'eti89_ub']
    """
    if kind not in ("all", "stats", "diagnostics"):
        raise ValueError(f"kind must be 'all', 'stats' or 'diagnostics'; got {kind!r}.")
    require_interval(ci_kind, ci_prob)
    fit, problem = as_fit(fit, {"X": X, **kwargs})
    var_names = var_names if var_names is None or isinstance(var_names, str) else list(var_names)
    others, their_draws = _other_variables(problem.data, var_names, filter_vars)
    own = problem.data.coefficients
    names = Coefficients({**own.dims, **others.dims}, {**others.coords, **own.coords})
    chosen = selection(names, var_names, filter_vars, coords)
    points, notes = estimators(problem, fit.vector)
    if tukey:
        joint = tukey_median(fit, progressbar=problem.progressbar)
        points["tukey_median"] = joint.vector
        if not joint.exact:
            notes.append(f"tukey_median is approximate; its depth is at most {joint.depth:.4f}.")
    draws, weights = problem.data.draws, problem.data.weights
    if others.size:
        theirs, blank = _estimates(problem.data, others, their_draws), np.full(others.size, np.nan)
        points = {name: np.append(x, theirs.get(name, blank)) for name, x in points.items()}
        draws = np.concatenate([draws, their_draws], axis=-1)
    frame = pd.DataFrame({name: point[chosen] for name, point in points.items()})
    statistics = arviz_statistics(draws[..., chosen], weights, kind, ci_prob, ci_kind)
    frame = frame.join(statistics.drop(columns="mean", errors="ignore"))
    frame.index = pd.Index(np.array(names.labels, dtype=object)[chosen].tolist())

    general = arviz_columns(statistics) | dict.fromkeys(points, COEFFICIENT)
    if round_to == "auto":
        return table(frame, notes, general)
    return table(_rounded(frame, round_to), notes, general, formatted=False)


def selection(
    names: Coefficients,
    var_names: str | Sequence[str] | None,
    filter_vars: str | None,
    coords: Mapping[str, Any] | None,
) -> Array:
    """Return the positions in the vector that ArviZ's selection arguments pick."""
    from arviz_base import extract

    positions = names.unpack(np.arange(names.size)[None, None], SAMPLE_DIMS)
    try:
        chosen = extract(
            positions,
            var_names=var_names,
            filter_vars=filter_vars,
            sample_dims=list(SAMPLE_DIMS),
            combined=False,
            keep_dataset=True,
        ).sel(coords or {})
        return np.concatenate([x.values.ravel() for x in chosen.values()])
    except (KeyError, ValueError, re.error) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(names.labels)} ({error})."
        ) from error


def _other_variables(
    data: ModelData, var_names: str | Sequence[str] | None, filter_vars: str | None
) -> tuple[Coefficients, Array]:
    """Return the names and draws of what ``var_names`` asks for besides the coefficients."""
    posterior, own = data.posterior or xr.Dataset(), data.coefficients
    asked = [var_names] if isinstance(var_names, str) else var_names or ()
    asked = [x for x in asked if not str(x).startswith("~")]
    if filter_vars:
        pattern = re.escape if filter_vars == "like" else str
        try:
            asked = [x for x in posterior if any(re.search(pattern(y), str(x)) for y in asked)]
        except re.error as error:
            raise ValueError(f"var_names is no regular expression ({error}). Mend it.") from error
    if not (asked := [x for x in asked if x in posterior.data_vars and x not in own.dims]):
        return Coefficients({}, {}), data.draws[..., :0]
    chosen = select(posterior, asked)
    for dim in own.coords.keys() & chosen.dims:
        order = locate(chosen.get_index(dim), own.coords[dim])
        chosen = chosen.isel({dim: order}).assign_coords({dim: own.coords[dim]})
    return flatten(chosen)


def _estimates(data: ModelData, names: Coefficients, draws: Array) -> dict[str, Array]:
    """Return the estimators that give a value to variables other than the coefficients."""
    flat, weights = with_weight(draws, data.weights)
    at_map = np.full(names.size, np.nan)
    for name in set(names.dims) & set(data.optimum.variables):
        alone = Coefficients({name: names.dims[name]}, names.coords)
        at_map[names.slices[name]] = as_vector(alone, data.optimum.variables, "The MAP")
    found = {"map": at_map, "mean": np.average(flat, axis=0, weights=weights)}
    if data.log_density is not None:
        found["best_draw"] = draws.reshape(-1, names.size)[data.log_density.argmax()]
    return found | {"marginal_median": SortedValues.of(flat.T, weights).median()}


def _rounded(frame: pd.DataFrame, round_to: int | str | None) -> pd.DataFrame:
    from arviz_base import rcParams
    from arviz_stats.base.stats_utils import round_num

    precision = rcParams["stats.round_to"] if round_to is None else round_to
    if str(precision).lower() == "none":
        return frame
    return frame.map(lambda cell: round_num(cell, precision), na_action="ignore")
