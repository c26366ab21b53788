"""The depth of points by each method, with the direction that attains it."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, in_threads, silent
from pmdepth.tukey import sweep
from pmdepth.tukey.directions import search_directions, smaller_sides
from pmdepth.tukey.whitening import WhitenedDraws, unit

Method: TypeAlias = Literal["exact", "refined", "random"]

N_DIRECTIONS = 1_000

#: The most that an exact depth may cost, by `sweep.cost`, unless it is asked for by name. It
#: then takes about as long as a refined one: 1,000 draws in three dimensions, or 100 in four.
AFFORDABLE = {3: sweep.cost(1_000, 3), 4: sweep.cost(100, 4)}


class PointDepths(NamedTuple):
    """Depths, and for each the unit normal of a closed halfspace that holds just that share."""

    depth: Array
    direction: Array


def default_method(whitened: WhitenedDraws) -> Method:
    """Choose the exact method where it is quick enough, and the refined one elsewhere."""
    cheap = sweep.cost(*whitened.white.shape) <= AFFORDABLE.get(whitened.rank, 0)
    return "exact" if whitened.rank <= 2 or cheap else "refined"


def depths(
    whitened: WhitenedDraws,
    points: Array,
    method: Method,
    directions: Array,
    report: Report = silent,
) -> PointDepths:
    """Return the depth of each point. An approximation starts from whitened ``directions``."""
    pairs = in_threads(
        lambda at: _depth(whitened, points[at], method, directions), len(points), report
    )
    normals = np.reshape([normal / np.abs(normal).max() for _, normal in pairs], points.shape)
    return PointDepths(np.array([depth for depth, _ in pairs]), unit(normals))


def _depth(
    whitened: WhitenedDraws, point: Array, method: Method, directions: Array
) -> tuple[float, Array]:
    if (direction := whitened.direction_off_span(point)) is not None:
        return 0.0, direction
    if whitened.rank == 0:
        return 1.0, np.eye(1, len(point))[0]
    white = whitened.whiten(point)
    if (np.abs(white) > 2 * np.abs(whitened.white).max()).any():
        # The point is far outside the draws, where squared distances might overflow.
        axis = np.abs(white).argmax()
        return 0.0, np.sign(white[axis]) * whitened.inverse[:, axis]
    local = whitened.near(point)
    differences = local.differences(point)
    normals = [_least_normal(local, differences, method, directions)]
    if local is not whitened:
        # A boundary that cuts through distant groups is found more surely at the scale of them all.
        overall = whitened.inverse @ _least_normal(
            whitened, whitened.differences(point), method, directions
        )
        normals.append(unit(overall @ local.basis))
    shares = [local.share(differences, normal) for normal in normals]
    return min(shares), local.inverse @ normals[np.argmin(shares)]


def _least_normal(
    whitened: WhitenedDraws, differences: Array, method: Method, directions: Array
) -> Array:
    """Return the whitened normal of the halfspace of least weight that the method finds."""
    if method == "exact":
        found = sweep.least_halfspaces(differences, whitened.weights, whitened.tie)
    elif method == "random":
        found = smaller_sides(differences, whitened.weights, whitened.tie, directions)
    else:
        starts = np.vstack([whitened.axes, directions])
        found = search_directions(differences, whitened.weights, whitened.tie, starts, len(starts))
    return found.least(1).direction[0]
