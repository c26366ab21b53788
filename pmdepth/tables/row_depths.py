"""Each estimator's depth on each row, for the tables and plots that go row by row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.depth import DepthCounts, count_rows
from pmdepth.core.draws import SHARE_TIE
from pmdepth.fit.median import as_fit
from pmdepth.progress import progress
from pmdepth.scoring.arrays import Array
from pmdepth.tables.estimators import estimators
from pmdepth.tables.votes import contenders, require_finished
from pmdepth.votes.result import VoteMedian


class RowDepths(NamedTuple):
    """The estimators' names, the median first; their counts; the rows' labels; the fit's delta.

    ``threshold`` is what a draw's probability or mean must exceed for it to vote positive. It is
    None where classes are not decided by a threshold, or the votes came ready made.
    """

    names: list[str]
    counted: DepthCounts
    index: pd.Index
    delta: float
    threshold: float | None


def read_row_depths(
    fit: Any, points: Mapping[str, Any] | None, arguments: dict[str, Any]
) -> RowDepths:
    """Count a result's estimators, or those of `median`'s arguments, on all of its rows."""
    if isinstance(fit, VoteMedian):
        return _of_votes(fit, points, arguments)
    fit, problem = as_fit(fit, arguments)
    named = estimators(problem, fit.vector, points).points
    with progress("Counting", problem.progressbar) as report:
        blocks = problem.blocks(report)
        counted = count_rows(
            problem.posterior, blocks, problem.kind, np.array(list(named.values()))
        )
    cut = problem.predicates == "decision" and not problem.data.family.unordered
    threshold = problem.threshold if cut else None
    return RowDepths(list(named), counted, problem.data.design.index, problem.delta, threshold)


class _Plurality(DepthCounts):
    """Counts against class shares. ``votes`` has a column a class, or for two only the second."""

    @property
    def differs(self) -> Array:
        """Where each point passes over a class with more votes, be that a majority or not."""
        return self.depths < self.ceiling - SHARE_TIE


def _of_votes(
    fit: VoteMedian, points: Mapping[str, Any] | None, arguments: dict[str, Any]
) -> RowDepths:
    require_finished(arguments)
    poll, named = fit._election.poll, contenders(fit, points)
    depths = np.array([poll.depths(candidate.decided) for candidate in named.values()])
    votes = poll.shares[:, 1:] if len(poll.classes) == 2 else poll.shares
    counted = _Plurality(depths, poll.ceiling, votes)
    return RowDepths(list(named), counted, poll.index, fit.delta, poll.threshold)
