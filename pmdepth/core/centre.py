"""The robust centre of a posterior, fitted to the medians of a subset of the rows."""

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, row_chunks
from pmdepth.core.blocks import in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.linear_draws import LinearDraws
from pmdepth.core.predicates import LinearPredicates, Predicates, linear, stack
from pmdepth.core.subset import sampled_predicates, subset_size
from pmdepth.core.values import SortedValues

#: A ridge penalty towards the mean, relative to the mean eigenvalue of the normal equations. It
#: fixes the directions that no row identifies, and keeps collinear columns from magnifying noise.
CENTRE_RIDGE = 1e-2


def centre(posterior: LinearDraws, predicates: Predicates) -> Array:
    """Return the least-squares fit to each predicate's median, scaled by its interquartile range.

    Unlike the mean it resists a stuck chain. Unlike marginal medians it is rotation equivariant.
    """
    if posterior.residuals is not None:  # No subset of the rows has every group.
        return posterior.origin + posterior.residuals.middle
    predicates = _with_unused_coefficients(posterior, sampled_predicates(posterior, predicates))
    predicates, median, width = row_medians(posterior, predicates)
    if not len(predicates):
        return posterior.origin
    matrix = linear(predicates).matrix
    design = matrix @ posterior.basis / width[:, None]
    ridge = CENTRE_RIDGE * (design**2).sum() / min(design.shape)
    # The ridge bounds the condition number, so solving the normal equations is accurate.
    normal = design.T @ design + ridge * np.eye(posterior.rank)
    target = (median - predicates.at(posterior.origin)) / width
    return posterior.origin + posterior.basis @ np.linalg.solve(normal, design.T @ target)


def row_medians(
    posterior: WeightedDraws, predicates: Predicates
) -> tuple[Predicates, Array, Array]:
    """Return the predicates that vary, with their medians and their interquartile ranges."""
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    predicates, parts = (
        predicates.take(varying),
        list(row_chunks(len(varying), len(posterior.draws))),
    )

    def middle(at: int) -> Array:
        values = predicates.take(parts[at]).varying_part(posterior.draws)
        ordered = SortedValues.of(values, posterior.weights)
        lower, upper = ordered.band(0.25)
        return np.array([ordered.median(), upper - lower])

    median, width = np.hstack([np.empty((2, 0)), *in_threads(middle, len(parts))])
    least = 1e-6 * moments.unit[varying] + moments.rounding[varying]
    return (
        predicates,
        median + predicates.offset,
        np.where(width > least, width, moments.sd[varying]),
    )


def _with_unused_coefficients(posterior: LinearDraws, predicates: Predicates) -> Predicates:
    """Give each coefficient that a sample of the rows misses, as of a small group, its own row."""
    unused = np.flatnonzero(abs(linear(predicates).matrix).sum(axis=0) == 0)
    if len(predicates) + predicates.per_row <= subset_size(posterior) or not len(unused):
        return predicates
    own = sparse.eye_array(len(posterior.origin), format="csr")[unused]
    return stack([predicates.take(slice(None)), LinearPredicates(own, np.zeros(len(unused)))])
