"""The depth of points by each method, with the direction that attains it.

The descent minimises a smoothed count of the draws in the halfspace. ``differences`` are the draws
less the point.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array, chunks, count_true
from pmdepth.core.blocks import Report, in_threads, silent
from pmdepth.tukey import sweep
from pmdepth.tukey.sweep import Halfspaces
from pmdepth.tukey.whitening import MOST_DRAWS, WhitenedDraws, representatives, unit

#: The descent in stages: the share of the sampled directions that each one works on, and the
#: width of its smoothing at each step, in radians times the root of the rank. Wide smoothing
#: finds the basins, and narrow smoothing the gaps between single draws.
STAGES = (
    (0.064, np.geomspace(0.6, 0.3, 10)),
    (0.024, np.geomspace(0.3, 0.05, 20)),
    (0.012, np.geomspace(0.05, 0.008, 30)),
)

#: Each step turns by this share of the width, and keeps this share of the step before.
STEP_SIZE, MOMENTUM = 0.5, 0.7


def random_directions(rng: np.random.Generator, count: int, rank: int) -> Array:
    """Draw uniformly from the sphere."""
    return unit(rng.normal(size=(count, rank)))


def smaller_sides(differences: Array, weights: Array, tie: float, directions: Array) -> Halfspaces:
    """Return, for each direction, the closed halfspace that holds less weight (Algorithm 3)."""
    sides = np.empty((2, len(directions)))
    columns, uniform = np.ascontiguousarray(differences.T), weights.min() == 1
    for part in chunks(len(directions), len(differences), 2**16):
        along = directions[part] @ columns
        for side, inside in zip(sides, (along >= -tie, along <= tie), strict=True):
            side[part] = count_true(inside) if uniform else inside @ weights
    return Halfspaces(
        sides.min(axis=0), np.where(sides[0] <= sides[1], 1, -1)[:, None] * directions
    )


def search_directions(
    differences: Array, weights: Array, tie: float, directions: Array, effort: int
) -> Halfspaces:
    """Return halfspaces of low weight, the least first, starting from ``directions``.

    The number of descents grows with ``effort``. Every weight returned is an exact count for its
    halfspace, so the first is an upper bound on the depth.
    """
    lengths = np.linalg.norm(differences, axis=1)
    if not (apart := lengths > tie).any():
        return smaller_sides(differences, weights, tie, directions[:1])
    sizes = [max(int(share * effort), 2) for share, _ in STAGES]
    # A halfspace of low weight tends to face along a long tail, or away from most draws.
    rays = unit(differences) * apart[:, None]
    tails = rays[np.argsort(-lengths)[: min(sizes[0] // 2, apart.sum())]]
    bulk = unit(weights @ rays)[None]
    guesses = np.vstack([tails, bulk[bulk.any(axis=1)]])
    few, few_weights = representatives(weights)
    sampled = smaller_sides(differences[few], few_weights, tie, directions)
    starts = np.vstack([guesses, sampled.least(sizes[0] - len(tails)).direction])
    found = [smaller_sides(differences, weights, tie, starts)]
    if found[0].weight.min() <= weights[~apart].sum():
        return found[0].least(sizes[-1])

    # Depth depends only on the unit vectors towards the draws, in any linear coordinates. The
    # descent converges faster in those that spread the vectors evenly.
    spread, axes = np.linalg.eigh((rays.T * weights) @ rays)
    stretch = np.sqrt(np.maximum(spread / spread[-1], 1e-12))
    rays = (unit(rays @ axes / stretch) * np.sqrt(len(stretch))).astype(np.float32)
    for size, (_, widths) in zip(sizes, STAGES, strict=True):
        # Only the last stage looks closely enough to need every draw.
        seen = (rays, weights) if len(found) == len(STAGES) else (rays[few], few_weights)
        starts = unit(found[-1].least(size).direction @ axes * stretch)
        parts = chunks(len(starts), min(len(rays), MOST_DRAWS), 2**18)
        ends = np.vstack([_descend(*seen, starts[part], widths) for part in parts])
        found.append(smaller_sides(differences, weights, tie, unit(ends / stretch @ axes.T)))
    return Halfspaces.joined([found[-1], Halfspaces.joined(found[:-1]).least(1)]).least(size)


def _descend(rays: Array, weights: Array, starts: Array, widths: Array) -> Array:
    """Turn each normal away from the draws near its boundary; return the best that each met."""
    uniform, single = weights.min() == 1, weights.astype(np.float32)
    columns, pull = np.ascontiguousarray(rays.T), rays * single[:, None]
    normals = starts.astype(np.float32)
    best, least, velocity = starts.copy(), np.full(len(starts), np.inf), np.zeros_like(normals)
    near = np.empty((len(starts), len(rays)), np.float32)
    for width in widths.tolist():
        np.matmul(normals / width, columns, out=near)
        counts = count_true(near >= 0) if uniform else (near >= 0) @ single
        better = counts < least
        best[better], least[better] = normals[better], counts[better]
        # The slope of a smooth step, 1 / (1 + x^2)^2, worked out in place.
        near *= near
        near += 1
        near *= near
        slope = np.reciprocal(near, out=near) @ pull
        slope -= normals * np.einsum("ij,ij->i", slope, normals)[:, None]
        velocity = MOMENTUM * velocity + unit(slope)
        normals = unit(normals - STEP_SIZE * width * velocity)
    return best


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
