"""Counting depth: on each row, and over all the rows with the worst of them set aside.

This is Algorithm 1 of Gilad-Bachrach and Burges (2013). A row's depth is the least over its
predicates. Where only the least depth is wanted, rows whose lower bound exceeds it are not counted.
Only a bounded summary of each block is then kept, so that Dask may hold the rows.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from pmdepth.core import decisions
from pmdepth.core.arrays import Array
from pmdepth.core.blocks import B, Blocks
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import Band, DepthCounts, PredicateKind
from pmdepth.core.predicates import Predicates, Predictions

#: A row whose depth exceeds the minimum by more than this is left out of the Monte Carlo error.
NEAR = 0.15


class DepthSummary(NamedTuple):
    """Depths over all the rows. A field has an entry for each hypothesis, then for the vote."""

    depths: Array  # The least depth, with the worst rows set aside.
    differs: Array  # The number of rows decided against a majority. It means nothing for values.
    shallowest: list[Array]  # The positions of the shallowest rows, in rising order of depth.


class Reached(NamedTuple):
    """A level, and for each predicate an interval of values that are known to be so deep."""

    level: float
    bands: Any  # A `Band` for each block, as the state of `Blocks.scan`.


class LowestDepths(NamedTuple):
    """A block's lowest depths: each distinct one, and the number of rows that have it."""

    levels: Array
    counts: Array

    @classmethod
    def of(cls, depths: Array, aside: int) -> Self:
        """Keep a block's ``aside + 1`` lowest depths, since no other can be the minimum."""
        return cls(*np.unique(np.sort(depths)[: aside + 1], return_counts=True))


def merged_min(blocks: Sequence[LowestDepths], aside: int) -> float:
    """Return the least depth of all the blocks' rows, the worst ``aside`` of them left out."""
    levels, counts = (np.concatenate(field) for field in zip(*blocks, strict=True))
    order = np.argsort(levels)
    return float(levels[order][np.searchsorted(np.cumsum(counts[order]), aside + 1)])


def require_delta(delta: float) -> None:
    if not isinstance(delta, Real):
        raise TypeError(f"delta must be a number, the share of rows to set aside; got {delta!r}.")
    if not 0 <= delta < 1:
        raise ValueError(f"delta is the share of rows to set aside, in [0, 1); got {delta!r}.")


def count_set_aside(delta: float, n_rows: int) -> int:
    """Return how many rows to set aside: floor(delta x rows), where 0.29 of 100 is 29, not 28."""
    return min(math.floor(round(delta * n_rows, 6)), n_rows - 1)


def trimmed_min(depths: Array, count: int) -> float:
    """Return the least of the rows' depths, the worst ``count`` of them set aside."""
    return float(np.partition(depths, count)[count])


def delta_depth(depths: Array, delta: float) -> Array:
    """Return the least depth along the last axis, the worst rows set aside (Definition 3)."""
    count = count_set_aside(delta, depths.shape[-1])
    return np.partition(depths, count, axis=-1)[..., count]


def least_over_rows(blocks: Blocks[B], of_block: Callable[[B], Array], aside: int) -> Array:
    """Return each hypothesis's least depth with ``aside`` rows set aside, without holding all rows.

    ``of_block`` gives the (hypotheses, rows) depths on one block.
    """
    parts = blocks.map(lambda block: [LowestDepths.of(x, aside) for x in of_block(block)])
    return np.array([merged_min(each, aside) for each in zip(*parts, strict=True)])


def row_depths(posterior: WeightedDraws, blocks: Blocks[Predictions], kind: PredicateKind) -> Array:
    """Return the (hypotheses, rows) depth of each hypothesis on each of the user's rows."""
    return np.hstack(blocks.map(partial(_row_depths, posterior, kind)))


def count_rows(
    posterior: WeightedDraws, blocks: Blocks[Predictions], kind: PredicateKind
) -> DepthCounts:
    """Return the depth of each hypothesis, and of the vote, on each of the user's rows."""
    parts = blocks.map(partial(count_block, posterior, kind))
    depths, ceilings, votes = zip(*parts, strict=True)
    all_votes = None if votes[0] is None else np.concatenate(votes)
    return DepthCounts(np.hstack(depths), np.hstack(ceilings), all_votes)


