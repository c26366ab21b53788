"""The response along one feature: each point's curve, and the credible band of the draws."""

from __future__ import annotations

import numpy as np

from pmdepth.core.predicates import Predicates
from pmdepth.core.quantiles import SortedValues
from pmdepth.fit.problem import Problem
from pmdepth.inputs.designs import Design
from pmdepth.scoring.arrays import Array, dense


def values_at(predicates: Predicates, points: Array) -> Array:
    """Return the linear functions' values as (points, rows, functions of each row)."""
    return predicates.by_row(points @ predicates.matrix.T + predicates.offset)


def response_curves(problem: Problem, ends: Design, along: Array, points: Array) -> Array:
    """Return each point's mean response, or class probabilities, as (points, along, curves).

    ``along`` runs from 0 at the first of the two rows ``ends`` to 1 at the second.
    """
    family, eta = problem.data.family, values_at(problem.outputs(ends), points)
    eta = eta[:, :1] + along[:, None] * (eta[:, 1:] - eta[:, :1])
    return np.exp(family.log_proba(eta)) if family.classifies else family.mean(eta)


def credible_band(problem: Problem, ends: Design, along: Array, ci_prob: float) -> Array:
    """Return the equal-tailed interval of the draws' curves, as (2, along, curves)."""
    posterior, bands = problem.posterior, []
    for at in along:
        values = response_curves(problem, ends, at[None], posterior.draws)[:, 0]
        bands.append(SortedValues.of(values.T, posterior.weights).band((1 - ci_prob) / 2))
    return np.swapaxes(bands, 0, 1)


def strongest_columns(problem: Problem, free: list[int]) -> list[int]:
    """Return the columns that move the mean's predictor most: two for a classifier, else one."""
    model_data = problem.data
    layout = model_data.columns.layout
    slopes = model_data.family.contrasts(layout.outputs) @ layout.slopes(problem.posterior.mean)
    sd = [dense(model_data.design.matrix[:, [column]]).std() for column in free]
    effect = np.abs(slopes).max(axis=0)[free] * sd
    order = np.argsort(-effect, kind="stable")[: 2 if model_data.family.classifies else 1]
    return [free[at] for at in order]
