"""The exact median: the band search, with an exact depth to say which directions it lacks."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

from pmdepth.core.blocks import Report
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import highest_level
from pmdepth.scoring.arrays import Array
from pmdepth.tukey import sweep
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.whitening import WhitenedDraws, unit

#: How far inside the deepest region the median is kept where there is room, in posterior
#: standard deviations, so that it is as deep to a program that knows no ties. It is
#: widened by as much as rounding widens the tie.
MARGIN = 1e-7

#: The share of the tie that the bands grant. The rest is for the solver and for rounding.
LEEWAY = 0.7

#: Each round brings a face of a depth region, and a few dozen rounds are the rule.
MOST_ROUNDS = 2_000


def deepest(space: WhitenedDraws, report: Report) -> Array:
    """Return the deepest point that is nearest the centre, in whitened coordinates.

    The highest level that the bands allow bounds the depth from above. So a point whose exact
    depth reaches that level is deepest; one that falls short yields directions that exclude it.
    """
    axes = np.eye(space.rank)
    bands, origin = Bands(space, axes), np.zeros(space.rank)
    total, margins = space.weights.sum(), (MARGIN + space.tie, 0)
    reached, level, first_gap = 0.0, 1.0, None

    def inside(level: float, margin: float = -LEEWAY * space.tie) -> Array | None:
        return bands.nearest(bands.at(level).widened(np.array(-margin)), origin)

    for _ in range(MOST_ROUNDS):
        levels = np.append(bands.levels(reached, level + SHARE_TIE), reached)
        level, point = highest_level(levels, inside)
        point = next((p for m in margins if (p := inside(level, m)) is not None), point)
        spokes = space.white - point
        found = sweep.lightest(spokes, space.weights, space.tie, keep=4 * space.rank)
        depth = found.weight[0] / total
        if depth >= level - SHARE_TIE:
            return point
        # The point may owe some of its depth to ties that the bands do not grant.
        reached = depth if depth > reached and inside(depth) is not None else reached
        normals = found.direction[found.weight / total < level - SHARE_TIE]
        faces = np.array([_face(spokes[spokes @ normal < -space.tie]) for normal in normals])
        bands.add(np.unique(np.vstack([normals[:1], faces[faces.any(axis=1)]]), axis=0))
        first_gap = first_gap or level - depth
        report(int(99 * np.clip(1 - (level - reached) / first_gap, 0, 1) ** 4), 100)
    raise RuntimeError("The search for the Tukey median did not end. Please report this.")


def _face(spokes: Array) -> Array:
    """Return the normal that best parts the origin from the hull of the spokes.

    It is square to the nearest face, so it cuts off all that a halfspace without these draws
    can. The witness alone would close in on that face and never reach it.
    """
    if not len(spokes):
        return np.zeros(spokes.shape[1])
    system = np.vstack([spokes.T, np.ones(len(spokes))])
    mixture = nnls(system, np.eye(len(system))[-1], maxiter=100 * system.size)[0]
    corners = spokes[mixture > 0]
    # The mixture is a difference of far larger numbers, whereas the face's edges are accurate.
    _, lengths, axes = np.linalg.svd(corners[1:] - corners[0])
    normals = axes[len(lengths) :]
    return unit(normals @ corners[0] @ normals)
