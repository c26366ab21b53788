"""The robust centre of a linear posterior, fitted on a subset of the rows."""

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, row_chunks
from pmdepth.core.blocks import in_threads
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
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    if not len(varying):
        return posterior.origin
    matrix, sd = linear(predicates).matrix[varying], moments.sd[varying]
    parts = list(row_chunks(len(varying), len(posterior.draws)))

    def middle(at: int) -> Array:
        ordered = SortedValues.of(matrix[parts[at]] @ posterior.draws.T, posterior.weights)
        lower, upper = ordered.band(0.25)
        return np.array([ordered.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + moments.rounding[varying], width, sd)
    design = matrix @ posterior.basis / width[:, None]
    ridge = CENTRE_RIDGE * (design**2).sum() / min(design.shape)
    # The ridge bounds the condition number, so solving the normal equations is accurate.
    normal = design.T @ design + ridge * np.eye(posterior.rank)
    target = (median - matrix @ posterior.origin) / width
    return posterior.origin + posterior.basis @ np.linalg.solve(normal, design.T @ target)


def _with_unused_coefficients(posterior: LinearDraws, predicates: Predicates) -> Predicates:
    """Give each coefficient that a sample of the rows misses, as of a small group, its own row."""
    unused = np.flatnonzero(abs(linear(predicates).matrix).sum(axis=0) == 0)
    if len(predicates) + predicates.per_row <= subset_size(posterior) or not len(unused):
        return predicates
    own = sparse.eye_array(len(posterior.origin), format="csr")[unused]
    return stack([predicates.take(slice(None)), LinearPredicates(own, np.zeros(len(unused)))])
