"""Check our reading of a model against the numbers that the model itself computes."""

from __future__ import annotations

from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.designs import Design
from pmdepth.model.families import Family

#: What single precision may lose of a sum, relative to the size of its terms.
SINGLE_PRECISION = 2e-6

#: What single precision may lose over the several steps of a formula, such as a link or a spline.
FORMULA_PRECISION = 1e-5

#: Probabilities this near 0 or 1 may have been clipped, which changes no decision.
CLIPPED = 2e-3


def reproduces_mean(
    family: Family, design: Design, slopes: Array, actual: Array, handwritten: bool = False
) -> bool:
    """Whether a design and its (outputs, columns) slopes give the model's ``actual`` means.

    There is one mean a row, or a probability for each class. If the user has ``handwritten`` the
    inverse link, it is also allowed the `link_tolerance`.
    """
    link = family.link_function
    terms = (abs(design.matrix) @ np.abs(slopes).sum(axis=0)).max()
    size = terms + np.abs(design.offset).min(axis=1, keepdims=True) + (not link.additive)
    with np.errstate(all="ignore"):
        eta = design.matrix @ slopes.T + design.offset
        expected = implied_mean(family, eta).reshape(len(design), -1)
        if np.size(actual) != expected.size:
            return False
        actual = np.reshape(actual, expected.shape)
        tolerance = SINGLE_PRECISION * size * (expected if link.multiplicative else 1)
        if link.decreasing:  # Near the pole the mean is steep in the predictor.
            tolerance = tolerance * np.abs(expected / eta)
        if handwritten:
            tolerance = tolerance + link_tolerance(family, expected)
        same = (actual == expected) | (link.decreasing & np.isnan(actual) & np.isnan(expected))
        return bool(np.all(same | (np.abs(actual - expected) <= tolerance)))


def implied_mean(family: Family, eta: Array) -> Array:
    """Return the means or class probabilities that follow from (..., outputs) predictors."""
    return np.exp(family.log_proba(eta)) if family.several_outputs else family.mean(eta[..., 0])


def link_tolerance(family: Family, expected: Array) -> Array:
    """Return how far an inverse link that the user wrote out, and perhaps clipped, may be off."""
    tolerance = FORMULA_PRECISION * np.abs(expected)
    if not family.classifies:
        return tolerance
    return tolerance + np.where(np.abs(expected - 0.5) > 0.5 - CLIPPED, CLIPPED, FORMULA_PRECISION)


def same_values(found: Any, expected: Any) -> bool:
    """Whether two evaluations of a formula agree, relative to the largest value."""
    return bool(abs(found - expected).max() <= FORMULA_PRECISION * abs(expected).max())
