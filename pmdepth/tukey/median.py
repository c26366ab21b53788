"""The Tukey median by each method, with a depth that is recounted from it."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import nnls

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.kinds import Band
from pmdepth.core.nearest import shortest_step
from pmdepth.core.search import highest_level
from pmdepth.core.values import SortedValues
from pmdepth.tukey.depth import (
    N_DIRECTIONS,
    STAGES,
    Method,
    default_method,
    depths,
    least_halfspaces,
    random_directions,
    search_directions,
)
from pmdepth.tukey.whitening import MOST_DRAWS, WhitenedDraws, unit

#: The final count of an approximate median uses this many times the directions of its search.
RECOUNT_EFFORT = 4

#: For each rank, the most draws at which an approximate median gets an exact count, in seconds.
RECOUNTED_EXACTLY = {3: 5_000, 4: 300}

#: Where there is room, the exact median is kept this many posterior standard deviations inside the
#: deepest region, so that a program without a tolerance for ties finds the same depth.
INNER_MARGIN = 1e-7

#: The exact search widens its bands by this share of the tolerance for ties. The rest of that
#: tolerance allows for the solver and for rounding.
TIE_SHARE = 0.7

#: The limit on the rounds of the exact search, each of which adds directions. A few dozen is usual.
MOST_ROUNDS = 2_000

#: The rounds of the refined search, and the first and the least gain in depth that a round tries.
REFINED_ROUNDS, FIRST_GAIN, LEAST_GAIN = 40, 0.04, 0.00025

#: One value of a coefficient is a spike if it has more than this share of the weight.
SPIKE = 0.05


class Bands:
    """Whitened directions, with the draws sorted along each, for the search of Algorithm 4.

    A *band* is the interval of values along one direction that are at least some level deep.
    """

    def __init__(self, whitened: WhitenedDraws, directions: Array) -> None:
        self.whitened = whitened
        self.directions = directions[:0]
        self._batches: list[SortedValues] = []
        self.add(directions)

    def add(self, directions: Array) -> None:
        self.directions = np.concatenate([self.directions, directions])
        values = directions @ self.whitened.white.T
        self._batches.append(SortedValues.of(values, self.whitened.weights))

    def at(self, level: float) -> Band:
        return Band(*np.concatenate([batch.band(level) for batch in self._batches], axis=1))

    def levels(self, low: float, high: float) -> Array:
        """Return the shares above ``low`` and up to ``high`` at which a band changes."""
        sides = (side for batch in self._batches for side in (batch.below, 1 - batch.below))
        return np.concatenate([side[(low < side) & (side <= high)] for side in sides])

    def nearest(self, band: Band, start: Array) -> Array | None:
        """Return the point inside the bands that is nearest ``start``, if there is one."""
        if (band.lower > band.upper).any():
            return None
        along = self.directions @ start
        step = shortest_step(self.directions, band.lower - along, band.upper - along)
        return None if step is None else start + step

    def latest_depths(self, points: Iterable[Array]) -> Array:
        """Return the depth of each point on the directions that were added last."""
        batch, tie = self._batches[-1], self.whitened.tie
        values = self.directions[-len(batch.ordered) :] @ np.transpose(list(points))
        below = np.broadcast_to(batch.below, (len(values), batch.below.shape[1]))
        least = np.full(values.shape[1], np.inf)
        for row, shares, unsorted in zip(batch.ordered, below, values, strict=True):
            at = unsorted[order := unsorted.argsort()]  # Values in order are far quicker to find.
            up_to, before = row.searchsorted(at + tie, "right"), row.searchsorted(at - tie)
            least[order] = np.minimum(least[order], np.minimum(shares[up_to], 1 - shares[before]))
        return least


def median_vector(draws: Array, weights: Array | None = None) -> Array:
    """Return the median of (..., coefficients) draws, as the default options find it."""
    whitened = WhitenedDraws.of(draws, weights)
    method, rng = default_method(whitened), np.random.default_rng(0)
    return find_median(whitened, method, N_DIRECTIONS, rng)[0]


def find_median(
    whitened: WhitenedDraws,
    method: Method,
    n_directions: int,
    rng: np.random.Generator,
    report: Report = silent,
) -> tuple[Array, float, Array, bool]:
    """Return the median, its depth, a direction that attains it, and whether that depth is exact.

    An approximate median is counted on directions that its search has not seen. Unless that count
    is exact, the depth is an upper bound.
    """
    candidates = np.array(_candidates(whitened, method, n_directions, rng, report))
    if (local := whitened.near(candidates[0])) is not whitened:
        # The draws form distant groups. Search again, whitened by the group of the first result.
        candidates = np.vstack([_candidates(local, method, n_directions, rng, report), candidates])
    candidates = candidates[np.sort(np.unique(candidates, axis=0, return_index=True)[1])]
    scoring = method if method == "exact" else default_method(whitened)
    n_fresh = 0 if scoring == "exact" else RECOUNT_EFFORT * n_directions
    fresh = random_directions(rng, n_fresh, whitened.rank)
    counted, normals = depths(whitened, candidates, scoring, fresh, report)
    best = (counted >= counted.max() - SHARE_TIE).argmax()
    depth, direction = counted[best], normals[best]
    if scoring == "refined" and whitened.within(RECOUNTED_EXACTLY):
        scoring = "exact"
        (depth,), (direction,) = depths(whitened, candidates[[best]], scoring, fresh)
    elif scoring == "refined" and len(candidates) > 1:
        # The best of several upper bounds may be the loosest, so the best point is counted again.
        fresh = random_directions(rng, n_fresh, whitened.rank)
        (again,), (normal,) = depths(whitened, candidates[[best]], scoring, fresh)
        if again < depth:
            depth, direction = again, normal
    return candidates[best], float(depth), direction, scoring == "exact"


def _candidates(
    whitened: WhitenedDraws,
    method: Method,
    n_directions: int,
    rng: np.random.Generator,
    report: Report,
) -> list[Array]:
    """Return the points to choose from, in order of preference."""
    if whitened.rank <= 1:
        return [_on_a_line(whitened)]
    if method == "exact":
        white = _exact_median(whitened, report)
    elif method == "refined":
        white = _refined_median(whitened, n_directions, rng, report)
    else:
        white = _median_on_directions(whitened, random_directions(rng, n_directions, whitened.rank))
    point = whitened.restore(white)
    simple = [whitened.centre, *_median_on_spike(whitened)] if method == "refined" else []
    return [_snapped(whitened, point), point, *simple]


def _on_a_line(whitened: WhitenedDraws) -> Array:
    """Return the ordinary median of draws that lie on a line: a draw, or the midpoint of two."""
    if whitened.rank == 0:
        return whitened.draws[0]
    along = whitened.draws[:, np.abs(whitened.inverse * whitened.basis).argmax()]
    ends = SortedValues.of(along[None], whitened.weights).band(0.5)
    lower, upper = (whitened.draws[(along == end).argmax()] for end in ends)
    return lower / 2 + upper / 2


def _median_on_directions(whitened: WhitenedDraws, directions: Array) -> Array:
    """Run Algorithm 4 with closed bands, and return the deepest point nearest the centre."""
    bands, origin = Bands(whitened, directions), np.zeros(whitened.rank)
    return highest_level(bands.levels(0, 1), lambda at: bands.nearest(bands.at(at), origin))[1]


def _median_on_spike(whitened: WhitenedDraws) -> list[Array]:
    """Return the marginal median if it sits on a spike, which a search may fail to land on."""
    middle = SortedValues.of(whitened.draws.T, whitened.weights).median()
    tied = whitened.weights @ (whitened.draws == middle) / whitened.weights.sum()
    return [middle] if (tied[whitened.basis.any(axis=1)] > SPIKE).any() else []


def _snapped(whitened: WhitenedDraws, point: Array) -> Array:
    """Round each coefficient to a draw's value that it nearly equals, such as a spike's."""
    gaps = np.abs(whitened.draws - point)
    nearest = gaps.argmin(axis=0), np.arange(len(point))
    tied = gaps[nearest] <= 4 * whitened.tie * np.abs(whitened.basis).sum(axis=1)
    return np.where(tied, whitened.draws[nearest], point)


def _exact_median(whitened: WhitenedDraws, report: Report) -> Array:
    """Return the deepest point that is nearest the centre, in whitened coordinates.

    The highest level that the bands allow bounds the depth from above. So a point whose exact
    depth reaches that level is deepest; one that falls short yields directions that exclude it.
    """
    bands, origin = Bands(whitened, np.eye(whitened.rank)), np.zeros(whitened.rank)
    total, margins = whitened.weights.sum(), (INNER_MARGIN + whitened.tie, 0)
    reached, level, first_gap = 0.0, 1.0, None

    def inside(level: float, margin: float = -TIE_SHARE * whitened.tie) -> Array | None:
        return bands.nearest(bands.at(level).widened(-margin), origin)

    for _ in range(MOST_ROUNDS):
        levels = np.append(bands.levels(reached, level + SHARE_TIE), reached)
        level, point = highest_level(levels, inside)
        point = next((p for m in margins if (p := inside(level, m)) is not None), point)
        differences = whitened.white - point
        found = least_halfspaces(differences, whitened.weights, whitened.tie, 4 * whitened.rank)
        depth = found.weight[0] / total
        if depth >= level - SHARE_TIE:
            return point
        # The point may owe some of its depth to ties that the bands do not count.
        reached = depth if depth > reached and inside(depth) is not None else reached
        normals = found.direction[found.weight / total < level - SHARE_TIE]
        faces = np.array([_face(differences[differences @ x < -whitened.tie]) for x in normals])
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


def _refined_median(
    whitened: WhitenedDraws, n_directions: int, rng: np.random.Generator, report: Report
) -> Array:
    """Return a deep point in whitened coordinates.

    Each round searches for directions in which the latest point is shallow, and recounts all
    earlier points along them. It then takes the shortest step from the best point so far to a
    slightly higher level. Going straight to the highest level that the bands allow would move far
    along some direction that they do not yet include.
    """
    whitened = whitened.thinned()
    bands = Bands(whitened, whitened.axes)
    points = [np.zeros(whitened.rank)]
    bounds, gain = bands.latest_depths(points), FIRST_GAIN
    tight = bands.directions
    for done in range(REFINED_ROUNDS):
        starts = np.vstack([tight, random_directions(rng, n_directions // 4 + 1, whitened.rank)])
        differences = whitened.white - points[-1]
        found = search_directions(differences, whitened.weights, whitened.tie, starts, n_directions)
        bands.add(found.direction)
        bounds = np.minimum(bounds, bands.latest_depths(points))
        best = bounds.argmax()
        gain *= 1.25 if best == len(points) - 1 else 0.8
        report(done, REFINED_ROUNDS)
        if done == REFINED_ROUNDS - 1:
            break
        while True:
            level = min(bounds[best] + max(gain, LEAST_GAIN), 1)
            band = bands.at(level)
            point = bands.nearest(band, points[best])
            if point is not None or gain < LEAST_GAIN:
                break
            gain /= 2
        if point is None:
            break
        along = bands.directions @ point
        slack = np.minimum(along - band.lower, band.upper - along)
        tight = bands.directions[np.argsort(slack)[: n_directions // 100 + 1]]
        points.append(point)
        bounds = np.append(bounds, level)
    report(REFINED_ROUNDS, REFINED_ROUNDS)
    return points[best]


def ranked_cells(n_draws: int) -> int:
    """Return the most sorted values that a refined search stores for each of ``n_directions``."""
    return math.ceil(min(n_draws, MOST_DRAWS) * REFINED_ROUNDS * STAGES[-1][0])
