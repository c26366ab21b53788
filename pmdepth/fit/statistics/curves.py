"""The response along one feature: each point's curve, and the credible band of the draws."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.core.predicates import Predicates
from pmdepth.core.quantiles import SortedValues
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design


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


class ColumnSummary(NamedTuple):
    """The range, mean and standard deviation of each column of a design, and of its offset."""

    low: Array
    high: Array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, design: Design) -> tuple[ColumnSummary, ColumnSummary]:
        """Summarise the matrix and the offset in one pass, whether in memory or in Dask."""
        sizes, *blocks = zip(*design.in_blocks(_summarise_columns), strict=True)
        shares, joined = np.array(sizes) / len(design), []
        for low, high, means, sds in (np.swapaxes(each, 0, 1) for each in blocks):
            mean = shares @ means
            sd = np.sqrt(shares @ (sds**2 + (means - mean) ** 2))
            joined.append(cls(low.min(axis=0), high.max(axis=0), mean, sd))
        return joined[0], joined[1]


def _summarise_columns(design: Design) -> tuple[int, Array, Array]:
    def summary(x: Matrix) -> Array:
        mean = x.mean(axis=0)
        if isinstance(x, np.ndarray):
            return np.array([x.min(axis=0), x.max(axis=0), mean, x.std(axis=0)])
        variance = ((x * x).mean(axis=0) - mean**2).clip(min=0)
        return np.array([dense(x.min(axis=0)), dense(x.max(axis=0)), mean, np.sqrt(variance)])

    offset = np.where(design.offset > -np.inf, design.offset, 0)
    return len(design), summary(design.matrix), summary(offset)


def strongest_columns(problem: Problem, free: list[int], sd: Array) -> list[int]:
    """Return the columns that move the mean's predictor most: two for a classifier, else one."""
    model_data = problem.data
    layout = model_data.columns.layout
    slopes = model_data.family.contrasts(layout.outputs) @ layout.slopes(problem.posterior.mean)
    effect = (np.abs(slopes).max(axis=0) * sd)[free]
    order = np.argsort(-effect, kind="stable")[: 2 if model_data.family.classifies else 1]
    return [free[at] for at in order]
