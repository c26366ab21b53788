"""The centre that breaks ties among deepest points."""

from __future__ import annotations

import numpy as np

from pmdepth.core.blocks import in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.core.quantiles import SortedValues
from pmdepth.scoring.arrays import Array, chunks, dense

#: The pull towards the mean, as a share of the rows' pull in an average direction. It settles the
#: directions that no row sees, and stops nearly collinear columns from magnifying noise.
RIDGE = 1e-2


def centre(posterior: WeightedDraws, rows: Predicates) -> Array:
    """Return the least-squares fit to each predicate's median, weighted by its quartiles.

    Unlike the mean it survives a stuck chain, and unlike marginal medians a rotation.
    """
    spread = posterior.spread(rows)
    varying = np.flatnonzero(~spread.constant)
    if not len(varying):
        return posterior.origin
    matrix, sd = dense(rows.matrix)[varying], spread.sd[varying]
    parts = list(chunks(len(matrix), len(posterior.draws)))

    def middle(at: int) -> Array:
        ranked = SortedValues.of(matrix[parts[at]] @ posterior.draws.T, posterior.weights)
        lower, upper = ranked.band(0.25)
        return np.array([ranked.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + spread.rounding[varying], width, sd)
    design = matrix @ posterior.basis / width[:, None]
    ridge = RIDGE * (design**2).sum() / min(design.shape)
    design = np.vstack([design, ridge**0.5 * np.eye(posterior.rank)])
    target = np.append((median - matrix @ posterior.origin) / width, np.zeros(posterior.rank))
    return posterior.origin + posterior.basis @ np.linalg.lstsq(design, target, rcond=None)[0]
