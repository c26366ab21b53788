"""`summary`: a row for each coefficient."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.fit.median import as_fit
from pmdepth.scoring.arrays import Array
from pmdepth.scoring.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.scoring.messages import listed
from pmdepth.tables.arguments import require_interval
from pmdepth.tables.estimators import estimators
from pmdepth.tables.table import table
from pmdepth.tables.weighted import error_columns, spread_columns
from pmdepth.tukey.interface import tukey_median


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
        As in ``arviz.summary``. None stands for the value in ArviZ's ``rcParams``.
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
    names = problem.data.coefficients
    chosen = selection(names, var_names, filter_vars, coords)
    points, notes = estimators(problem, fit.vector)
    if tukey:
        joint = tukey_median(fit, progressbar=problem.progressbar)
        points["tukey_median"] = joint.vector
        if not joint.exact:
            notes.append(f"tukey_median is approximate; its depth is at most {joint.depth:.4f}.")
    frame = pd.DataFrame({name: point[chosen] for name, point in points.items()})
    draws, weights = problem.data.draws[..., chosen], problem.data.weights
    statistics = _arviz_columns(draws, kind, ci_prob, ci_kind)
    if weights is not None and np.ptp(weights):
        statistics = _reweighted(statistics, draws, weights / weights.sum(), ci_prob, ci_kind)
    frame = frame.join(statistics.drop(columns="mean", errors="ignore"))
    frame.index = pd.Index(np.array(names.labels, dtype=object)[chosen].tolist())

    formats = {name: ".0f" if name.startswith("ess") else ".3g" for name in frame}
    formats |= {"r_hat": ".2f", "mcse_mean": ".2g", "mcse_sd": ".2g"}
    if round_to == "auto":
        return table(frame, notes, formats)
    return table(_rounded(frame, round_to), notes, {})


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
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(names.labels)} ({error})."
        ) from error


def _arviz_columns(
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


def _rounded(frame: pd.DataFrame, round_to: int | str | None) -> pd.DataFrame:
    from arviz_base import rcParams
    from arviz_stats.base.stats_utils import round_num

    precision = rcParams["stats.round_to"] if round_to is None else round_to
    if str(precision).lower() == "none":
        return frame
    return frame.map(lambda cell: round_num(cell, precision), na_action="ignore")
