"""From the depth on each row to the depth of a hypothesis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.blocks import Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predicates
from pmdepth.scoring.arrays import Array


def row_depths(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, points: Array
) -> Array:
    """Return each point's depth on each user's row: the least over the row's predicates."""
    return np.concatenate(blocks.map(partial(_row_depths, posterior, kind, points)), axis=1)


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


def _row_depths(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, rows: Predicates
) -> Array:
    return rows.by_row(kind.depths(posterior, rows, points)).min(axis=-1)


class DepthCounts(NamedTuple):
    """The outcome of one pass over the rows.

    Attributes
    ----------
    depths : (points, rows)
    ceiling : (rows,)
        The depth of the vote: no hypothesis of any class has more.
    votes : (rows, predicates of each), or None for values
        The share that votes positive.
    """

    depths: Array
    ceiling: Array
    votes: Array | None

    @property
    def differs(self) -> Array:
        """Where each point decides against a majority. A tied vote contradicts nobody."""
        return self.depths < 0.5 - SHARE_TIE


def count_rows(
    posterior: WeightedDraws, blocks: Blocks, kind: PredicateKind, points: Array
) -> DepthCounts:
    """Count all the points in one pass."""
    parts = blocks.map(partial(count_block, posterior, kind, points))
    return DepthCounts(
        np.concatenate([part.depths for part in parts], axis=1),
        np.concatenate([part.ceiling for part in parts]),
        np.concatenate([part.votes for part in parts]) if kind is decisions else None,
    )


def count_block(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, rows: Predicates
) -> DepthCounts:
    """Count all the points on one block of rows."""
    if kind is decisions:
        votes = decisions.tally(posterior, rows)
        depths = np.array([votes.depth(rows.at(point)) for point in points])
        shares = rows.by_row(votes.positive)
        ceiling = np.maximum(votes.positive, 1 - votes.positive).round(14)
    else:
        depths, shares, ceiling = (
            kind.depths(posterior, rows, points),
            None,
            kind.ceiling(posterior, rows),
        )
    return DepthCounts(rows.by_row(depths).min(axis=-1), rows.by_row(ceiling).min(axis=-1), shares)


#: Rows this much deeper than a hypothesis are out of reach of the noise of any usable sample.
NEAR = 0.15


class DepthSummary(NamedTuple):
    """The outcome of a pass. Each field has an entry for each point, then one for the vote.

    Attributes
    ----------
    depths
        With the worst rows set aside.
    differs
        The number of rows decided against a majority.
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


def summarise_depths(
    posterior: WeightedDraws,
    blocks: Blocks,
    kind: PredicateKind,
    points: Array,
    aside: int,
    keep: int,
) -> DepthSummary:
    """Count the points and the vote exactly, and keep up to ``keep`` near-binding rows of each."""
    parts = blocks.map(partial(_survey, posterior, kind, points, aside, keep))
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


def rows_against_vote(posterior: WeightedDraws, blocks: Blocks, points: Array) -> Array:
    """Return the number of rows that each point decides against a majority."""
    return np.sum(blocks.map(partial(_differences, posterior, points)), axis=0)


def majorities(posterior: WeightedDraws, rows: Predicates) -> Array:
    """Return (rows, predicates of each) shares that are right in which side has the majority.

    A row is counted unless all its majorities are known. Its shares are then 0 or 1.
    """
    votes = rows.by_row(rows.at(posterior.origin) > 0).astype(float)
    unsure = np.flatnonzero(_assured(posterior, rows, posterior.origin[None])[0] <= 0.5 + SHARE_TIE)
    if len(unsure):
        unsure_rows = _take(rows, unsure)
        votes[unsure] = unsure_rows.by_row(decisions.tally(posterior, unsure_rows).positive)
    return votes


class _Part(NamedTuple):
    size: int
    lowest: list[LowestDepths]
    differs: Array
    positions: Array
    depths: Array


def _survey(
    posterior: WeightedDraws,
    kind: PredicateKind,
    points: Array,
    aside: int,
    keep: int,
    rows: Predicates,
) -> _Part:
    if kind is decisions:
        depths = _screened(posterior, points, rows, aside, NEAR)
    else:
        depths = _counted(posterior, kind, points, rows)
    positions = np.argsort(depths, axis=1, kind="stable")[:, :keep].copy()
    return _Part(
        depths.shape[1],
        [LowestDepths.of(each, aside) for each in depths],
        (depths < 0.5 - SHARE_TIE).sum(axis=1),
        positions,
        np.take_along_axis(depths, positions, axis=1),
    )


def _lowest(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, aside: int, rows: Predicates
) -> list[LowestDepths]:
    if kind is decisions:
        depths = _screened(posterior, points, rows, aside, 0)[:-1]
    else:
        depths = rows.by_row(kind.depths(posterior, rows, points)).min(axis=-1)
    return [LowestDepths.of(each, aside) for each in depths]


def _differences(posterior: WeightedDraws, points: Array, rows: Predicates) -> Array:
    return (_screened(posterior, points, rows, 0, -1)[:-1] < 0.5 - SHARE_TIE).sum(axis=1)


def _screened(
    posterior: WeightedDraws, points: Array, rows: Predicates, aside: int, beyond: float
) -> Array:
    """Return the points' and the vote's depths on decisions, or lower bounds where those do.

    A depth is exact if it is a half or less, or within ``beyond`` of the block's own depth.
    """
    assured = _assured(posterior, rows, points).min(axis=0)
    depths = np.tile(assured, (len(points) + 1, 1))
    done = np.zeros(len(assured), dtype=bool)
    level = 0.5
    for _ in range(2):
        which = np.flatnonzero(~done & (assured <= level + SHARE_TIE))
        if len(which):
            depths[:, which] = _counted(posterior, decisions, points, _take(rows, which))
            done[which] = True
        counted = np.sort(depths[:, done], axis=1)
        level = (counted[:, aside].max() if aside < counted.shape[1] else 1) + beyond
    return depths


def _assured(posterior: WeightedDraws, rows: Predicates, points: Array) -> Array:
    """Bound each point's depth on each row from below, by Cantelli's inequality."""
    spread = posterior.spread(rows)
    gap = np.maximum(np.abs(spread.mean) - 2 * spread.rounding, 0)
    reach = np.hypot(gap, spread.sd + spread.rounding)
    share = (gap / np.where(reach > 0, reach, 1)) ** 2 - posterior.outlying_share
    sides = np.array([rows.at(point) for point in points]) * np.sign(spread.mean)
    return rows.by_row(np.where(sides > 2 * spread.rounding, share, 0)).min(axis=-1)


def _counted(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, rows: Predicates
) -> Array:
    counted = count_block(posterior, kind, points, rows)
    return np.vstack([counted.depths, counted.ceiling])


def _take(rows: Predicates, which: Array) -> Predicates:
    """Select users' rows, leaving a sparse matrix sparse."""
    taken = rows.take(rows.by_row(np.arange(len(rows)))[which].ravel())
    return Predicates(taken.matrix, taken.offset, rows.per_row)
