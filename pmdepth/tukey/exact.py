"""The exact median: the band search, adding the directions that an exact depth finds missing."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import highest_level
from pmdepth.tukey import sweep
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.whitening import WhitenedDraws, unit

#: Where there is room, the median is kept this many posterior standard deviations inside the
#: deepest region, so that a program without a tolerance for ties finds the same depth. The
#: tolerance for ties is added to it.
INNER_MARGIN = 1e-7

#: The bands are widened by this share of the tolerance for ties. The rest of it allows for the
#: solver and for rounding.
TIE_SHARE = 0.7

#: Each round adds a face of a depth region. A few dozen rounds are usually enough.
MOST_ROUNDS = 2_000


def deepest(whitened: WhitenedDraws, report: Report) -> Array:
    """Return the deepest point that is nearest the centre, in whitened coordinates.

    The highest level that the bands allow bounds the depth from above. So a point whose exact
    depth reaches that level is deepest; one that falls short yields directions that exclude it.
    """
    axes = np.eye(whitened.rank)
    bands, origin = Bands(whitened, axes), np.zeros(whitened.rank)
    total, margins = whitened.weights.sum(), (INNER_MARGIN + whitened.tie, 0)
    reached, level, first_gap = 0.0, 1.0, None

    def inside(level: float, margin: float = -TIE_SHARE * whitened.tie) -> Array | None:
        return bands.nearest(bands.at(level).widened(np.array(-margin)), origin)

    for _ in range(MOST_ROUNDS):
        levels = np.append(bands.levels(reached, level + SHARE_TIE), reached)
        level, point = highest_level(levels, inside)
        point = next((p for m in margins if (p := inside(level, m)) is not None), point)
        differences = whitened.white - point
        found = sweep.least_halfspaces(
            differences, whitened.weights, whitened.tie, keep=4 * whitened.rank
        )
        depth = found.weight[0] / total
        if depth >= level - SHARE_TIE:
            return point
        # The point may owe some of its depth to ties that the bands do not count.
        reached = depth if depth > reached and inside(depth) is not None else reached
        normals = found.direction[found.weight / total < level - SHARE_TIE]
        faces = np.array(
            [_face(differences[differences @ normal < -whitened.tie]) for normal in normals]
        )
        bands.add(np.unique(np.vstack([normals[:1], faces[faces.any(axis=1)]]), axis=0))
        first_gap = first_gap or level - depth
        report(int(99 * np.clip(1 - (level - reached) / first_gap, 0, 1) ** 4), 100)
    raise RuntimeError("The search for the Tukey median did not end. Please report this.")


def _face(differences: Array) -> Array:
    """Return the normal that best separates the point from the convex hull of some draws.

    ``differences`` are those draws less the point. The normal is perpendicular to the nearest face
    of the hull, so it excludes as much as any halfspace without these draws can. The normals from
    the depth count alone would approach that face and never reach it.
    """
    if not len(differences):
        return np.zeros(differences.shape[1])
    system = np.vstack([differences.T, np.ones(len(differences))])
    mixture = nnls(system, np.eye(len(system))[-1], maxiter=100 * system.size)[0]
    corners = differences[mixture > 0]
    # The mixture is a difference of far larger numbers, whereas the face's edges are accurate.
    _, lengths, axes = np.linalg.svd(corners[1:] - corners[0])
    normals = axes[len(lengths) :]
    return unit(normals @ corners[0] @ normals)
