"""Each estimator's depth on each row, for the tables and plots that go row by row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.agreement import Agreement, agreement
from pmdepth.core.cloud import SHARE_TIE
from pmdepth.core.rows import Array
from pmdepth.progress import progress
from pmdepth.results.median import as_fit
from pmdepth.results.votes.fit import VoteMedian
from pmdepth.tables.estimators import estimators
from pmdepth.tables.votes import contenders, require_finished


class Standings(NamedTuple):
    """The estimators' names, the median first; their counts; the rows' labels; the fit's delta.

    ``threshold`` is what a draw's probability or mean must exceed for it to vote positive. It is
    None where classes are not decided by a threshold, or the votes came ready made.
    """

    names: list[str]
    counted: Agreement
    index: pd.Index
    delta: float
    threshold: float | None


def standings(fit: Any, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> Standings:
    """Count a result's estimators, or those of `median`'s arguments, on all of its rows."""
    if isinstance(fit, VoteMedian):
        return _of_votes(fit, points, arguments)
    fit, problem = as_fit(fit, arguments)
    named = estimators(problem, fit.vector, points).points
    with progress("Counting", problem.progressbar) as report:
        blocks = problem.blocks(report)
        counted = agreement(problem.cloud, blocks, problem.kind, np.array(list(named.values())))
    cut = problem.predicates == "decision" and problem.record.family.link != "softmax"
    threshold = problem.threshold if cut else None
    return Standings(list(named), counted, problem.record.design.index, problem.delta, threshold)


class _Plurality(Agreement):
    """Counts against class shares. ``votes`` has a column a class, or for two only the second."""

    @property
    def differs(self) -> Array:
        """Where each point passes over a class with more votes, be that a majority or not."""
        return self.depths < self.ceiling - SHARE_TIE


def _of_votes(
    fit: VoteMedian, points: Mapping[str, Any] | None, arguments: dict[str, Any]
) -> Standings:
    require_finished(arguments)
    poll, named = fit._election.poll, contenders(fit, points)
    depths = np.array([poll.depths(candidate.decided) for candidate in named.values()])
    votes = poll.shares[:, 1:] if len(poll.classes) == 2 else poll.shares
    counted = _Plurality(depths, poll.ceiling, votes)
    return Standings(list(named), counted, poll.index, fit.delta, poll.threshold)
