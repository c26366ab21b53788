"""`depth`: how much of the posterior agrees with a hypothesis, overall and on each row."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.depth import count_rows, insensitive, row_depths, set_aside, trimmed_depths
from pmdepth.core.kinds import DepthCounts
from pmdepth.diagnostics import votes
from pmdepth.diagnostics.arguments import read_problem_and_rows, row_options
from pmdepth.diagnostics.estimators import beside_models, estimators_of, read_point
from pmdepth.fit.median import as_fit, solve
from pmdepth.fit.result import PredicateMedian
from pmdepth.model.designs import with_blank_rows
from pmdepth.progress import progress
from pmdepth.votes.result import VoteMedian


def depth(
    fit: Any,
    X: Any = None,
    *,
    point: Any = None,
    delta: float | None = None,
    pointwise: bool = False,
    **kwargs: Any,
) -> float | pd.Series:
    """Count the share of the posterior that agrees with a hypothesis on its worst row.

    This is Algorithm 1 of Gilad-Bachrach and Burges (2013).

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument.
    X : optional
        The rows to count on. By default, those that the median was found on.
    point : array, dict, Dataset or PredicateMedian, optional
        The hypothesis: a vector in the order of `summary`'s rows, or values by variable, such as
        ``pm.find_MAP`` returns. By default, the median.
    delta : float, optional
        Set aside the worst floor(delta x rows) rows (Definition 3). By default, the fit's own.
        It changes the count only: the median is not sought again.
    pointwise : bool, default False
        Return the depth on each row, none set aside.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    float or pandas.Series
        The Series has the index of the rows.

    Examples
    --------
    >>> import pmdepth as pmd
    >>> draws = [[-1.0], [1.0], [2.0], [3.0]]
    >>> pmd.depth(draws, [[1.0]], family="bernoulli", point=[-5.0])
    0.25
    """
    finished = isinstance(fit, PredicateMedian | VoteMedian)
    if finished and point is None and _is_flat(X):
        raise TypeError(
            "X is one list of numbers, which could be rows or a hypothesis. For a hypothesis, "
            "write point=. For rows, pass a table, or name the hypothesis too with point=fit."
        )
    set_aside(delta or 0, 1)
    if isinstance(fit, VoteMedian):
        by_row = votes.depths_of_point(fit, point, X, kwargs)
        delta = fit.delta if delta is None else delta
        return by_row if pointwise else float(insensitive(by_row.to_numpy(), delta))
    problem, design = read_problem_and_rows(fit, X, {"point": point}, kwargs)
    if point is None:
        point = fit if finished else solve(problem)
    points = read_point(problem, point)[None]
    with progress("Depth", problem.progressbar) as report:
        blocks = problem.blocks(report, design)
        if pointwise:
            (depths,) = row_depths(problem.posterior, blocks, problem.kind, points)
            return with_blank_rows(pd.Series(depths, index=design.index, name="depth"), design)
        aside = set_aside(problem.delta if delta is None else delta, len(design))
        return float(trimmed_depths(problem.posterior, blocks, problem.kind, points, aside)[0])


def _is_flat(X: Any) -> bool:
    if isinstance(X, Mapping):
        return all(np.ndim(x) == 0 for x in X.values())
    if isinstance(X, list | tuple):
        return all(isinstance(x, Real) for x in X)
    return getattr(X, "ndim", None) == 1


class RowDepths(NamedTuple):
    """Each estimator's depth on each of a fit's rows, the median first.

    ``threshold`` is what a draw's probability or mean must exceed for it to vote positive. It is
    None where classes are not decided by a threshold, or the user gave the votes without one.
    """

    names: list[str]
    counted: DepthCounts
    index: pd.Index
    delta: float
    threshold: float | None

    @classmethod
    def of(cls, fit: Any, points: Mapping[str, Any] | None, arguments: dict[str, Any]) -> RowDepths:
        """Count the estimators of a result, or of a trace and the ``arguments`` of `median`."""
        if isinstance(fit, VoteMedian):
            votes.refuse_arguments(arguments)
            shares, rules = fit._problem.votes, votes.rules_of(fit, points)
            counts = votes.PluralityCounts.of(shares, (x.decided for x in rules.values()))
            return cls(list(rules), counts, shares.index, fit.delta, shares.threshold)
        fit, problem = as_fit(fit, arguments)
        problem = beside_models(problem, points, row_options(arguments).new_groups)
        named = estimators_of(fit, problem, points).points
        with progress("Counting", problem.progressbar) as report:
            vectors = np.array(list(named.values()))
            counted = count_rows(problem.posterior, problem.blocks(report), problem.kind, vectors)
        cut = problem.predicates == "decision" and not problem.data.family.unordered
        threshold = problem.threshold if cut else None
        return cls(list(named), counted, problem.data.design.index, problem.delta, threshold)
