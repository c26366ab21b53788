"""The Tukey depth of given points, with the direction that attains it.

The searches take ``differences``, the whitened draws less the point, and look for the halfspace of
least weight. The exact method rotates a line about the point in every plane that may hold the best
normal, with the reduction to planes of Dyckerhoff and Mozharovskyi (2016). The refined method
descends on a smoothed count of the draws, from the best of some random directions.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pmdepth.core.arrays import Array, chunks, count_true
from pmdepth.core.blocks import Report, in_threads, silent
from pmdepth.tukey.whitening import MOST_DRAWS, WhitenedDraws, representatives, unit

Method: TypeAlias = Literal["exact", "refined", "random"]

N_DIRECTIONS = 1_000

#: For each rank, the most draws at which "auto" is exact, which is then as quick as "refined".
EXACT_BY_DEFAULT = {3: 1_000, 4: 100}

#: The stages of the descent. Each has the share of the sampled directions that it works on, and the
#: width of its smoothing at each step, in radians times the root of the rank. Wide smoothing finds
#: the right region, and narrow smoothing then finds the gaps between single draws.
STAGES = (
    (0.064, np.geomspace(0.6, 0.3, 10)),
    (0.024, np.geomspace(0.3, 0.05, 20)),
    (0.012, np.geomspace(0.05, 0.008, 30)),
)

#: The step size of the descent, as a share of the smoothing width, and its momentum.
STEP_SIZE, MOMENTUM = 0.5, 0.7

#: The rounding error allowed in an angle, in radians.
ANGLE_ROUNDING = 1e-14


class Halfspaces(NamedTuple):
    """Closed halfspaces with the point on their boundary: the weight in each, and its normal."""

    weight: Array
    direction: Array

    @classmethod
    def joined(cls, parts: list[Halfspaces]) -> Halfspaces:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def least(self, count: int) -> Halfspaces:
        """Keep the ``count`` halfspaces of least weight, in rising order."""
        order = np.argsort(self.weight, kind="stable")[:count]
        return Halfspaces(self.weight[order], self.direction[order])


def default_method(whitened: WhitenedDraws) -> Method:
    return "exact" if whitened.rank <= 2 or whitened.within(EXACT_BY_DEFAULT) else "refined"


def depths(
    whitened: WhitenedDraws,
    points: Array,
    method: Method,
    directions: Array,
    report: Report = silent,
) -> tuple[Array, Array]:
    """Return each point's depth, and the unit normal of a halfspace that holds just that share.

    An approximate method starts from the whitened ``directions``.
    """
    pairs = in_threads(
        lambda at: _depth(whitened, points[at], method, directions), len(points), report
    )
    normals = np.reshape([normal / np.abs(normal).max() for _, normal in pairs], points.shape)
    return np.array([depth for depth, _ in pairs]), unit(normals)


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
        # Also search in the whitening of all the draws, which resolves distant groups better.
        overall = _least_normal(whitened, whitened.differences(point), method, directions)
        normals.append(unit(whitened.inverse @ overall @ local.basis))
    shares = [local.share(differences, normal) for normal in normals]
    return min(shares), local.inverse @ normals[np.argmin(shares)]


def _least_normal(
    whitened: WhitenedDraws, differences: Array, method: Method, directions: Array
) -> Array:
    """Return the whitened normal of the halfspace of least weight that the method finds."""
    if method == "exact":
        found = least_halfspaces(differences, whitened.weights, whitened.tie)
    elif method == "random":
        found = smaller_sides(differences, whitened.weights, whitened.tie, directions)
    else:
        starts = np.vstack([whitened.axes, directions])
        found = search_directions(differences, whitened.weights, whitened.tie, starts, len(starts))
    return found.least(1).direction[0]


def random_directions(rng: np.random.Generator, count: int, rank: int) -> Array:
    """Draw directions uniformly from the sphere."""
    return unit(rng.normal(size=(count, rank)))


def smaller_sides(differences: Array, weights: Array, tie: float, directions: Array) -> Halfspaces:
    """Return, for each direction, the closed halfspace that holds less weight (Algorithm 3)."""
    sides = np.empty((2, len(directions)))
    columns, uniform = np.ascontiguousarray(differences.T), weights.min() == 1
    for part in chunks(len(directions), len(differences), 2**16):
        along = directions[part] @ columns
        for side, inside in zip(sides, (along >= -tie, along <= tie), strict=True):
            side[part] = count_true(inside) if uniform else inside @ weights
    signs = np.where(sides[0] <= sides[1], 1, -1)
    return Halfspaces(sides.min(axis=0), signs[:, None] * directions)


def search_directions(
    differences: Array, weights: Array, tie: float, directions: Array, n_directions: int
) -> Halfspaces:
    """Return halfspaces of low weight, the least first, starting from ``directions``.

    The number of descents grows with ``n_directions``. Every weight returned is an exact count
    for its halfspace, so the first is an upper bound on the depth.
    """
    lengths = np.linalg.norm(differences, axis=1)
    if not (apart := lengths > tie).any():
        return smaller_sides(differences, weights, tie, directions[:1])
    sizes = [max(int(share * n_directions), 2) for share, _ in STAGES]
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
        # Only the last stage uses all the draws. The others smooth widely, so a sample is enough.
        seen = (rays, weights) if len(found) == len(STAGES) else (rays[few], few_weights)
        starts = unit(found[-1].least(size).direction @ axes * stretch)
        parts = chunks(len(starts), min(len(rays), MOST_DRAWS), 2**18)
        ends = np.vstack([_descend(*seen, starts[part], widths) for part in parts])
        found.append(smaller_sides(differences, weights, tie, unit(ends / stretch @ axes.T)))
    return Halfspaces.joined([found[-1], Halfspaces.joined(found[:-1]).least(1)]).least(size)


def _descend(rays: Array, weights: Array, starts: Array, widths: Array) -> Array:
    """Run gradient descent from each start, and return the normal of least weight on its path.

    ``rays`` point from the point to the draws. The count of those in the halfspace is smoothed over
    each of the ``widths`` in turn.
    """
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


def least_halfspaces(differences: Array, weights: Array, tie: float, keep: int = 1) -> Halfspaces:
    """Return the exact halfspace of least weight, then up to ``keep - 1`` others of low weight."""
    if differences.shape[1] == 1:
        sides = np.array([[1.0], [-1.0]])
        return Halfspaces((sides @ differences.T >= -tie) @ weights, sides).least(keep)
    if differences.shape[1] == 2:
        return _sweep(differences[None, :, 0], differences[None, :, 1], weights, tie)
    return _about_pivots(differences, weights, tie, keep, 0)


def _sweep(x: Array, y: Array, weights: Array, tie: float) -> Halfspaces:
    """Return the halfplane of least weight in each plane, from (planes, draws) coordinates.

    A draw is in the halfplanes whose normals lie on an arc of 180 degrees plus the tolerance for
    ties. The best normal lies where the arcs that cover the circle have the least total weight.
    """
    size = x.shape[1]
    radius = np.sqrt(x * x + y * y)
    moving = weights * (radius > tie)
    half = np.pi / 2 + ANGLE_ROUNDING + np.arcsin(tie / np.maximum(radius, tie))
    angle = np.arctan2(y, x)

    # Each end of an arc is one integer, with its angle in the high bits and its index in the low
    # ones. Overflow wraps them modulo a full turn, and sort is several times quicker than argsort.
    bits = (2 * size).bit_length()
    ticks = 2.0 ** (64 - bits) / (2 * np.pi)
    ends = np.concatenate([np.floor((angle - half) * ticks), np.ceil((angle + half) * ticks)], 1)
    ends = (ends.astype(np.int64) << bits) | np.arange(2 * size)
    covered = (weights - moving * (ends[:, :size] < ends[:, size:])).sum(axis=1)
    ends.sort(axis=1)
    every = np.arange(len(x))
    order = (ends & (2**bits - 1)) + 2 * size * every[:, None]
    change = np.concatenate([moving, -moving], axis=1).take(order).cumsum(axis=1)

    least = change.argmin(axis=1)
    start, stop = (ends[every, at % (2 * size)] >> bits for at in (least, least + 1))
    middle = (start + stop) / (2 * ticks) + np.pi * (least == 2 * size - 1)
    normals = np.column_stack([np.cos(middle), np.sin(middle)])
    return Halfspaces(covered + change[every, least], normals)


def _turn(
    differences: Array, weights: Array, tie: float, start: Array, towards: Array
) -> Halfspaces:
    """Return the halfspace of least weight whose normal is in the plane of each pair of vectors.

    The rows of ``start`` and ``towards`` are orthonormal pairs.
    """
    weight, normals = _sweep(start @ differences.T, towards @ differences.T, weights, tie)
    return Halfspaces(weight, normals[:, :1] * start + normals[:, 1:] * towards)


def _about_pivots(
    differences: Array, weights: Array, tie: float, keep: int, first: int
) -> Halfspaces:
    """Search the halfspaces whose boundary passes through a draw, and tilt the best ones off it.

    That draw is the *pivot*, and projecting along it removes one dimension. The best halfspace can
    be rotated until its boundary meets a draw, and it is enough to consider the first such draw. So
    only the draws from position ``first`` on are pivots.
    """
    size, rank = differences.shape
    usable = (np.linalg.norm(differences, axis=1) > tie) & (weights > 0)
    pivots = first + np.flatnonzero(usable[first:])
    if not len(pivots):
        return Halfspaces(np.array([weights @ (differences[:, 0] >= -tie)]), np.eye(1, rank))
    axes = unit(differences[pivots])
    planes = np.linalg.qr(axes[:, :, None], mode="complete").Q[:, :, 1:].mT
    bounds, normals = np.empty(len(pivots)), np.empty_like(axes)
    for part in chunks(len(pivots), size, 2**15):
        flat, along = planes[part] @ differences.T, axes[part] @ differences.T
        on_axis = weights * (np.einsum("pkn,pkn->pn", flat, flat) <= tie**2)
        if rank == 3:
            found = _sweep(flat[:, 0], flat[:, 1], weights - on_axis, tie)
        else:
            each = zip(flat, weights - on_axis, pivots[part], strict=True)
            below = [_about_pivots(f.T, w, tie, 1, pivot + 1) for f, w, pivot in each]
            found = Halfspaces.joined(below)
        sides = [(on_axis * (side >= -tie)).sum(axis=1) for side in (along, -along)]
        bounds[part] = found.weight + np.minimum(*sides)
        normals[part] = np.einsum("pk,pkd->pd", found.direction, planes[part])

    # A tilted halfspace exceeds its bound only if draws lie almost on its boundary.
    order = np.argsort(bounds, kind="stable")
    best = _turn(differences, weights, tie, normals[order[:keep]], axes[order[:keep]])
    for at in order[keep:]:
        if bounds[at] >= best.weight.min() - 1e-12 * size:
            break
        best = Halfspaces.joined(
            [best, _turn(differences, weights, tie, normals[[at]], axes[[at]])]
        )
    return best.least(keep)
