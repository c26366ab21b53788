"""Checking our reading of a model against the numbers that the model itself computes."""

from typing import Any

import numpy as np

from pmdepth.core.arrays import Array, dense
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import NotTranslatableError
from pmdepth.model.families import Family
from pmdepth.model.terms import Terms

#: The rounding error of a sum in single precision, relative to the size of its terms.
SINGLE_PRECISION = 2e-6

#: The relative rounding error of a longer formula in single precision, such as a link or a spline.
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
    size = terms + _finite_size(design.offset).min(axis=1, keepdims=True) + (not link.additive)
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
    return (
        np.exp(family.log_proba(eta))
        if family.several_outputs
        else family.inverse_link(eta[..., 0])
    )


def link_tolerance(family: Family, expected: Array) -> Array:
    """Return how far an inverse link that the user wrote out, and perhaps clipped, may be off."""
    tolerance = FORMULA_PRECISION * np.abs(expected)
    if not family.classifies:
        return tolerance
    return tolerance + np.where(np.abs(expected - 0.5) > 0.5 - CLIPPED, CLIPPED, FORMULA_PRECISION)


def same_values(found: Any, expected: Any) -> bool:
    """Whether two arrays agree to `FORMULA_PRECISION`, relative to the largest expected value."""
    if isinstance(expected, np.ndarray):  # An offset may be minus infinity.
        found, expected = (
            np.where(np.isneginf(found) & np.isneginf(expected), 0, x) for x in (found, expected)
        )
    return bool(abs(found - expected).max() <= FORMULA_PRECISION * abs(expected).max())


def require_same_design(terms: Terms, X: Any, design: Design) -> None:
    """Refuse a translation that does not give the model's own design on the rows X."""
    try:
        blocks = InputRows.of(terms, X, log_link=True).in_blocks(lambda block: block)
    except ValueError as error:
        reason = f"its translation fails on the training rows ({error})"
        raise NotTranslatableError(reason) from error
    if sum(map(len, blocks)) != len(design) or terms.width != design.matrix.shape[1]:
        raise NotTranslatableError("its rows are not those of its inputs")
    scale, start = _largest(design.matrix), 0
    slack = SINGLE_PRECISION * _largest(_finite_size(design.offset))
    for block in blocks:
        own = design.take(slice(start, start := start + len(block)))
        # The model's own columns cannot be seen on a row that has no exposure.
        gaps = (block.matrix - own.matrix) * np.isfinite(own.offset[:, :1])
        wrong = np.flatnonzero(_largest(gaps) > SINGLE_PRECISION * scale)
        names = [repr(term.name) for term in terms.terms if np.isin(term.columns, wrong).any()]
        if not np.isclose(block.offset, own.offset, 0, slack).all():
            names.append("the offset")
        if names or len(wrong):
            what = next(iter(names), "a term")
            raise NotTranslatableError(f"the translation of {what} does not reproduce the model")


def _largest(matrix: Any) -> Array:
    return np.ravel(dense(abs(matrix).max(axis=0)))


def _finite_size(offset: Array) -> Array:
    return np.where(np.isfinite(offset), np.abs(offset), 0)
