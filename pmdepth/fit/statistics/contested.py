"""Find the rows on which the posterior is split, and those that bind the median's depth."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.depth import count_block, depth_bounds, set_aside, trimmed_depths
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predicates
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.progress import progress


class RowCriteria(NamedTuple):
    """Which rows to list. Each method takes depths as (estimators and vote, rows), median first."""

    depth: float
    majority: float | None
    most: int

    def binds(self, depths: Array) -> Array:
        """Mark the rows where the median's share equals its depth."""
        return np.abs(depths[0] - self.depth) <= SHARE_TIE

    def below(self, depths: Array) -> Array:
        """Mark the rows that the median's depth sets aside."""
        return depths[0] < self.depth - SHARE_TIE

    def split(self, depths: Array) -> Array:
        """Mark the rows whose majority is small."""
        return depths[-1] < (self.majority or 0) - SHARE_TIE

    def listed(self, depths: Array) -> Array:
        """Mark all those rows, and those that some estimator decides against the vote."""
        against = (depths.min(axis=0) < 0.5 - SHARE_TIE) & (self.majority is not None)
        return self.binds(depths) | self.below(depths) | self.split(depths) | against

    def first(self, depths: Array) -> Array:
        """Return the positions of the rows to list, where the median is shallowest first."""
        order = np.lexsort((depths[0], ~self.binds(depths)))
        kept = order[self.listed(depths)[order]][: self.most]
        return kept[np.argsort(depths[0, kept], kind="stable")]


class ContestedRows(NamedTuple):
    """The rows to list, and their depths as (estimators and vote, rows).

    ``counts`` says how many of all the rows are split, bind the depth, and qualify for the list.
    """

    design: Design
    depths: Array
    criteria: RowCriteria
    counts: Array


def contested_rows(
    problem: Problem, design: Design, points: Array, depth: float, majority: float | None, most: int
) -> ContestedRows:
    """Pick up to ``most`` rows. The first point is the median, whose own depth is ``depth``."""
    posterior, kind = problem.posterior, problem.kind
    with progress("Counting", problem.progressbar) as report:
        blocks = problem.blocks(report, design)
        if design is not problem.data.design:
            aside = set_aside(problem.delta, len(design))
            depth = float(trimmed_depths(posterior, blocks, kind, points[:1], aside)[0])
        criteria = RowCriteria(depth, majority, most)
        parts = blocks.map(partial(_of_block, posterior, kind, points, criteria))
    starts = np.cumsum([0] + [part.size for part in parts[:-1]])
    positions = np.concatenate([at + x.positions for at, x in zip(starts, parts, strict=True)])
    depths = np.concatenate([part.depths for part in parts], axis=1)
    kept, counts = criteria.first(depths), np.sum([part.counts for part in parts], axis=0)
    return ContestedRows(design.take(positions[kept]), depths[:, kept], criteria, counts)


class _BlockRows(NamedTuple):
    size: int
    positions: Array
    depths: Array
    counts: list[int]


def _of_block(
    posterior: WeightedDraws,
    kind: PredicateKind,
    points: Array,
    criteria: RowCriteria,
    predicates: Predicates,
) -> _BlockRows:
    size = len(predicates) // predicates.per_row
    rows = np.arange(size)
    if criteria.majority is None:  # Only rows where the median is shallow can then be listed.
        bounds = depth_bounds(posterior, kind, points[:1], predicates)[0]
        rows = rows[bounds <= criteria.depth + SHARE_TIE]
        if not len(rows):
            return _BlockRows(size, rows, np.empty((len(points) + 1, 0)), [0, 0, 0])
        predicates = predicates.take_rows(rows)
    counted = count_block(posterior, kind, points, predicates)
    depths = np.vstack([counted.depths, counted.ceiling])
    kept = criteria.first(depths)
    counts = [test(depths).sum() for test in (criteria.split, criteria.binds, criteria.listed)]
    return _BlockRows(size, rows[kept], depths[:, kept], counts)
