"""The depth of points by each method, with the direction that witnesses it."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.blocks import Report, silent
from pmdepth.core.rows import Array
from pmdepth.core.tukey import hunt, sweep
from pmdepth.core.tukey.space import Space, unit

Method: TypeAlias = Literal["exact", "refined", "random"]

#: The most that an exact depth may cost, by `sweep.cost`, unless it is asked for by name. It
#: then takes about as long as a refined one: 1,000 draws in three dimensions, or 100 in four.
AFFORDABLE = {3: sweep.cost(1_000, 3), 4: sweep.cost(100, 4)}


class Witnessed(NamedTuple):
    """Depths, and for each the unit normal of a closed halfspace that holds just that share."""

    depth: Array
    direction: Array


def default_method(space: Space) -> Method:
    """Be exact where that is affordable."""
    cheap = sweep.cost(*space.white.shape) <= AFFORDABLE.get(space.rank, 0)
    return "exact" if space.rank <= 2 or cheap else "refined"


def depths(
    space: Space, points: Array, method: Method, directions: Array, report: Report = silent
) -> Witnessed:
    """Return the depth of each point. An approximation starts from whitened ``directions``."""
    found = Witnessed(np.zeros(len(points)), np.empty(points.shape))
    for at, point in enumerate(points):
        direction = space.escape(point)
        if direction is None and space.rank == 0:
            found.depth[at], direction = 1, np.eye(len(point))[0]
        elif direction is None:
            white = space.whiten(point)
            normal = shallowest(space, white, method, directions)
            found.depth[at], direction = space.share(white, normal), space.inverse @ normal
        found.direction[at] = unit(direction / np.abs(direction).max())
        report(at + 1, len(points))
    return Witnessed(found.depth.round(14), found.direction)


def shallowest(space: Space, white: Array, method: Method, directions: Array) -> Array:
    """Return the whitened normal of the lightest halfspace that the method finds."""
    spokes = space.white - white
    if (np.abs(white) > 2 * np.abs(space.white).max()).any():
        # Far outside every draw, where squares of the spokes might overflow.
        axis = np.abs(white).argmax()
        return np.sign(white[axis]) * np.eye(space.rank)[axis]
    if method == "exact":
        found = sweep.lightest(spokes, space.weights, space.tie)
    elif method == "random" or space.rank == 1:
        found = hunt.lighter_sides(spokes, space.weights, space.tie, directions)
    else:
        found = hunt.hunt(spokes, space.weights, space.tie, directions, len(directions))
    return found.lightest(1).direction[0]
