"""The depths of several hypotheses in one pass that returns only bounded summaries."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.agreement import block_agreement
from pmdepth.core.blocks import Blocks
from pmdepth.core.cloud import SHARE_TIE, Cloud
from pmdepth.core.predicates import Predicates
from pmdepth.core.rows import Array, Rows

#: Rows this much deeper than a hypothesis are out of reach of the noise of any usable sample.
NEAR = 0.15


class Survey(NamedTuple):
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


class Lowest(NamedTuple):
    """A block's lowest depths: each distinct one, and the number of rows that have it."""

    levels: Array
    counts: Array

    @classmethod
    def of(cls, depths: Array, aside: int) -> Lowest:
        """Keep all that can matter once ``aside`` rows of the whole sample are set aside."""
        return cls(*np.unique(np.sort(depths)[: aside + 1], return_counts=True))


def least(blocks: Sequence[Lowest], aside: int) -> float:
    """Return the least depth of all the blocks' rows, the worst ``aside`` of them left out."""
    levels, counts = (np.concatenate(field) for field in zip(*blocks, strict=True))
    order = np.argsort(levels)
    return float(levels[order][np.searchsorted(np.cumsum(counts[order]), aside + 1)])


def survey(
    cloud: Cloud, blocks: Blocks, kind: Predicates, points: Array, aside: int, keep: int
) -> Survey:
    """Count the points and the vote exactly, and keep up to ``keep`` near-binding rows of each."""
    parts = blocks.map(partial(_survey, cloud, kind, points, aside, keep))
    starts = np.cumsum([0] + [part.size for part in parts[:-1]])
    depths, shallowest = [], []
    for at in range(len(points) + 1):
        depths.append(least([part.lowest[at] for part in parts], aside))
        kept = np.concatenate([part.depths[at] for part in parts])
        where = [start + part.positions[at] for start, part in zip(starts, parts, strict=True)]
        order = np.argsort(kept, kind="stable")[:keep]
        shallowest.append(np.concatenate(where)[order[kept[order] <= depths[-1] + NEAR]])
    return Survey(np.array(depths), np.sum([part.differs for part in parts], axis=0), shallowest)


def depths_only(cloud: Cloud, blocks: Blocks, kind: Predicates, points: Array, aside: int) -> Array:
    """Return the points' depths, exactly, with the worst ``aside`` rows set aside."""
    parts = blocks.map(partial(_lowest, cloud, kind, points, aside))
    return np.array([least(each, aside) for each in zip(*parts, strict=True)])


def differences(cloud: Cloud, blocks: Blocks, points: Array) -> Array:
    """Return the number of rows that each point decides against a majority."""
    return np.sum(blocks.map(partial(_differences, cloud, points)), axis=0)


def majorities(cloud: Cloud, rows: Rows) -> Array:
    """Return (rows, predicates of each) shares that are right in which side has the majority.

    A row is counted unless all its majorities are known. Its shares are then 0 or 1.
    """
    votes = rows.by_row(rows.at(cloud.origin) > 0).astype(float)
    unsure = np.flatnonzero(_assured(cloud, rows, cloud.origin[None])[0] <= 0.5 + SHARE_TIE)
    if len(unsure):
        unsure_rows = _take(rows, unsure)
        votes[unsure] = unsure_rows.by_row(decisions.tally(cloud, unsure_rows).positive)
    return votes


class _Part(NamedTuple):
    size: int
    lowest: list[Lowest]
    differs: Array
    positions: Array
    depths: Array


def _survey(
    cloud: Cloud, kind: Predicates, points: Array, aside: int, keep: int, rows: Rows
) -> _Part:
    if kind is decisions:
        depths = _screened(cloud, points, rows, aside, NEAR)
    else:
        depths = _counted(cloud, kind, points, rows)
    positions = np.argsort(depths, axis=1, kind="stable")[:, :keep].copy()
    return _Part(
        depths.shape[1],
        [Lowest.of(each, aside) for each in depths],
        (depths < 0.5 - SHARE_TIE).sum(axis=1),
        positions,
        np.take_along_axis(depths, positions, axis=1),
    )


def _lowest(cloud: Cloud, kind: Predicates, points: Array, aside: int, rows: Rows) -> list[Lowest]:
    if kind is decisions:
        depths = _screened(cloud, points, rows, aside, 0)[:-1]
    else:
        depths = rows.by_row(kind.depths(cloud, rows, points)).min(axis=-1)
    return [Lowest.of(each, aside) for each in depths]


def _differences(cloud: Cloud, points: Array, rows: Rows) -> Array:
    return (_screened(cloud, points, rows, 0, -1)[:-1] < 0.5 - SHARE_TIE).sum(axis=1)


def _screened(cloud: Cloud, points: Array, rows: Rows, aside: int, beyond: float) -> Array:
    """Return the points' and the vote's depths on decisions, or lower bounds where those do.

    A depth is exact if it is a half or less, or within ``beyond`` of the block's own depth.
    """
    assured = _assured(cloud, rows, points).min(axis=0)
    depths = np.tile(assured, (len(points) + 1, 1))
    done = np.zeros(len(assured), dtype=bool)
    level = 0.5
    for _ in range(2):
        which = np.flatnonzero(~done & (assured <= level + SHARE_TIE))
        if len(which):
            depths[:, which] = _counted(cloud, decisions, points, _take(rows, which))
            done[which] = True
        counted = np.sort(depths[:, done], axis=1)
        level = (counted[:, aside].max() if aside < counted.shape[1] else 1) + beyond
    return depths


def _assured(cloud: Cloud, rows: Rows, points: Array) -> Array:
    """Bound each point's depth on each row from below, by Cantelli's inequality."""
    spread = cloud.spread(rows)
    gap = np.maximum(np.abs(spread.mean) - 2 * spread.rounding, 0)
    reach = np.hypot(gap, spread.sd + spread.rounding)
    share = (gap / np.where(reach > 0, reach, 1)) ** 2 - cloud.outlying_share
    sides = np.array([rows.at(point) for point in points]) * np.sign(spread.mean)
    return rows.by_row(np.where(sides > 2 * spread.rounding, share, 0)).min(axis=-1)


def _counted(cloud: Cloud, kind: Predicates, points: Array, rows: Rows) -> Array:
    counted = block_agreement(cloud, kind, points, rows)
    return np.vstack([counted.depths, counted.ceiling])


def _take(rows: Rows, which: Array) -> Rows:
    """Select users' rows, leaving a sparse matrix sparse."""
    taken = rows.take(rows.by_row(np.arange(len(rows)))[which].ravel())
    return Rows(taken.matrix, taken.offset, rows.per_row)
