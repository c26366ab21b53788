"""The approximate median: the band search in turn with a hunt for shallow directions."""

from __future__ import annotations

import math

import numpy as np

from pmdepth.core.blocks import Report
from pmdepth.scoring.arrays import Array
from pmdepth.tukey import directions as hunt
from pmdepth.tukey.bands import Bands
from pmdepth.tukey.whitening import MOST_DRAWS, WhitenedDraws

ROUNDS = 40

#: The depth that a round tries to gain, at first and at least.
FIRST_GAIN, LEAST_GAIN = 0.04, 0.00025


def deepest(space: WhitenedDraws, effort: int, rng: np.random.Generator, report: Report) -> Array:
    """Return a deep point in whitened coordinates.

    Each round hunts at the latest point, and recounts every earlier one on what it finds. It then
    takes the shortest step from the best so far to a level a little higher. The highest level
    that the bands allow would lie far out along whichever direction they still lack.
    """
    space = space.thinned()
    bands = Bands(space, space.axes)
    points = [np.zeros(space.rank)]
    depths, gain = bands.latest_depths(points), FIRST_GAIN
    tight = bands.directions
    for done in range(ROUNDS):
        starts = np.vstack([tight, hunt.random_directions(rng, effort // 4 + 1, space.rank)])
        found = hunt.hunt(space.white - points[-1], space.weights, space.tie, starts, effort)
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
    return math.ceil(min(n_draws, MOST_DRAWS) * ROUNDS * hunt.STAGES[-1][0])
