"""`contested`: the rows on which the posterior is split, and those that bind the depth."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmdepth.core.depth import count_block, set_aside, trimmed_depths
from pmdepth.core.draws import SHARE_TIE, WeightedDraws
from pmdepth.core.kinds import PredicateKind
from pmdepth.core.predicates import Predicates
from pmdepth.fit.median import solve
from pmdepth.fit.result import PredicateMedian
from pmdepth.progress import progress
from pmdepth.scoring.arrays import Array
from pmdepth.tables.arguments import read_counting, read_points
from pmdepth.tables.estimators import estimators
from pmdepth.tables.table import table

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
        After a result, other rows to list, in the form that :func:`median` takes or as design
        columns. The median is not sought again. After a trace, ``X`` as in :func:`median`.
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
    points = read_points(points, _OWN_NAMES)
    problem, rows = read_counting(fit, X, kwargs)
    fit = fit if isinstance(fit, PredicateMedian) else solve(problem)
    named, notes = estimators(problem, fit.vector, points)
    decides = problem.predicates == "decision"
    new_rows, vectors = rows is not problem.data.design, np.array(list(named.values()))
    with progress("Counting", problem.progressbar) as report:
        blocks, depth = problem.blocks(report, rows), fit.depth
        if new_rows:
            aside = set_aside(problem.delta, len(rows))
            depth = float(
                trimmed_depths(problem.posterior, blocks, problem.kind, vectors[:1], aside)[0]
            )
        wanted = _Wanted(depth, float(majority) if decides else None, max_rows)
        parts = blocks.map(partial(_listed, problem.posterior, problem.kind, vectors, wanted))

    starts = np.cumsum([0] + [part.size for part in parts[:-1]])
    positions = np.concatenate([at + x.positions for at, x in zip(starts, parts, strict=True)])
    depths = np.concatenate([part.depths for part in parts], axis=1)
    kept = wanted.first(depths)
    design, depths = rows.take(positions[kept]), depths[:, kept]
    frame = pd.DataFrame(depths.T, index=design.index, columns=[*named, "vote"])
    formats = dict.fromkeys(frame, ".4f") | (
        {} if fit.classes is not None else {"predicted": ".4g"}
    )
    frame["predicted"] = fit._linear_model.predict(design)
    if decides:
        frame["contested"] = wanted.split(depths)
    frame["binds"] = wanted.binds(depths)
    if problem.delta:
        frame["set_aside"] = wanted.below(depths)
    counts = np.sum([part.counts for part in parts], axis=0)
    notes.append(_counted(wanted, len(rows), *counts))
    if new_rows:
        notes.append(
            "That is its depth on the rows given here. On the rows that it was found on, its "
            f"depth is {fit.depth:.4f}."
        )
    return table(frame, notes, formats)


class _Wanted(NamedTuple):
    """Which rows to list, going by (estimators and vote, rows) depths with the median first."""

    depth: float
    majority: float | None
    most: int

    def binds(self, depths: Array) -> Array:
        return np.abs(depths[0] - self.depth) <= SHARE_TIE

    def below(self, depths: Array) -> Array:
        return depths[0] < self.depth - SHARE_TIE

    def split(self, depths: Array) -> Array:
        return depths[-1] < (self.majority or 0) - SHARE_TIE

    def listed(self, depths: Array) -> Array:
        against = (depths.min(axis=0) < 0.5 - SHARE_TIE) & (self.majority is not None)
        return self.binds(depths) | self.below(depths) | self.split(depths) | against

    def first(self, depths: Array) -> Array:
        """Return the positions of the rows to list, where the median is shallowest first."""
        order = np.lexsort((depths[0], ~self.binds(depths)))
        kept = order[self.listed(depths)[order]][: self.most]
        return kept[np.argsort(depths[0, kept], kind="stable")]


class _Part(NamedTuple):
    size: int
    positions: Array
    depths: Array
    counts: list[int]


def _listed(
    posterior: WeightedDraws, kind: PredicateKind, points: Array, wanted: _Wanted, rows: Predicates
) -> _Part:
    counted = count_block(posterior, kind, points, rows)
    depths = np.vstack([counted.depths, counted.ceiling])
    kept = wanted.first(depths)
    counts = [test(depths).sum() for test in (wanted.split, wanted.binds, wanted.listed)]
    return _Part(depths.shape[1], kept, depths[:, kept], counts)


def _counted(wanted: _Wanted, n_rows: int, split: int, binding: int, listed: int) -> str:
    text = f"Of {n_rows:,} rows, {binding:,} bind{'s' * int(binding == 1)} the median's depth of "
    text += f"{wanted.depth:.4f}"
    if wanted.majority is not None:
        text += f" and {split:,} {'has' if split == 1 else 'have'} a majority below "
        text += f"{wanted.majority:g}"
    if listed > wanted.most:
        text += f". Only {wanted.most:,} of {listed:,} are listed: raise max_rows for more"
    return text + "."
