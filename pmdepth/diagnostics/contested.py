"""`contested`: the rows on which the posterior is split, and those that bind the depth."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.depth import count_block, depth_bounds, set_aside, trimmed_depths
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predicates
from pmdepth.diagnostics.arguments import read_problem_and_rows
from pmdepth.diagnostics.estimators import estimators, named_points
from pmdepth.diagnostics.table import AGREEING_SHARE, PREDICTED_CLASS, table
from pmdepth.fit.median import solve
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import PredicateMedian, scorer_at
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


#: The table's other columns, whose names the user's points may not have.
_OWN_NAMES = ("binds", "contested", "set_aside", "predicted")


def contested(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    majority: float = 0.75,
    max_rows: int = 1000,
    **kwargs: Any,
) -> pd.DataFrame:
    """List the rows on which the draws are split, and the rows that bind the median's depth.

    Parameters
    ----------
    fit : PredicateMedian or trace
        A result of :func:`median`, or its first argument.
    X : optional
        After a result, other rows to list, as in `LinearModel.predict`.
        The median is not sought again. After a trace, ``X`` as in :func:`median`.
    points : dict, optional
        More hypotheses by name, as in :func:`compare`.
    majority : float, default 0.75
        A row is contested if its majority holds less than this share of the draws. Values have
        no majority, so a regression lists only the rows that bind or are set aside.
    max_rows : int, default 1000
        The most rows to list. Those that bind are kept first, and a note counts them all.
    **kwargs
        With a trace, the other arguments of :func:`median`. With a result, ``offset`` for ``X``.

    Returns
    -------
    pandas.DataFrame
        Under the rows' own index, those where the median is shallowest first. Rows that some
        estimator decides against the vote are listed too. The columns are:

        - one for each estimator, and ``vote``: the share of the draws that agree with it there.
        - ``predicted``: the median's prediction.
        - ``contested``; ``binds``, where the median's share is its depth; and with ``delta``,
          ``set_aside``, where it is less. On other rows than the median's own, that depth is the
          one on those rows, as ``depth(fit, X=X)`` counts it.

    Examples
    --------
    >>> import pandas as pd, pmdepth as pmd
    >>> draws = [[1.0, -1.0], [1.0, 1.0], [2.0, 2.0], [3.0, -2.0], [2.0, 3.0]]
    >>> X = pd.DataFrame([[1.0, 0.0], [0.0, 1.0]], index=["sure", "split"])
    >>> pmd.contested(draws, X, family="bernoulli")["vote"].to_dict()
    {'split': 0.6}
    """
    if not isinstance(majority, Real) or not 0.5 <= majority <= 1:
        raise ValueError(f"majority is a share of the draws, from 0.5 to 1; got {majority!r}.")
    if not isinstance(max_rows, Integral) or max_rows < 1:
        raise ValueError(f"max_rows must be a whole number, 1 or more; got {max_rows!r}.")
    points = named_points(points, _OWN_NAMES)
    problem, rows = read_problem_and_rows(fit, X, points, kwargs)
    fit = fit if isinstance(fit, PredicateMedian) else solve(problem.alone)
    named, notes = estimators(problem, fit.vector, points)
    decides = problem.predicates == "decision"
    vectors, least = np.array(list(named.values())), float(majority) if decides else None
    design, depths, criteria, counts = contested_rows(
        problem, rows, vectors, fit.depth, least, max_rows
    )
    frame = pd.DataFrame(depths.T, index=design.index, columns=[*named, "vote"])
    general = dict.fromkeys(frame, AGREEING_SHARE)
    if fit.classes is not None:
        general["predicted"] = PREDICTED_CLASS
    frame["predicted"] = scorer_at(problem, vectors[0]).predict(design)
    if decides:
        frame["contested"] = criteria.split(depths)
    frame["binds"] = criteria.binds(depths)
    if problem.delta:
        frame["set_aside"] = criteria.below(depths)
    notes.append(_counts_note(criteria, len(rows), *counts))
    if rows is not problem.data.design:
        notes.append(
            "That is its depth on the rows given here. On the rows that it was found on, its "
            f"depth is {fit.depth:.4f}."
        )
    return table(frame, notes, general)


def _counts_note(criteria: RowCriteria, n_rows: int, split: int, binding: int, listed: int) -> str:
    text = f"Of {n_rows:,} rows, {binding:,} bind{'s' * int(binding == 1)} the median's depth of "
    text += f"{criteria.depth:.4f}"
    if criteria.majority is not None:
        text += f" and {split:,} {'has' if split == 1 else 'have'} a majority below "
        text += f"{criteria.majority:g}"
    if listed > criteria.most:
        text += f". Only {criteria.most:,} of {listed:,} are listed: raise max_rows for more"
    return text + "."
