"""The depth of points by each method, with the direction that witnesses it."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.blocks import Report, in_threads, silent
from pmdepth.scoring.arrays import Array
from pmdepth.tukey import directions as hunt
from pmdepth.tukey import sweep
from pmdepth.tukey.whitening import WhitenedDraws, unit

Method: TypeAlias = Literal["exact", "refined", "random"]

N_DIRECTIONS = 1_000

#: The most that an exact depth may cost, by `sweep.cost`, unless it is asked for by name. It
#: then takes about as long as a refined one: 1,000 draws in three dimensions, or 100 in four.
AFFORDABLE = {3: sweep.cost(1_000, 3), 4: sweep.cost(100, 4)}


class Witnessed(NamedTuple):
    """Depths, and for each the unit normal of a closed halfspace that holds just that share."""

    depth: Array
    direction: Array


def default_method(space: WhitenedDraws) -> Method:
    """Be exact where that is affordable."""
    cheap = sweep.cost(*space.white.shape) <= AFFORDABLE.get(space.rank, 0)
    return "exact" if space.rank <= 2 or cheap else "refined"


def depths(
    space: WhitenedDraws, points: Array, method: Method, directions: Array, report: Report = silent
) -> Witnessed:
    """Return the depth of each point. An approximation starts from whitened ``directions``."""
    pairs = in_threads(
        lambda at: _depth(space, points[at], method, directions), len(points), report
    )
    normals = np.reshape([normal / np.abs(normal).max() for _, normal in pairs], points.shape)
    return Witnessed(np.array([depth for depth, _ in pairs]), unit(normals))


def _depth(
    space: WhitenedDraws, point: Array, method: Method, directions: Array
) -> tuple[float, Array]:
    if (direction := space.escape(point)) is not None:
        return 0.0, direction
    if space.rank == 0:
        return 1.0, np.eye(1, len(point))[0]
    white = space.whiten(point)
    if (np.abs(white) > 2 * np.abs(space.white).max()).any():
        # Far outside every draw, where squares of the spokes might overflow.
        axis = np.abs(white).argmax()
        return 0.0, np.sign(white[axis]) * space.inverse[:, axis]
    local = space.near(point)
    spokes = local.spokes(point)
    normals = [_lightest(local, spokes, method, directions)]
    if local is not space:
        # A boundary that cuts through distant groups is found more surely at the scale of them all.
        overall = space.inverse @ _lightest(space, space.spokes(point), method, directions)
        normals.append(unit(overall @ local.basis))
    shares = [local.share(spokes, normal) for normal in normals]
    return min(shares), local.inverse @ normals[np.argmin(shares)]


def _lightest(space: WhitenedDraws, spokes: Array, method: Method, directions: Array) -> Array:
    """Return the whitened normal of the lightest halfspace that the method finds."""
    if method == "exact":
        found = sweep.lightest(spokes, space.weights, space.tie)
    elif method == "random":
        found = hunt.lighter_sides(spokes, space.weights, space.tie, directions)
    else:
        starts = np.vstack([space.axes, directions])
        found = hunt.hunt(spokes, space.weights, space.tie, starts, len(starts))
    return found.lightest(1).direction[0]
