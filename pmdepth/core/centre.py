"""The centre that breaks ties among deepest points."""

from __future__ import annotations

import numpy as np

from pmdepth.core.blocks import in_threads
from pmdepth.core.cloud import Cloud
from pmdepth.core.quantiles import Ranked
from pmdepth.core.rows import Array, Rows, chunks, dense

#: The pull towards the mean, as a share of the rows' pull in an average direction. It settles the
#: directions that no row sees, and stops nearly collinear columns from magnifying noise.
RIDGE = 1e-2


def centre(cloud: Cloud, rows: Rows) -> Array:
    """Return the least-squares fit to each predicate's median, weighted by its quartiles.

    Unlike the mean it survives a stuck chain, and unlike marginal medians a rotation.
    """
    spread = cloud.spread(rows)
    varying = np.flatnonzero(~spread.constant)
    if not len(varying):
        return cloud.origin
    matrix, sd = dense(rows.matrix)[varying], spread.sd[varying]
    parts = list(chunks(len(matrix), len(cloud.draws)))

    def middle(at: int) -> Array:
        ranked = Ranked.of(matrix[parts[at]] @ cloud.draws.T, cloud.weights)
        lower, upper = ranked.band(0.25)
        return np.array([ranked.median(), upper - lower])

    median, width = np.concatenate(in_threads(middle, len(parts)), axis=1)
    width = np.where(width > 1e-6 * sd + spread.rounding[varying], width, sd)
    design = matrix @ cloud.basis / width[:, None]
    ridge = RIDGE * (design**2).sum() / min(design.shape)
    design = np.vstack([design, ridge**0.5 * np.eye(cloud.rank)])
    target = np.append((median - matrix @ cloud.origin) / width, np.zeros(cloud.rank))
    return cloud.origin + cloud.basis @ np.linalg.lstsq(design, target, rcond=None)[0]
