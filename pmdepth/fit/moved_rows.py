"""Rows unlike the fit's, on which the draws that are saved with a median must be accurate too."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pmdepth.core.arrays import Array, dense
from pmdepth.model.designs import Design, InputRows
from pmdepth.model.expressions import Constant, Evaluation, Input, walk
from pmdepth.model.levels import UNSEEN
from pmdepth.model.ranges import RANGE_MARGIN
from pmdepth.model.representative import Predictive
from pmdepth.model.rows import RowOptions
from pmdepth.model.scorer import Scorer
from pmdepth.model.slopes import DrawSlopes
from pmdepth.model.table import read_columns

#: So many rows are moved along each column, and at most so many columns are moved, one at a time.
ROWS_MOVED, MOST_MOVED_COLUMNS = 8, 32

#: The rows give no scale to a column that they hold constant. It is moved by 1, or further if that
#: is needed for its coefficient to add this posterior standard deviation to the linear predictor.
UNSEEN_SPREAD = 1.5

#: An input that stays this near its mean on all the rows barely varies. New rows may well differ
#: by 1, so it is moved by that much, or by less if that adds `UNSEEN_SPREAD`.
BARELY_VARIES = 0.1

#: A column whose coefficient the rows do inform is moved no further than its outer deciles are from
#: their middle, nor so far as to add more than this multiple of the largest standard deviation of a
#: row's predictor. Further on, rows may be impossible: x**2 moves without x.
INFORMED_SPREAD = 1.5

#: The rows over which the inputs of a formula are spread.
SPREAD_ROWS = 256

#: Columns are collinear if a singular value is below this share of the largest. So many of the
#: most uncertain columns that vary are searched for that, and may be moved.
COLLINEAR, MOST_SEARCHED_COLUMNS = 1e-3, 256


def in_new_groups(whole: Predictive, rows: Design) -> list[Design]:
    """Return a copy of the rows in which every group is unseen, if the model has groups."""
    model, terms = whole.model, whole.model.terms
    if terms is None or not terms.n_new_effects:
        return []
    if not model.is_linear:
        table = dict(read_columns(terms, terms.without_fixed(rows.inputs()))[0])
        for factor in (x for x in terms.new_groups_in if x.columns):
            table = {name: x for name, x in table.items() if name not in factor.columns}
            table[str(factor.source)] = np.full(len(rows), max(factor.levels) + 1)
        return _with_values(whole, table, "population")
    read = InputRows.of(terms, terms.without_fixed(rows.inputs()), coerce=True)
    codes = {x: own for x, (_, own) in read.codes.items()}
    codes |= dict.fromkeys(terms.new_groups_in, np.full(len(rows), UNSEEN))
    matrix, _ = terms.design(Evaluation(read.columns, codes), len(rows), True)
    matrix.data[~np.isfinite(matrix.data)] = 0  # Such a term needs data that a new group lacks.
    matrix.sum_duplicates()
    return [replace(rows, matrix=matrix, unseen=None)]


def at_even_odds(whole: Predictive, rows: Design) -> list[Design]:
    """Return a copy of a linear classifier's rows at even odds, where errors are greatest."""
    model = whole.model
    if not (model.is_linear and model.family.classifies):
        return []
    eta = replace(model, vector=whole.draws.mean).outputs(rows)
    eta = eta.mean(axis=1, keepdims=True) if model.family.ordered else eta
    return [replace(rows, offset=rows.offset - eta)]


def along_each_column(
    whole: Predictive, rows: Design, design: Design, of_groups: bool = True
) -> Design | None:
    """Return `ROWS_MOVED` of the rows, moved up and then down along one design column at a time.

    The fit's rows, ``design``, may say nothing of a coefficient: its column may be 0 on all of
    them, or equal to another. The columns whose moves add the most uncertainty come first. The
    result is None if no move adds any. A formula has no columns, so its inputs are moved instead.
    The columns of group effects are left out unless ``of_groups``.
    """
    if not isinstance(slopes := whole.predictors, DrawSlopes):
        return _across_the_inputs(whole, rows)
    sds = slopes.sds()[: rows.matrix.shape[1]]
    steps, constant = _steps(whole.model, design, sds)
    if not of_groups and whole.model.terms is not None:
        steps[whole.model.terms.averages.indices] = 0
    spreads = map(whole.spread, whole.predictors(rows))
    varying = _largest(steps * sds * ~constant, MOST_SEARCHED_COLUMNS)
    cells, spread = dense(rows.matrix[:, varying]), max(x.max() for x in spreads)
    usual = np.ptp(np.quantile(cells, [0.1, 0.9], axis=0), axis=0) / 2
    limits = np.minimum(np.where(usual > 0, usual, np.inf), INFORMED_SPREAD * spread / sds[varying])
    moves = np.where(_collinear(cells), steps[varying], np.minimum(steps[varying], limits))
    narrow = (steps[varying] < BARELY_VARIES) & _are_inputs(whole.model, varying)
    moves = np.maximum(moves, narrow * np.minimum(UNSEEN_SPREAD / sds[varying], 1))
    steps[~constant] = 0
    steps[varying] = moves
    if not len(columns := _largest(steps * sds, MOST_MOVED_COLUMNS)):
        return None
    some = rows.take(np.arange(2 * len(columns) * ROWS_MOVED) % ROWS_MOVED % len(rows))
    sizes = np.repeat(np.outer(steps[columns], [1, -1]), ROWS_MOVED)
    places = np.arange(len(some)), np.repeat(columns, 2 * ROWS_MOVED)
    return replace(some, matrix=some.matrix + sparse.csr_array((sizes, places), some.matrix.shape))


