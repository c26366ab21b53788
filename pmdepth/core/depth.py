"""Counting depth: on each row, and over all the rows with the worst of them set aside.

This is Algorithm 1 of Gilad-Bachrach and Burges (2013). A row's depth is the least over its
predicates. Passes that return one number a point skip the rows that a lower bound already clears,
and keep only a bounded summary of each block, so that they also serve rows that Dask holds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import DepthCounts, PredicateKind
from pmdepth.core.predicates import Predicates

#: Rows this much deeper than a hypothesis cannot become its worst by Monte Carlo error.
NEAR = 0.15


class DepthSummary(NamedTuple):
    """Depths over all the rows. Each field has an entry for each point, then one for the vote.

    Attributes
    ----------
    depths
        With the worst rows set aside.
    differs
        The number of rows decided against a majority. It means nothing for values.
    shallowest
        The positions of the shallowest rows, in rising order of depth.
    """

    depths: Array
    differs: Array
    shallowest: list[Array]


class LowestDepths(NamedTuple):
    """A block's lowest depths: each distinct one, and the number of rows that have it."""

    levels: Array
    counts: Array

    @classmethod
    def of(cls, depths: Array, aside: int) -> LowestDepths:
        """Keep all that can matter once ``aside`` rows of the whole sample are set aside."""
        return cls(*np.unique(np.sort(depths)[: aside + 1], return_counts=True))


def merged_min(blocks: Sequence[LowestDepths], aside: int) -> float:
    """Return the least depth of all the blocks' rows, the worst ``aside`` of them left out."""
    levels, counts = (np.concatenate(field) for field in zip(*blocks, strict=True))
    order = np.argsort(levels)
    return float(levels[order][np.searchsorted(np.cumsum(counts[order]), aside + 1)])


def set_aside(delta: float, n_rows: int) -> int:
    """Return floor(delta x rows), reading 0.29 of 100 as 29 although their product is less."""
    if not isinstance(delta, Real):
        raise TypeError(f"delta must be a number, the share of rows to set aside; got {delta!r}.")
    if not 0 <= delta < 1:
        raise ValueError(f"delta is the share of rows to set aside, in [0, 1); got {delta!r}.")
    return min(math.floor(round(delta * n_rows, 6)), n_rows - 1)


def trimmed_min(depths: Array, count: int) -> float:
    """Return the least of the rows' depths, the worst ``count`` of them set aside."""
    return float(np.partition(depths, count)[count])


def insensitive(depths: Array, delta: float) -> Array:
    """Return the least depth along the last axis, the worst rows set aside (Definition 3)."""
    count = set_aside(delta, depths.shape[-1])
    return np.partition(depths, count, axis=-1)[..., count]


def row_depths(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, points: Array
) -> Array:
    """Return the (points, rows) depth of each point on each of the user's rows."""
    return np.concatenate(blocks.map(partial(_row_depths, posterior, kind, points)), axis=1)


def count_rows(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, points: Array
) -> DepthCounts:
    """Return the depth of each point, and of the vote, on each of the user's rows."""
    depths, ceilings, votes = zip(
        *blocks.map(partial(count_block, posterior, kind, points)), strict=True
    )
    all_votes = None if votes[0] is None else np.concatenate(votes)
    return DepthCounts(np.concatenate(depths, axis=1), np.concatenate(ceilings), all_votes)


def count_block(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, predicates: Predicates
) -> DepthCounts:
    """Do what `count_rows` does, on one block."""
    depths, ceiling, votes = kind.count(posterior, predicates, points)
    return DepthCounts(
        predicates.by_row(depths).min(axis=-1),
        predicates.by_row(ceiling).min(axis=-1),
        None if votes is None else predicates.by_row(votes),
    )


def summarise_depths(
    posterior: WeightedDraws,
    blocks: Blocks,
    kind: PredicateKind,
    points: Array,
    aside: int,
    keep: int,
) -> DepthSummary:
    """Count the points and the vote exactly, and note the ``keep`` shallowest rows of each."""
    parts = blocks.map(partial(_summarise_block, posterior, kind, points, aside, keep))
    starts = np.cumsum([0] + [part.size for part in parts[:-1]])
    depths, shallowest = [], []
    for at in range(len(points) + 1):
        depths.append(merged_min([part.lowest[at] for part in parts], aside))
        kept = np.concatenate([part.depths[at] for part in parts])
        where = [start + part.positions[at] for start, part in zip(starts, parts, strict=True)]
        order = np.argsort(kept, kind="stable")[:keep]
        shallowest.append(np.concatenate(where)[order[kept[order] <= depths[-1] + NEAR]])
    return DepthSummary(
        np.array(depths), np.sum([part.differs for part in parts], axis=0), shallowest
    )


def trimmed_depths(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, points: Array, aside: int
) -> Array:
    """Return the points' depths, exactly, with the worst ``aside`` rows set aside."""
    parts = blocks.map(partial(_lowest, posterior, kind, points, aside))
    return np.array([merged_min(each, aside) for each in zip(*parts, strict=True)])


def trimmed_ceiling(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, aside: int
) -> float:
    """Return the vote's depth, which nothing exceeds, with the worst ``aside`` rows set aside."""
    return merged_min(blocks.map(partial(_lowest_ceilings, posterior, kind, aside)), aside)


