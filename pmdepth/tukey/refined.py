"""The approximate median: alternate the band search with a search for shallow directions."""

from __future__ import annotations

import math

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Report
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.depth import STAGES, random_directions, search_directions
from pmdepth.tukey.whitening import MOST_DRAWS, WhitenedDraws

ROUNDS = 40

#: The depth that a round tries to gain, at first and at least.
FIRST_GAIN, LEAST_GAIN = 0.04, 0.00025


def deepest(
    whitened: WhitenedDraws, effort: int, rng: np.random.Generator, report: Report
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
    depths, gain = bands.latest_depths(points), FIRST_GAIN
    tight = bands.directions
    for done in range(ROUNDS):
        starts = np.vstack([tight, random_directions(rng, effort // 4 + 1, whitened.rank)])
        found = search_directions(
            whitened.white - points[-1], whitened.weights, whitened.tie, starts, effort
        )
        bands.add(found.direction)
        depths = np.minimum(depths, bands.latest_depths(points))
        best = depths.argmax()
        gain *= 1.25 if best == len(points) - 1 else 0.8
        report(done, ROUNDS)
        if done == ROUNDS - 1:
            break
        while True:
            level = min(depths[best] + max(gain, LEAST_GAIN), 1)
            band = bands.at(level)
            point = bands.nearest(band, points[best])
            if point is not None or gain < LEAST_GAIN:
                break
            gain /= 2
        if point is None:
            break
        along = bands.directions @ point
        slack = np.minimum(along - band.lower, band.upper - along)
        tight = bands.directions[np.argsort(slack)[: effort // 100 + 1]]
        points.append(point)
        depths = np.append(depths, level)
    report(ROUNDS, ROUNDS)
    return points[best]


def ranked_cells(n_draws: int) -> int:
    """Return how many values the search may come to hold, for each direction of its effort."""
    return math.ceil(min(n_draws, MOST_DRAWS) * ROUNDS * STAGES[-1][0])
