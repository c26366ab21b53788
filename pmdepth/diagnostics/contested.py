"""`contested`: the rows on which the draws disagree, and those where the median is shallowest."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import Blocks
from pmdepth.core.depth import (
    count_block,
    count_set_aside,
    depth_bounds,
    trimmed_depths,
)
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predictions
from pmdepth.diagnostics.arguments import read_problem_and_rows, row_options
from pmdepth.diagnostics.depth import RowDepths
from pmdepth.diagnostics.estimators import hypotheses, named_points
from pmdepth.diagnostics.table import table
from pmdepth.fit.median import solve
from pmdepth.fit.problem import Problem
from pmdepth.fit.result import FittedModel, median_of
from pmdepth.progress import progress, with_progress
from pmdepth.votes.result import VoteMedian


class RowCriteria(NamedTuple):
    """Chooses the rows to list, from (estimators + 1, rows) depths: median first, vote last."""

    depth: float
    majority: float | None
    most: int

    def binds(self, depths: Array) -> Array:
        """Mark the rows where the median's share equals its depth."""
        return np.abs(depths[0] - self.depth) <= SHARE_TIE

    def below(self, depths: Array) -> Array:
        """Mark the rows where the median's share is below its depth, which ``delta`` sets aside."""
        return depths[0] < self.depth - SHARE_TIE

    def split(self, depths: Array) -> Array:
        """Mark the rows where the vote's share is below ``majority``."""
        return depths[-1] < (self.majority or 0) - SHARE_TIE

    def listed(self, depths: Array) -> Array:
        """Mark the rows that bind, are set aside, are split, or are decided against the vote."""
        against = (depths.min(axis=0) < 0.5 - SHARE_TIE) & (self.majority is not None)
        return self.binds(depths) | self.below(depths) | self.split(depths) | against

    def first(self, depths: Array) -> Array:
        """Return up to ``most`` rows' positions, shallowest first. Binding rows have priority."""
        order = np.lexsort((depths[0], ~self.binds(depths)))
        kept = order[self.listed(depths)[order]][: self.most]
        return kept[np.argsort(depths[0, kept], kind="stable")]

    def counts(self, depths: Array) -> list[int]:
        """Count the rows that are split, that bind the depth, and that qualify for the list."""
        return [int(test(depths).sum()) for test in (self.split, self.binds, self.listed)]


def _pick_rows(
    blocks: Blocks[Predictions], problem: Problem, criteria: RowCriteria
) -> tuple[Array, Array, Array]:
    """Return the positions of the rows to list, their depths, and `counts` over all the rows."""
    of_block = partial(_pick_in_block, problem.posterior, problem.kind, criteria)
    sizes, within, of_blocks, counts = zip(*blocks.map(of_block), strict=True)
    starts, depths = np.cumsum([0, *sizes[:-1]]), np.concatenate(of_blocks, axis=1)
    positions = np.concatenate([start + x for start, x in zip(starts, within, strict=True)])
    kept = criteria.first(depths)
    return positions[kept], depths[:, kept], np.sum(counts, axis=0)


def _pick_in_block(
    posterior: WeightedDraws,
    kind: PredicateKind,
    criteria: RowCriteria,
    block: Predictions,
) -> tuple[int, Array, Array, list[int]]:
    """Return a block's number of rows, and then the results of `_pick_rows` for it alone."""
    size = block.predicates.n_rows
    rows = np.arange(size)
    if criteria.majority is None:  # Only rows where the median is shallow can then be listed.
        bounds = depth_bounds(posterior, kind, block._replace(values=block.values[:1]))[0]
        rows = rows[bounds <= criteria.depth + SHARE_TIE]
        if not len(rows):
            return size, rows, np.empty((len(block.values) + 1, 0)), [0, 0, 0]
        block = block.take_rows(rows)
    counted = count_block(posterior, kind, block)
    depths = np.vstack([counted.depths, counted.ceiling])
    kept = criteria.first(depths)
    return size, rows[kept], depths[:, kept], criteria.counts(depths)


#: The table's other columns, whose names the user's points may not have.
_OWN_NAMES = ("binds", "contested", "set_aside", "predicted")