def count_block(posterior: WeightedDraws, kind: PredicateKind, block: Predictions) -> DepthCounts:
    """Return the depth of each hypothesis, and of the vote, on each row of one block."""
    predicates = block.predicates
    depths, ceiling, votes = kind.count(posterior, *block)
    votes = None if votes is None else predicates.by_row(votes)
    return DepthCounts(predicates.row_min(depths), predicates.row_min(ceiling), votes)


def summarise_depths(
    posterior: WeightedDraws,
    blocks: Blocks[Predictions],
    kind: PredicateKind,
    aside: int,
    keep: int,
) -> DepthSummary:
    """Return the depths of the hypotheses and the vote, with up to ``keep`` worst rows of each."""

    def of_block(block: Predictions) -> tuple[int, list[LowestDepths], Array, Array, Array]:
        depths = _shallow_with_vote(posterior, kind, max(aside + 1, keep), block)
        lowest = [LowestDepths.of(each, aside) for each in depths]
        differs = (depths < 0.5 - SHARE_TIE).sum(axis=1)
        positions = np.argsort(depths, axis=1, kind="stable")[:, :keep].copy()
        kept = np.take_along_axis(depths, positions, axis=1)
        return block.predicates.n_rows, lowest, differs, positions, kept

    sizes, lowest, differs, positions, kept = zip(*blocks.map(of_block), strict=True)
    depths = np.array([merged_min(each, aside) for each in zip(*lowest, strict=True)])
    starts = np.cumsum([0, *sizes[:-1]])
    rows = np.hstack([start + each for start, each in zip(starts, positions, strict=True)])
    shallowest = []
    for depth, own_rows, own_depths in zip(depths, rows, np.hstack(kept), strict=True):
        order = np.argsort(own_depths, kind="stable")[:keep]
        shallowest.append(own_rows[order[own_depths[order] <= depth + NEAR]])
    return DepthSummary(depths, np.sum(differs, axis=0), shallowest)


def trimmed_depths(
    posterior: WeightedDraws,
    blocks: Blocks[Predictions],
    kind: PredicateKind,
    aside: int,
    reached: Reached | None = None,
) -> Array:
    """Return the hypotheses' depths, exactly, with the worst ``aside`` rows set aside.

    ``reached`` comes from a search on the same draws and blocks. Hypotheses that are no deeper than
    its level then need to be counted only on the rows where they leave its intervals.
    """
    if reached is not None and not aside:
        outside = blocks.scan(partial(_least_outside, posterior, kind), reached.bands)[1]
        if ((least := np.min(outside, axis=0)) <= reached.level).all():
            return least
    of_block = partial(shallow_depths, posterior, kind, aside + 1)
    return least_over_rows(blocks, of_block, aside)


def depths_of_draws(
    posterior: WeightedDraws, blocks: Blocks[Predicates], kind: PredicateKind, aside: int
) -> Array:
    """Return the depth of every draw, with its worst ``aside`` rows set aside."""

    def lowest(parts: list[Array]) -> Array:
        return np.sort(np.hstack(parts), axis=1)[:, : aside + 1]

    def of_block(predicates: Predicates) -> Array:
        counts = kind.tally(posterior, predicates)
        return lowest([predicates.row_min(counts.depth(predicates.at_each(posterior.draws).T))])

    return lowest(blocks.map(of_block, lowest))[:, aside]


def trimmed_ceiling(
    posterior: WeightedDraws, blocks: Blocks[Predicates], kind: PredicateKind, aside: int
) -> float:
    """Return the ceiling, which no depth exceeds, with the worst ``aside`` rows set aside."""
    of_block = partial(_shallow_ceilings, posterior, kind, aside + 1)
    return float(least_over_rows(blocks, of_block, aside)[0])


def shallow_depths(
    posterior: WeightedDraws, kind: PredicateKind, count: int, block: Predictions
) -> Array:
    """Return (hypotheses, rows) depths: exact on the ``count`` worst rows, bounds elsewhere."""
    bounds = depth_bounds(posterior, kind, block)
    return _count_lowest(bounds, partial(_row_depths, posterior, kind), block, count)


def depth_bounds(posterior: WeightedDraws, kind: PredicateKind, block: Predictions) -> Array:
    """Return a depth that each hypothesis is sure to exceed on each row, as (hypotheses, rows)."""
    return block.predicates.row_min(kind.lower_bounds(posterior, *block)) - SHARE_TIE


