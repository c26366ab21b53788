"""The Tukey median by each method, with a depth that is recounted from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pmdepth.core.blocks import Report, silent
from pmdepth.core.draws import SHARE_TIE
from pmdepth.core.quantiles import SortedValues
from pmdepth.core.search import highest_level
from pmdepth.scoring.arrays import Array
from pmdepth.tukey import exact, refined, sweep
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.depth import N_DIRECTIONS, Method, default_method, depths
from pmdepth.tukey.directions import random_directions
from pmdepth.tukey.whitening import WhitenedDraws

#: The hunt that scores an approximate median is this many times as long as those that fit it.
SCRUTINY = 4

#: By rank, the most that one exact count of an approximate median may cost, by `sweep.cost`. That
#: is a few seconds: 5,000 draws in three dimensions, or 300 in four.
RECOUNTED = {3: sweep.cost(5_000, 3), 4: sweep.cost(300, 4)}

#: One value of a coefficient is a spike if it has more than this share of the weight.
SPIKE = 0.05


class Median(NamedTuple):
    """A point, its depth, and the normal of a halfspace that holds just that share.

    Unless ``counted_exactly``, a lighter halfspace may exist, and the depth is an upper bound.
    """

    vector: Array
    depth: float
    direction: Array
    counted_exactly: bool


def median_vector(draws: Array, weights: Array | None = None) -> Array:
    """Return the median of (..., coefficients) draws, as the default options find it."""
    space = WhitenedDraws.of(draws, weights)
    return find_median(space, default_method(space), N_DIRECTIONS, np.random.default_rng(0)).vector


def find_median(
    space: WhitenedDraws,
    method: Method,
    effort: int,
    rng: np.random.Generator,
    report: Report = silent,
) -> Median:
    """Find the median. An approximate one is scored on directions that it has not seen."""
    rivals = np.array(_rivals(space, method, effort, rng, report))
    if (local := space.near(rivals[0])) is not space:
        # The first search could not tell apart the draws of one group, but it found the group.
        rivals = np.vstack([_rivals(local, method, effort, rng, report), rivals])
    rivals = rivals[np.sort(np.unique(rivals, axis=0, return_index=True)[1])]
    scoring = method if method == "exact" else default_method(space)
    fresh = random_directions(rng, 0 if scoring == "exact" else SCRUTINY * effort, space.rank)
    found = depths(space, rivals, scoring, fresh, report)
    best = (found.depth >= found.depth.max() - SHARE_TIE).argmax()
    depth, direction = found.depth[best], found.direction[best]
    if scoring == "refined" and sweep.cost(*space.white.shape) <= RECOUNTED.get(space.rank, 0):
        scoring = "exact"
        (depth,), (direction,) = depths(space, rivals[[best]], scoring, fresh)
    elif scoring == "refined" and len(rivals) > 1:
        # The best of several upper bounds may be the loosest, so the winner is hunted once more.
        fresh = random_directions(rng, SCRUTINY * effort, space.rank)
        again = depths(space, rivals[[best]], scoring, fresh)
        if again.depth[0] < depth:
            depth, direction = again.depth[0], again.direction[0]
    return Median(rivals[best], float(depth), direction, scoring == "exact")


def _rivals(
    space: WhitenedDraws, method: Method, effort: int, rng: np.random.Generator, report: Report
) -> list[Array]:
    """Return the points to choose from, in order of preference."""
    if space.rank <= 1:
        return [_on_a_line(space)]
    if method == "exact":
        white = exact.deepest(space, report)
    elif method == "refined":
        white = refined.deepest(space, effort, rng, report)
    else:
        white = _plain(space, random_directions(rng, effort, space.rank))
    point = space.restore(white)
    simple = [space.centre, *_spike(space)] if method == "refined" else []
    return [_snapped(space, point), point, *simple]


def _on_a_line(space: WhitenedDraws) -> Array:
    """Return the ordinary median, in terms of the draws themselves."""
    if space.rank == 0:
        return space.draws[0]
    along = space.draws[:, np.abs(space.inverse * space.basis).argmax()]
    ends = SortedValues.of(along[None], space.weights).band(0.5)
    lower, upper = (space.draws[(along == end).argmax()] for end in ends)
    return lower / 2 + upper / 2


def _plain(space: WhitenedDraws, directions: Array) -> Array:
    """Run Algorithm 4 as printed, but for its closed bands and its choice among deepest points."""
    bands, origin = Bands(space, directions), np.zeros(space.rank)
    return highest_level(bands.levels(0, 1), lambda at: bands.nearest(bands.at(at), origin))[1]


def _spike(space: WhitenedDraws) -> list[Array]:
    """Return the marginal median if it sits on a spike, which a search may fail to land on."""
    middle = SortedValues.of(space.draws.T, space.weights).median()
    tied = space.weights @ (space.draws == middle) / space.weights.sum()
    return [middle] if (tied[space.basis.any(axis=1)] > SPIKE).any() else []


def _snapped(space: WhitenedDraws, point: Array) -> Array:
    """Take each coefficient from a draw that it all but equals, so that a spike at 0 gives 0."""
    gaps = np.abs(space.draws - point)
    nearest = gaps.argmin(axis=0), np.arange(len(point))
    tied = gaps[nearest] <= 4 * space.tie * np.abs(space.basis).sum(axis=1)
    return np.where(tied, space.draws[nearest], point)