def shallow_depths(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, count: int, predicates: Predicates
) -> Array:
    """Return (points, rows) bounds from below that are exact on a block's ``count`` worst rows."""
    bounds = depth_bounds(posterior, kind, points, predicates)
    counter = partial(_row_depths, posterior, kind, points)
    return _exact_at_the_bottom(bounds, counter, predicates, count)


def depth_bounds(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, predicates: Predicates
) -> Array:
    """Return a depth that each point is sure to exceed on each row, as (points, rows)."""
    bounds = kind.lower_bounds(posterior, predicates, points)
    return predicates.by_row(bounds).min(axis=-1) - SHARE_TIE


def rows_against_vote(posterior: WeightedDraws, blocks: Blocks, points: Array) -> Array:
    """Return the number of rows that each point decides against a majority."""
    return np.sum(blocks.map(partial(_against_vote, posterior, points)), axis=0)


def majorities(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return (rows, predicates of each) shares that are right in which side has the majority.

    A row is counted unless all its majorities are known. Its shares are then 0 or 1.
    """
    votes = predicates.by_row(predicates.at(posterior.origin) > 0).astype(float)
    bounds = depth_bounds(posterior, decisions, posterior.origin[None], predicates)[0]
    if len(unsure := np.flatnonzero(bounds <= 0.5)):
        counted = predicates.take_rows(unsure)
        votes[unsure] = counted.by_row(decisions.tally(posterior, counted).positive)
    return votes


class _BlockSummary(NamedTuple):
    """A block's number of rows; then, for each point and the vote, what `DepthSummary` needs."""

    size: int
    lowest: list[LowestDepths]
    differs: Array
    positions: Array
    depths: Array


def _summarise_block(
    posterior: WeightedDraws,
    kind: PredicateKind,
    points: Array,
    aside: int,
    keep: int,
    predicates: Predicates,
) -> _BlockSummary:
    count = max(aside + 1, keep)
    if kind is decisions:  # One count of a row's votes serves the points and the vote alike.
        bounds = depth_bounds(posterior, kind, points, predicates)
        depths = _exact_at_the_bottom(
            np.vstack([bounds, bounds.max(axis=0)]),
            lambda some: np.vstack(count_block(posterior, kind, points, some)[:2]),
            predicates,
            count,
            also=bounds.min(axis=0) < 0.5,
        )
    else:
        of_points = shallow_depths(posterior, kind, points, count, predicates)
        depths = np.vstack([of_points, _shallow_ceilings(posterior, kind, count, predicates)])
    positions = np.argsort(depths, axis=1, kind="stable")[:, :keep].copy()
    return _BlockSummary(
        depths.shape[1],
        [LowestDepths.of(each, aside) for each in depths],
        (depths < 0.5 - SHARE_TIE).sum(axis=1),
        positions,
        np.take_along_axis(depths, positions, axis=1),
    )


def _lowest(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, aside: int, predicates: Predicates
) -> list[LowestDepths]:
    depths = shallow_depths(posterior, kind, points, aside + 1, predicates)
    return [LowestDepths.of(each, aside) for each in depths]


def _lowest_ceilings(
    posterior: WeightedDraws, kind: PredicateKind, aside: int, predicates: Predicates
) -> LowestDepths:
    return LowestDepths.of(_shallow_ceilings(posterior, kind, aside + 1, predicates)[0], aside)


def _shallow_ceilings(
    posterior: WeightedDraws, kind: PredicateKind, count: int, predicates: Predicates
) -> Array:
    """Do for the vote what `shallow_depths` does for points."""
    bounds = predicates.by_row(kind.ceiling_bounds(posterior, predicates)).min(axis=-1)
    no_points = np.empty((0, len(posterior.origin)))
    return _exact_at_the_bottom(
        bounds[None],
        lambda some: count_block(posterior, kind, no_points, some).ceiling,
        predicates,
        count,
    )


def _against_vote(posterior: WeightedDraws, points: Array, predicates: Predicates) -> Array:
    unsure = np.flatnonzero(
        depth_bounds(posterior, decisions, points, predicates).min(axis=0) < 0.5
    )
    if not len(unsure):
        return np.zeros(len(points), int)
    depths = _row_depths(posterior, decisions, points, predicates.take_rows(unsure))
    return (depths < 0.5 - SHARE_TIE).sum(axis=1)


def _exact_at_the_bottom(
    bounds: Array,
    counter: Callable[[Predicates], Array],
    predicates: Predicates,
    count: int,
    also: Array | bool = False,
) -> Array:
    """Replace (points, rows) lower bounds by counts until each point's lowest ``count`` are counts.

    The rows that ``also`` marks are counted in any case.
    """
    depths, counted = bounds.copy(), np.zeros(bounds.shape[1], bool)
    looked_at = count
    highest: Array = np.full((len(bounds), 1), np.inf)
    while True:
        order = np.argsort(depths, axis=1, kind="stable")
        if counted[order[:, :count]].all():
            return depths
        # A row whose bound exceeds `count` of the counts so far cannot be among the lowest.
        wanted, lowest = counted | also, order[:, :looked_at]
        wanted[lowest[np.take_along_axis(depths, lowest, axis=1) <= highest]] = True
        which = np.flatnonzero(wanted & ~counted)
        depths[:, which] = counter(predicates.take_rows(which))
        counted, looked_at = wanted, max(8 * looked_at, 2048)
        highest = np.sort(depths[:, counted], axis=1)[:, :count][:, -1:]


def _row_depths(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, predicates: Predicates
) -> Array:
    return predicates.by_row(kind.depths(posterior, predicates, points)).min(axis=-1)
