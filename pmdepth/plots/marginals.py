"""The chosen coefficients' draws and estimates, for `plot_dist` and `plot_forest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.diagnostics.estimators import estimators
from pmdepth.diagnostics.summary import resampled, selection
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian


class Marginals(NamedTuple):
    """The chosen coefficients, as unweighted draws and as each estimator's values.

    Attributes
    ----------
    draws : (chain, draw, coefficient)
    labels
        The label of each coefficient, as in `summary`.
    points
        Each estimator's values of the coefficients.
    note
        What the legend calls the draws.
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
        draws, note = resampled(draws, model_data.weights), "weighted posterior"
    labels = np.take(model_data.coefficients.labels, positions).tolist()
    named = estimators(problem, fit.vector, points).points
    return Marginals(draws, labels, {name: x[positions] for name, x in named.items()}, note)
