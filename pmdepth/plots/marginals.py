"""The chosen coefficients' draws and estimates, for `plot_dist` and `plot_forest`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.summary import selection
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian


class Marginals(NamedTuple):
    """The (chain, draw, coefficient) draws without weights, and each estimator's values.

    ``labels`` are those of `summary`, and ``note`` is what the legend calls the draws.
    """

    draws: Array
    labels: list[str]
    points: dict[str, Array]
    note: str


def marginals(
    fit: PredicateMedian,
    problem: Problem,
    points: Mapping[str, Any] | None,
    chosen: tuple[str | Sequence[str] | None, str | None, Mapping[str, Any] | None],
    most: int,
) -> Marginals:
    """Gather up to ``most`` coefficients. ``chosen`` is (var_names, filter_vars, coords)."""
    model_data = problem.data
    positions = selection(model_data.coefficients, *chosen)
    if not 0 < len(positions) <= most:
        raise ValueError(
            f"This plot holds from 1 to {most} coefficients; got {len(positions):,}. Choose some "
            "with var_names= or coords=."
        )
    draws, note = model_data.draws[..., positions], "posterior"
    if model_data.weights is not None:
        draws, note = _resampled(draws, model_data.weights), "weighted posterior"
    labels = np.take(model_data.coefficients.labels, positions).tolist()
    named = estimators(problem, fit, points).points
    return Marginals(draws, labels, {name: x[positions] for name, x in named.items()}, note)


def _resampled(draws: Array, weights: Array) -> Array:
    """Resample weighted draws into one chain of equally weighted ones.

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