def rows_against_vote(posterior: WeightedDraws, blocks: Blocks[Predictions]) -> Array:
    """Return the number of rows that each hypothesis decides against a majority."""

    def of_block(block: Predictions) -> Array:
        bounds = depth_bounds(posterior, decisions, block).min(axis=0)
        if not len(unsure := np.flatnonzero(bounds < 0.5)):
            return np.zeros(len(block.values), int)
        counted = count_block(posterior, decisions, block.take_rows(unsure))
        return counted.differs.sum(axis=1)

    return np.sum(blocks.map(of_block), axis=0)


def majorities(posterior: WeightedDraws, predicates: Predicates) -> Array:
    """Return the share that votes positive on each predicate, as (rows, predicates of each).

    Where Cantelli's bound proves every majority of a row, its shares are given as 0 or 1.
    """
    central = Predictions.at(posterior.origin[None], predicates)
    votes = predicates.by_row(central.values[0] > 0).astype(float)
    bounds = depth_bounds(posterior, decisions, central)[0]
    if len(unsure := np.flatnonzero(bounds <= 0.5)):
        counted = predicates.take_rows(unsure)
        votes[unsure] = counted.by_row(decisions.tally(posterior, counted).positive)
    return votes


def _least_outside(
    posterior: WeightedDraws, kind: PredicateKind, block: Predictions, band: Band
) -> tuple[None, Array]:
    """Return each hypothesis's least depth on the rows where any of them is outside the band."""
    # A search gives no ends to a predicate that it cannot change, where other models may differ.
    inside = band.holds(block.values).all(axis=0) & np.isfinite(band).any(axis=0)
    if not len(rows := np.flatnonzero(~block.predicates.row_min(inside))):
        return None, np.full(len(block.values), np.inf)
    return None, shallow_depths(posterior, kind, 1, block.take_rows(rows)).min(axis=1)


def _row_depths(posterior: WeightedDraws, kind: PredicateKind, block: Predictions) -> Array:
    return block.predicates.row_min(kind.depths(posterior, *block))


def _shallow_ceilings(
    posterior: WeightedDraws, kind: PredicateKind, count: int, predicates: Predicates
) -> Array:
    """Return the vote's (1, rows) depths: exact on the ``count`` worst rows, bounds elsewhere."""
    bounds = predicates.row_min(kind.ceiling_bounds(posterior, predicates))[None]
    block = Predictions(predicates, np.empty((0, len(predicates))))
    return _count_lowest(bounds, lambda x: count_block(posterior, kind, x).ceiling, block, count)


def _shallow_with_vote(
    posterior: WeightedDraws, kind: PredicateKind, count: int, block: Predictions
) -> Array:
    """Return `shallow_depths` with a last row for the vote. Decisions below 1/2 are all exact."""
    if kind is not decisions:
        of_points = shallow_depths(posterior, kind, count, block)
        return np.vstack([of_points, _shallow_ceilings(posterior, kind, count, block.predicates)])
    # One count of a row's votes serves the hypotheses and the vote alike.
    bounds = depth_bounds(posterior, kind, block)
    bounds, unsure = np.vstack([bounds, bounds.max(axis=0)]), bounds.min(axis=0) < 0.5
    counter = partial(count_block, posterior, kind)
    return _count_lowest(bounds, lambda x: np.vstack(counter(x)[:2]), block, count, unsure)


def _count_lowest(
    bounds: Array,
    counter: Callable[[Predictions], Array],
    block: Predictions,
    count: int,
    also: Array | bool = False,
) -> Array:
    """Replace (hypotheses, rows) lower bounds by exact depths, until the lowest are exact.

    That holds for each hypothesis's ``count`` lowest rows, and for those that ``also`` marks.
    ``counter`` gives the exact depths on some rows.
    """
    depths, counted = bounds.copy(), np.zeros(bounds.shape[1], bool)
    looked_at = count
    highest: Array = np.full((len(bounds), 1), np.inf)
    while True:
        order = np.argsort(depths, axis=1, kind="stable")
        if counted[order[:, :count]].all():
            return depths
        # A row whose bound exceeds `count` of the exact depths so far cannot be among the lowest.
        wanted, lowest = counted | also, order[:, :looked_at]
        wanted[lowest[np.take_along_axis(depths, lowest, axis=1) <= highest]] = True
        which = np.flatnonzero(wanted & ~counted)
        depths[:, which] = counter(block.take_rows(which))
        counted, looked_at = wanted, max(8 * looked_at, 2048)
        highest = np.sort(depths[:, counted], axis=1)[:, :count][:, -1:]