def _across_the_inputs(whole: Predictive, rows: Design) -> Design | None:
    """Return rows whose numbers are spread over their ranges and beyond, in any groups."""
    model, rng = whole.model, np.random.default_rng(0)
    if (terms := model.terms) is None:
        return None
    some = rows.take(np.arange(SPREAD_ROWS) % len(rows))
    table = dict(read_columns(terms, terms.without_fixed(some.inputs()))[0])
    sources = (x.source for x in terms.factors if not isinstance(x.source, str))
    indices = {x.name for x in walk(*sources) if isinstance(x, Input)}
    for name, values in model.predictor.numbers(rows).items():
        if name not in indices and name not in {x.source for x in terms.factors}:
            margin = RANGE_MARGIN * np.ptp(values) or abs(values[0]) or 1
            low = values.min() - margin  # An amount, such as a dose, stays one.
            low = max(low, values.min() / 2) if values.min() >= 0 else low
            table[name] = rng.uniform(low, values.max() + margin, SPREAD_ROWS)
    for factor in (x for x in terms.factors if x.columns):
        table = {name: x for name, x in table.items() if name not in factor.columns}
        table[str(factor.source)] = rng.choice(factor.levels, SPREAD_ROWS)
    return next(iter(_with_values(whole, table)), None)


def _with_values(whole: Predictive, table: Any, new_groups: str = "error") -> list[Design]:
    """Return the design of those rows on which every draw of a formula has a value, if any."""
    options = RowOptions(None, new_groups, "coerce", whole.model.vector)
    (moved,) = whole.model.predictor.read(table, options).in_blocks(Design.without_blanks)
    if len(moved):
        spreads = np.concatenate(list(map(whole.spread, whole.predictors(moved))))
        moved = moved.take(np.isfinite(spreads))
    return [moved] if len(moved) else []


def _are_inputs(model: Scorer, columns: Array) -> Array:
    """Mark the columns that rows give as they are. One of a basis is small on new rows too."""
    terms = model.terms.terms if model.terms else ()
    computed = [x.columns.ravel() for x in terms if not isinstance(x.value, Input)]
    return ~np.isin(columns, np.concatenate([[], *computed]))


def _largest(values: Array, count: int) -> Array:
    """Return the positions of the largest positive values, in falling order."""
    order = np.argsort(-values.round(9), kind="stable")[:count]
    return order[values[order] > 0]


def _collinear(cells: Array) -> Array:
    """Mark the columns that are, but for a constant, nearly a combination of the others."""
    cells = cells - cells.mean(axis=0)
    directions = linalg.orth((cells / np.linalg.norm(cells, axis=0).clip(1e-300)).T, COLLINEAR)
    return (directions**2).sum(axis=1) < 1 - COLLINEAR


def _steps(model: Scorer, design: Design, sds: Array) -> tuple[Array, Array]:
    """Return how far to move each column, and a mask of those that the fit's rows hold constant.

    A column that varies is moved as far as any of those rows is from their mean.
    """
    lows, highs, sums = map(np.array, zip(*design.in_blocks(_ends_and_sums), strict=True))
    low, high, mean = lows.min(axis=0), highs.max(axis=0), sums.sum(axis=0) / len(design)
    constant = np.isclose(low, high, rtol=1e-12, atol=0)
    unseen = np.maximum(UNSEEN_SPREAD / np.where(sds > 0, sds, np.inf), 1)
    steps = np.where(constant, unseen, np.maximum(high - mean, mean - low))
    for term in model.terms.terms if model.terms else ():
        own = np.unique(term.columns)
        if term.factors and isinstance(term.value, Constant):
            steps[own[constant[own]]] = abs(term.value.value)
        if term.n_groups or (term.factors and term.weights is None):
            # A row has one of the levels, and those that have rows are checked on them.
            steps[own[~constant[own]]] = 0
    # No row differs in the intercept. Unless it is named, it is the one column that is never 0.
    filled = np.flatnonzero(constant & (high != 0))
    steps[filled[: model.linear.columns.constant or len(filled) == 1]] = 0
    return steps, constant


def _ends_and_sums(design: Design) -> list[Array]:
    matrix = design.matrix
    return [dense(x).ravel() for x in (matrix.min(axis=0), matrix.max(axis=0), matrix.sum(axis=0))]
