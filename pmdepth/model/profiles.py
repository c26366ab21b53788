"""Summarising a set of rows, for the saved file and for `monitor`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix
from pmdepth.core.draws import SHARE_TIE
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Constant, Factor
from pmdepth.model.input_rows import InputRows
from pmdepth.model.representative import Predictive, RowProfile
from pmdepth.model.scorer import Scorer
from pmdepth.model.table import absent_inputs
from pmdepth.model.terms import Term

#: A row is contested if its leading class has less than this share of the vote.
MAJORITY = 0.75

#: The median is against the vote on a row if another class leads its own by more than this share,
#: which exceeds the error of counting the vote from the representative draws.
CLEAR_LEAD = 0.1


class _Sums(NamedTuple):
    """The statistics of one block of rows. ``tallies`` counts the rows in each band and level."""

    n_rows: int
    counts: dict[str, int]
    means: Array
    squares: Array
    largest_spread: float
    tallies: list[Array]


def profile_of(predictive: Predictive, rows: Any, edges: Sequence[Sequence[float]]) -> RowProfile:
    """Summarise rows in one pass. Blank rows count only towards the share that is "blank"."""
    blocks = [x for x in rows.in_blocks(partial(_sums, predictive, edges)) if x is not None]
    sizes = np.array([block.n_rows for block in blocks])
    if not (n_rows := int(sizes.sum())):
        raise ValueError("None of these rows can be scored. Predict them to see why.")
    means = np.array([block.means for block in blocks])
    mean = sizes @ means / n_rows
    squares = sum(block.squares for block in blocks) + sizes @ (means - mean) ** 2
    shares = {name: sum(x.counts[name] for x in blocks) / n_rows for name in blocks[0].counts}
    shares["blank"] = 1 - n_rows / len(rows)
    largest = max(block.largest_spread for block in blocks)
    by_block = zip(*(block.tallies for block in blocks), strict=True)
    tallies = [np.sum(each, axis=0).tolist() for each in by_block]
    bands, levels, sds = tallies[: len(edges)], tallies[len(edges) :], np.sqrt(squares / n_rows)
    return RowProfile(n_rows, shares, mean, sds, largest, edges, bands, levels)


def scores(model: Scorer, design: Design) -> Array:
    """Return the (rows, scores) values that are monitored: the predictor, or one for each class."""
    eta = model.outputs(design)
    return eta - eta.mean(axis=1, keepdims=True) if model.family.unordered else eta[:, :1]


def column_factors(model: Scorer) -> list[Factor]:
    """Return the factors whose levels are counted: those that are columns of the rows."""
    return [x for x in model.terms.factors if x.columns] if model.terms else []


def _sums(predictive: Predictive, edges: Sequence[Sequence[float]], design: Design) -> _Sums | None:
    model, design = predictive.model, design.take(~design.blank) if design.blank.any() else design
    width = model.slopes.shape[1]
    counts = dict.fromkeys(["contested", "against_vote"] * predictive.decides, 0)
    counts |= {"unfamiliar": 0, "unseen_group": 0}
    if not len(design):
        return None
    spreads, votes = [], []
    for eta in predictive.predictors(design):
        spreads.append(predictive.spread(eta))
        votes += [predictive.votes(eta)] if predictive.decides else []
    spread = np.concatenate(spreads)
    if predictive.draws.profile is not None:
        counts["unfamiliar"] = int(predictive.unfamiliar(spread).sum())
    if votes:
        shares = np.concatenate(votes)
        decided = model.family.decide(model.outputs(design), model.threshold)
        own = shares[np.arange(len(shares)), decided]
        counts["contested"] = int((shares.max(axis=1) < MAJORITY - SHARE_TIE).sum())
        counts["against_vote"] = int((shares.max(axis=1) - own > CLEAR_LEAD).sum())
    counts["unseen_group"] = int(np.count_nonzero(abs(design.matrix[:, width:]).sum(axis=1)))
    matrix = profiled(model, design)
    width = matrix.shape[1]
    means = matrix.sum(axis=0) / len(design)
    if isinstance(matrix, np.ndarray):
        squares = ((matrix - means) ** 2).sum(axis=0)
    else:
        stored = np.bincount(matrix.indices, (matrix.data - means[matrix.indices]) ** 2, width)
        squares = stored + (len(design) - np.bincount(matrix.indices, minlength=width)) * means**2
    tallies = [
        np.bincount(np.searchsorted(own, values), minlength=len(own) + 1)
        for own, values in zip(edges, scores(model, design).T, strict=False)
    ]
    tallies += _level_counts(model, design)
    return _Sums(len(design), counts, means, squares, float(spread.max()), tallies)


def _level_counts(model: Scorer, design: Design) -> list[Array]:
    """Count the rows at each level of each factor, and then at any other value."""
    table, factors = design.columns(), column_factors(model)
    if model.terms is None or not factors or absent_inputs(model.terms, table):
        return []
    table = {name: values for name, values in table.items() if name not in model.terms.fixed}
    codes = InputRows.of(model.terms, table, coerce=True).codes
    sizes = [len(x.levels) + 1 for x in factors]
    return [
        np.bincount(codes[x][1].clip(min=-1) % size, minlength=size)
        for x, size in zip(factors, sizes, strict=True)
    ]


def pooled_terms(model: Scorer) -> list[Term]:
    """Return the terms with a slope for every level. Their columns add up to the covariate."""
    by_level = [x for x in model.terms.terms if x.factors] if model.terms else []
    return [x for x in by_level if x.weights is None and not isinstance(x.value, Constant)]


def profiled(model: Scorer, design: Design) -> Matrix:
    """Return the columns that are summarised: the design, offsets and each pooled covariate."""
    matrix, width = design.matrix, model.slopes.shape[1]
    added = [np.where(np.isfinite(design.offset), design.offset, 0)]
    tables = {x: own for x, own, _ in model.terms.flat_tables} if model.terms else {}
    for term in pooled_terms(model):
        added.append((matrix @ np.isin(np.arange(matrix.shape[1]), tables[term]))[:, None])
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix[:, :width], *added])
    return sparse.hstack([matrix[:, :width], sparse.csr_array(np.hstack(added))], format="csr")
