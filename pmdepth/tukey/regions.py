"""Depth regions in the plane, and the bagplot of Rousseeuw, Ruts and Tukey (1999)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from pmdepth.core.arrays import Array, chunks
from pmdepth.core.values import SortedValues
from pmdepth.tukey.median import Bands
from pmdepth.tukey.whitening import WhitenedDraws, unit

#: The number of directions, over 180 degrees, that bound a region. More make no visible difference.
ANGLES = 360
#: Up to this many distinct draws, the lines through every pair are added, and regions are exact.
MOST_FOR_EXACT_REGIONS = 50
#: The fence is the bag, the region that holds half the weight, scaled by this about the median.
FENCE = 3


class Region(NamedTuple):
    """The (corners, 2) polygon of points at least ``depth`` deep."""

    depth: float
    corners: Array


class Bagplot(NamedTuple):
    """Regions, which draws lie beyond the fence, and the hull of the others."""

    regions: list[Region]
    outlying: Array
    loop: Array


def bagplot(whitened: WhitenedDraws, median: Array, shares: Sequence[float]) -> Bagplot:
    """Find the smallest depth region that holds each share of the weight. The rank must be 2."""
    searched = whitened.thinned()
    bands = Bands(searched, _directions(searched))
    depths = SortedValues.of(bands.latest_depths(searched.white)[None], searched.weights)
    *levels, half = (float(depths.band(share).upper[0]) for share in (*shares, 0.5))
    regions = [Region(level, whitened.restore(_polygon(bands, level))) for level in levels]

    bag, centre = bands.at(half).widened(whitened.tie), whitened.whiten(median)
    shrunk = centre + (whitened.white - centre) / FENCE
    parts = chunks(len(shrunk), len(bands.directions))
    inside = np.concatenate([bag.holds(shrunk[at] @ bands.directions.T).all(1) for at in parts])
    return Bagplot(regions, ~inside, whitened.draws[inside][_hull(whitened.white[inside])])


def _directions(whitened: WhitenedDraws) -> Array:
    angles = np.pi * np.arange(ANGLES) / ANGLES
    directions = [np.column_stack([np.cos(angles), np.sin(angles)]), whitened.axes]
    if len(distinct := np.unique(whitened.white, axis=0)) <= MOST_FOR_EXACT_REGIONS:
        first, second = np.triu_indices(len(distinct), 1)
        directions.append(unit((distinct[first] - distinct[second])[:, ::-1] * [1, -1]))
    return np.vstack(directions)


def _polygon(bands: Bands, level: float) -> Array:
    """Return a depth region's corners. Bands are widened so that one of no area is not lost."""
    band = bands.at(level).widened(bands.whitened.tie)
    reach = 2 * np.abs(band).max()
    corners = reach * np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    normals, ends = np.vstack([bands.directions, -bands.directions]), [*band.upper, *-band.lower]
    # In a scattered order, most lines miss the polygon that the earlier ones have left.
    for at in np.random.default_rng(0).permutation(len(ends)):
        if not ((over := corners @ normals[at] - ends[at]) > 0).any():
            continue
        crossed = np.flatnonzero((over > 0) != np.roll(over > 0, -1))
        after = (crossed + 1) % len(corners)
        part = (over[crossed] / (over[crossed] - over[after]))[:, None]
        cuts = corners[crossed] + part * (corners[after] - corners[crossed])
        kept = np.insert(over <= 0, crossed + 1, True)
        corners = np.insert(corners, crossed + 1, cuts, axis=0)[kept]
    return corners


def _hull(points: Array) -> Array:
    """Return the positions of the hull's corners, in order. The option QJ allows a flat hull."""
    if len(points) < 3 or not np.ptp(points, axis=0).any():
        return np.arange(min(len(points), 2))
    return np.asarray(ConvexHull(points, qhull_options="QJ").vertices)
