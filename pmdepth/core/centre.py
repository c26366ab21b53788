"""The robust centre of the posterior. The median is the deepest point that is nearest to it."""

from __future__ import annotations

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.core.products import row_chunks
from pmdepth.core.quantiles import SortedValues
from pmdepth.core.subset import thinned

#: A ridge penalty towards the mean, relative to the rows' weight in an average direction. It
#: fixes the directions that no row sees, and stops nearly collinear columns from magnifying noise.
CENTRE_RIDGE = 1e-2


def centre(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the least-squares fit to each predicate's median, weighted by its quartiles.

    Unlike the mean it survives a stuck chain, and unlike marginal medians a rotation.
    """
    if posterior.residuals is not None:  # No subset of the rows has every group.
        return posterior.origin + posterior.residuals.middle
    predicates = thinned(posterior, predicates)
    moments = posterior.spread(predicates)
    varying = np.flatnonzero(~moments.constant)
    if not len(varying):
        return posterior.origin
    matrix, sd = predicates.matrix[varying], moments.sd[varying]
    parts = list(row_chunks(len(varying), len(posterior.draws)))

    def middle(at: int) -> Array:
        ordered = SortedValues.of(matrix[parts[at]] @ posterior.draws.T, posterior.weights)
        lower, upper = ordered.band(0.25)
        return np.array([ordered.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + moments.rounding[varying], width, sd)
    design = matrix @ posterior.basis / width[:, None]
    ridge = CENTRE_RIDGE * (design**2).sum() / min(design.shape)
    # The ridge bounds the condition of the normal equations, so they lose nothing.
    normal = design.T @ design + ridge * np.eye(posterior.rank)
    target = (median - matrix @ posterior.origin) / width
    return posterior.origin + posterior.basis @ np.linalg.solve(normal, design.T @ target)
