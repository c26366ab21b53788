"""`summary`: a row for each coefficient."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.fit.median import as_fit
from pmdepth.fit.statistics.estimators import estimators
from pmdepth.fit.statistics.weighted import arviz_statistics
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.tables.arguments import require_interval
from pmdepth.tables.columns import COEFFICIENT, arviz_columns
from pmdepth.tables.table import table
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
    statistics = arviz_statistics(draws, weights, kind, ci_prob, ci_kind)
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
            var_names=names.rekeyed(var_names),
            filter_vars=filter_vars,
            sample_dims=list(SAMPLE_DIMS),
            combined=False,
            keep_dataset=True,
        ).sel(names.rekeyed(dict(coords or {})))
        return np.concatenate([x.values.ravel() for x in chosen.values()])
    except (KeyError, ValueError) as error:
        raise ValueError(
            f"var_names and coords must pick from {listed(names.labels)} ({error})."
        ) from error


def _rounded(frame: pd.DataFrame, round_to: int | str | None) -> pd.DataFrame:
    from arviz_base import rcParams
    from arviz_stats.base.stats_utils import round_num

    precision = rcParams["stats.round_to"] if round_to is None else round_to
    if str(precision).lower() == "none":
        return frame
    return frame.map(lambda cell: round_num(cell, precision), na_action="ignore")
