"""The depths of given hypotheses: overall, on each row, and as more rows are set aside."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.depth import count_rows, row_depths, set_aside, trimmed_depths
from pmdepth.core.kinds import DepthCounts
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.progress import progress


class RowDepths(NamedTuple):
    """Each estimator's depth on each row.

    Attributes
    ----------
    names
        The names of the estimators, the median first.
    counted
        Their depths, and the votes.
    index
        The labels of the rows.
    delta
        The share of rows that the fit sets aside.
    threshold
        What a draw's probability or mean must exceed for it to vote positive. It is None where
        classes are not decided by a threshold, or the user gave the votes without one.
    """

    names: list[str]
    counted: DepthCounts
    index: pd.Index
    delta: float
    threshold: float | None

    @classmethod
    def of(cls, problem: Problem, named: Mapping[str, Array]) -> RowDepths:
        """Count named points on all the rows of a problem."""
        points = np.array(list(named.values()))
        with progress("Counting", problem.progressbar) as report:
            counted = count_rows(problem.posterior, problem.blocks(report), problem.kind, points)
        cut = problem.predicates == "decision" and not problem.data.family.unordered
        threshold = problem.threshold if cut else None
        return cls(list(named), counted, problem.data.design.index, problem.delta, threshold)


def depths_by_rows_set_aside(counted: DepthCounts) -> Array:
    """Return each point's depth, then the vote's, with 0, 1, 2 and so on of its rows set aside."""
    return np.sort(np.vstack([counted.depths, counted.ceiling]), axis=1)


def depth_on_each_row(problem: Problem, design: Design, point: Array) -> Array:
    """Return the share of the draws that agrees with a point on each row."""
    with progress("Depth", problem.progressbar) as report:
        blocks = problem.blocks(report, design)
        return row_depths(problem.posterior, blocks, problem.kind, point[None])[0]


def overall_depth(problem: Problem, design: Design, point: Array, delta: float) -> float:
    """Return the least of those shares, with the worst ``delta`` of the rows set aside."""
    with progress("Depth", problem.progressbar) as report:
        blocks, aside = problem.blocks(report, design), set_aside(delta, len(design))
        return float(trimmed_depths(problem.posterior, blocks, problem.kind, point[None], aside)[0])
