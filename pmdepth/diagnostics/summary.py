"""`summary`: a table of estimates and ArviZ's statistics, with a row for each coefficient."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.draws import with_weight
from pmdepth.core.values import SortedValues
from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.statistics import arviz_statistics
from pmdepth.diagnostics.table import table
from pmdepth.fit.median import as_fit
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.intervals import how_to_sample_more, read_ci_prob, too_few_draws, widest_interval
from pmdepth.model.labels import locate
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.points import as_vector
from pmdepth.readers.traces import flatten, select
from pmdepth.tukey.interface import tukey_median

#: The formats of ArviZ's diagnostics, by the first word of their names.
_FORMATS = {"r": ".2f", "mcse": ".2g", "ess": ".0f"}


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
        An estimator that gives those no value is blank, as is an interval with too few draws.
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
        If there is no MAP but the trace has log densities, ``best_draw`` replaces ``map``. A fit
        with ``max_terms`` also has ``full_median``, the median that may use every term.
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
    points, notes = estimators(problem, fit, with_full_median=True)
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
    ci_prob, shares = read_ci_prob(ci_prob), problem.posterior.weights
    ends, widest = [x for x in statistics if x.endswith(("_lb", "_ub"))], widest_interval(shares)
    if ends and ci_prob > widest:
        statistics.loc[np.ptp(draws[..., chosen], axis=(0, 1)) > 0, ends] = np.nan
        notes.append(too_few_draws(ci_prob, shares, widest, how_to_sample_more(ci_prob)))
    frame = frame.join(statistics.drop(columns="mean", errors="ignore"))
    frame.index = pd.Index(np.array(names.labels, dtype=object)[chosen].tolist())

    if round_to != "auto":
        return table(_rounded(frame, round_to), notes, {})
    return table(frame, notes, {x: _FORMATS.get(x.partition("_")[0], ".3g") for x in frame})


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
    given = [var_names] if isinstance(var_names, str) else var_names or ()
    asked: list[Any] = [x for x in given if not str(x).startswith("~")]
    if filter_vars:
        pattern = re.escape if filter_vars == "like" else str
        try:
            asked = [x for x in posterior if any(re.search(pattern(y), str(x)) for y in asked)]
        except re.error as error:
            raise ValueError(f"var_names is not a valid regular expression: {error}.") from error
    if not (asked := [x for x in asked if x in posterior.data_vars and x not in own.dims]):
        return Coefficients({}, {}), data.draws[..., :0]
    chosen = select(posterior, asked)
    for dim in own.coords.keys() & chosen.dims:
        order = locate(chosen.get_index(dim), own.coords[dim])
        chosen = chosen.isel({dim: order}).assign_coords({dim: own.coords[dim]})
    return flatten(chosen)


def _estimates(data: ModelData, names: Coefficients, draws: Array) -> dict[str, Array]:
    """Return each estimator's values for variables that are not coefficients, such as a scale."""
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
