"""`summary`: a table of estimates and ArviZ's statistics, with a row for each coefficient."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pmdepth.diagnostics.arguments import require_interval
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.mixing import label_notes
from pmdepth.diagnostics.statistics import kept_statistics
from pmdepth.diagnostics.table import table
from pmdepth.diagnostics.variables import ChosenVariables
from pmdepth.fit.median import as_fit
from pmdepth.model.intervals import how_to_sample_more, read_ci_prob, too_few_draws, widest_interval
from pmdepth.progress import with_progress
from pmdepth.tukey.interface import tukey_median

#: The formats of ArviZ's diagnostics, by the first word of their names.
_FORMATS = {"r": ".2f", "mcse": ".2g", "ess": ".0f"}


@with_progress("Summary")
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
    chosen = ChosenVariables.of(problem.data, var_names, filter_vars, coords)
    points, notes = estimators(problem, fit, with_full_median=True)
    if tukey:
        joint = tukey_median(fit, progressbar=problem.progressbar)
        points["tukey_median"] = joint.vector
        if not joint.exact:
            notes.append(f"tukey_median is approximate; its depth is at most {joint.depth:.4f}.")
    frame, draws = pd.DataFrame(chosen.values(points)), chosen.draws()
    statistics = kept_statistics(fit, draws, kind, ci_prob, ci_kind)
    ci_prob, shares = read_ci_prob(ci_prob), problem.posterior.weights
    ends, widest = [x for x in statistics if x.endswith(("_lb", "_ub"))], widest_interval(shares)
    if ends and ci_prob > widest:
        statistics.loc[np.ptp(draws, axis=(0, 1)) > 0, ends] = np.nan
        notes.append(too_few_draws(ci_prob, shares, widest, how_to_sample_more(ci_prob)))
    notes += label_notes(problem, statistics)
    frame = frame.join(statistics.drop(columns="mean", errors="ignore"))
    frame.index = pd.Index(chosen.labels())

    if round_to != "auto":
        return table(_rounded(frame, round_to), notes, {})
    return table(frame, notes, {x: _FORMATS.get(x.partition("_")[0], ".3g") for x in frame})


def _rounded(frame: pd.DataFrame, round_to: int | str | None) -> pd.DataFrame:
    from arviz_base import rcParams
    from arviz_stats.base.stats_utils import round_num

    precision = rcParams["stats.round_to"] if round_to is None else round_to
    if str(precision).lower() == "none":
        return frame
    return frame.map(lambda cell: round_num(cell, precision), na_action="ignore")
