"""The Tukey median by each method, with a depth that is recounted from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report, silent
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.search import highest_level
from pmdepth.core.values import SortedValues
from pmdepth.tukey import exact, refined, sweep
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.depth import N_DIRECTIONS, Method, default_method, depths, random_directions
from pmdepth.tukey.whitening import WhitenedDraws

#: The final count of an approximate median uses this many times the directions of its search.
RECOUNT_EFFORT = 4

#: By rank, the most that one exact count of an approximate median may cost, by `sweep.cost`. That
#: is a few seconds: 5,000 draws in three dimensions, or 300 in four.
RECOUNTED = {3: sweep.cost(5_000, 3), 4: sweep.cost(300, 4)}

#: One value of a coefficient is a spike if it has more than this share of the weight.
SPIKE = 0.05


class Median(NamedTuple):
    """A point, its depth, and the normal of a halfspace that holds just that share.

    Unless ``counted_exactly``, a halfspace may hold less, and the depth is an upper bound.
    """

    vector: Array
    depth: float
    direction: Array
    counted_exactly: bool


def median_vector(draws: Array, weights: Array | None = None) -> Array:
    """Return the median of (..., coefficients) draws, as the default options find it."""
    whitened = WhitenedDraws.of(draws, weights)
    return find_median(
        whitened, default_method(whitened), N_DIRECTIONS, np.random.default_rng(0)
    ).vector


def find_median(
    whitened: WhitenedDraws,
    method: Method,
    effort: int,
    rng: np.random.Generator,
    report: Report = silent,
) -> Median:
    """Find the median. An approximate one is scored on directions that it has not seen."""
    candidates = np.array(_candidates(whitened, method, effort, rng, report))
    if (local := whitened.near(candidates[0])) is not whitened:
        # The first search could not tell apart the draws of one group, but it found the group.
        candidates = np.vstack([_candidates(local, method, effort, rng, report), candidates])
    candidates = candidates[np.sort(np.unique(candidates, axis=0, return_index=True)[1])]
    scoring = method if method == "exact" else default_method(whitened)
    fresh = random_directions(
        rng, 0 if scoring == "exact" else RECOUNT_EFFORT * effort, whitened.rank
    )
    found = depths(whitened, candidates, scoring, fresh, report)
    best = (found.depth >= found.depth.max() - SHARE_TIE).argmax()
    depth, direction = found.depth[best], found.direction[best]
    if scoring == "refined" and sweep.cost(*whitened.white.shape) <= RECOUNTED.get(
        whitened.rank, 0
    ):
        scoring = "exact"
        (depth,), (direction,) = depths(whitened, candidates[[best]], scoring, fresh)
    elif scoring == "refined" and len(candidates) > 1:
        # The best of several upper bounds may be the loosest, so the best point is counted again.
        fresh = random_directions(rng, RECOUNT_EFFORT * effort, whitened.rank)
        again = depths(whitened, candidates[[best]], scoring, fresh)
        if again.depth[0] < depth:
            depth, direction = again.depth[0], again.direction[0]
    return Median(candidates[best], float(depth), direction, scoring == "exact")


def _candidates(
    whitened: WhitenedDraws, method: Method, effort: int, rng: np.random.Generator, report: Report
) -> list[Array]:
    """Return the points to choose from, in order of preference."""
    if whitened.rank <= 1:
        return [_on_a_line(whitened)]
    if method == "exact":
        white = exact.deepest(whitened, report)
    elif method == "refined":
        white = refined.deepest(whitened, effort, rng, report)
    else:
        white = _deepest_on(whitened, random_directions(rng, effort, whitened.rank))
    point = whitened.restore(white)
    simple = [whitened.centre, *_median_on_spike(whitened)] if method == "refined" else []
    return [_snapped(whitened, point), point, *simple]


def _on_a_line(whitened: WhitenedDraws) -> Array:
    """Return the ordinary median, in terms of the draws themselves."""
    if whitened.rank == 0:
        return whitened.draws[0]
    along = whitened.draws[:, np.abs(whitened.inverse * whitened.basis).argmax()]
    ends = SortedValues.of(along[None], whitened.weights).band(0.5)
    lower, upper = (whitened.draws[(along == end).argmax()] for end in ends)
    return lower / 2 + upper / 2


def _deepest_on(whitened: WhitenedDraws, directions: Array) -> Array:
    """Run Algorithm 4 as printed, but for its closed bands and its choice among deepest points."""
    bands, origin = Bands(whitened, directions), np.zeros(whitened.rank)
    return highest_level(bands.levels(0, 1), lambda at: bands.nearest(bands.at(at), origin))[1]


def _median_on_spike(whitened: WhitenedDraws) -> list[Array]:
    """Return the marginal median if it sits on a spike, which a search may fail to land on."""
    middle = SortedValues.of(whitened.draws.T, whitened.weights).median()
    tied = whitened.weights @ (whitened.draws == middle) / whitened.weights.sum()
    return [middle] if (tied[whitened.basis.any(axis=1)] > SPIKE).any() else []


def _snapped(whitened: WhitenedDraws, point: Array) -> Array:
    """Round each coefficient to a draw's value that it nearly equals, so a spike at 0 gives 0."""
    gaps = np.abs(whitened.draws - point)
    nearest = gaps.argmin(axis=0), np.arange(len(point))
    tied = gaps[nearest] <= 4 * whitened.tie * np.abs(whitened.basis).sum(axis=1)
    return np.where(tied, whitened.draws[nearest], point)