@with_progress("Counting")
def contested(
    fit: Any,
    X: Any = None,
    *,
    points: Mapping[str, Any] | None = None,
    majority: float = 0.75,
    max_rows: int = 1000,
    **kwargs: Any,
) -> pd.DataFrame:
    """List the rows on which the draws disagree, and those on which the median is shallowest.

    Parameters
    ----------
    fit : PredicateMedian, VoteMedian or trace
        A result of :func:`median`, or its first argument. A result of :func:`median_from_votes`
        is listed on its own rows.
    X : optional
        With a result, other rows to list, as in `LinearModel.predict`; the median is not sought
        again. With a trace, ``X`` as in :func:`median`.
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
        The rows keep their index, and those where the median is shallowest come first. Rows that
        some estimator decides against the vote are listed too. The columns are:

        - one for each estimator, and ``vote``: the share of the draws that agree with it there.
        - ``predicted``: the median's prediction.
        - ``contested``: the majority is below ``majority``. ``binds``: the median's share equals
          its depth. ``set_aside``, with ``delta``: the share is less. If ``X`` gives other rows,
          that depth is the one on those rows, as ``depth(fit, X=X)`` counts it.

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
    if isinstance(fit, VoteMedian):
        fit = fit.estimator("predicate_median")
        names, counted, index, *_ = RowDepths.of(fit, points, {"X": X, **kwargs})
        criteria = RowCriteria(fit.depth, float(majority), max_rows)
        depths = np.vstack([counted.depths, counted.ceiling])
        kept = criteria.first(depths)
        frame = pd.DataFrame(depths[:, kept].T, index=index[kept], columns=[*names, "vote"])
        notes = [_counts_note(criteria, len(index), *criteria.counts(depths))]
        return _listing(fit, frame, fit.predict()[kept], criteria, notes)
    problem, rows = read_problem_and_rows(fit, X, kwargs)
    fit = median_of(fit) if isinstance(fit, FittedModel) else solve(problem)
    named, notes = hypotheses(problem, fit, points, row_options(kwargs).new_groups)
    decides = problem.predicates == "decision"
    median, depth = problem.scorer_at(fit.vector), fit.depth
    with progress("Counting", problem.progressbar) as report:
        if rows is not problem.data.design:
            aside = count_set_aside(problem.delta, len(rows))
            blocks = problem.predictions([median], report, rows)
            (depth,) = trimmed_depths(problem.posterior, blocks, problem.kind, aside)
        criteria = RowCriteria(depth, float(majority) if decides else None, max_rows)
        blocks = problem.predictions(named.values(), report, rows)
        positions, depths, counts = _pick_rows(blocks, problem, criteria)
    design = rows.take(positions)
    frame = pd.DataFrame(depths.T, index=design.index, columns=[*named, "vote"])
    notes.append(_counts_note(criteria, len(rows), *counts))
    if rows is not problem.data.design:
        notes.append(
            "That is its depth on the rows given here. On the rows that it was found on, its "
            f"depth is {fit.depth:.4f}."
        )
    return _listing(fit, frame, median.predict(design), criteria, notes)


def _listing(
    fit: FittedModel | VoteMedian,
    frame: pd.DataFrame,
    predicted: Array,
    criteria: RowCriteria,
    notes: list[str],
) -> pd.DataFrame:
    """Add the prediction and the reasons for listing each row to a frame of the rows' depths."""
    depths = frame.to_numpy().T
    formats = dict.fromkeys(frame, ".4f") | ({"predicted": ".4g"} if fit.classes is None else {})
    frame["predicted"] = predicted
    if criteria.majority is not None:
        frame["contested"] = criteria.split(depths)
    frame["binds"] = criteria.binds(depths)
    if fit.delta:
        frame["set_aside"] = criteria.below(depths)
    return table(frame, notes, formats)


def _counts_note(criteria: RowCriteria, n_rows: int, split: int, binding: int, listed: int) -> str:
    text = f"Of {n_rows:,} rows, {binding:,} bind{'s' * int(binding == 1)} the median's depth of "
    text += f"{criteria.depth:.4f}"
    if criteria.majority is not None:
        text += f" and {split:,} {'has' if split == 1 else 'have'} a majority below "
        text += f"{criteria.majority:g}"
    if listed > criteria.most:
        text += f". Only {criteria.most:,} of {listed:,} are listed: raise max_rows for more"
    return text + "."
