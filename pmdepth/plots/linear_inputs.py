"""The inputs of a linear model. Only the terms that use a chosen input are computed again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_numeric_dtype

from pmdepth.core.arrays import Array, Matrix, chunks, dense
from pmdepth.core.predicates import LinearPredicates, linear
from pmdepth.fit.problem import Problem
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Constant
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import absent_inputs, read_columns
from pmdepth.model.terms import Term, Terms
from pmdepth.plots.inputs import HeldInputs, Inputs, at_levels, at_means, tidy_mean
from pmdepth.readers.model_data import ModelData

#: The margin on each side of the rows, as a share of their range. Only design columns get one,
#: since a term such as a logarithm may have no value beyond the rows.
PADDING = 0.05

#: The values that are computed at once: few enough to stay in the cache while they are counted.
CELLS_AT_ONCE = 2**17


class ColumnSummary(NamedTuple):
    """The range, mean and standard deviation of each column of a design, and of its offset."""

    low: Array
    high: Array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, design: Design) -> tuple[ColumnSummary, ColumnSummary]:
        """Summarise the matrix and the offset in one pass, whether in memory or in Dask."""
        sizes, *blocks = zip(*design.in_blocks(_summarise_columns), strict=True)
        shares, joined = np.array(sizes) / len(design), []
        for low, high, means, sds in (np.swapaxes(each, 0, 1) for each in blocks):
            mean = shares @ means
            sd = np.sqrt(shares @ (sds**2 + (means - mean) ** 2))
            joined.append(cls(low.min(axis=0), high.max(axis=0), mean, sd))
        return joined[0], joined[1]


def _summarise_columns(design: Design) -> tuple[int, Array, Array]:
    def summary(x: Matrix) -> Array:
        mean = x.mean(axis=0)
        if isinstance(x, np.ndarray):
            return np.array([x.min(axis=0), x.max(axis=0), mean, x.std(axis=0)])
        variance = ((x * x).mean(axis=0) - mean**2).clip(min=0)
        return np.array([dense(x.min(axis=0)), dense(x.max(axis=0)), mean, np.sqrt(variance)])

    offset = np.where(design.offset > -np.inf, design.offset, 0)
    return len(design), summary(design.matrix), summary(offset)


class LinearInputs(Inputs):
    """The inputs of a model's terms.

    The design columns take their place if they are the same, if the terms are not known, or if no
    input is a number.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, data = problem, problem.data
        found = _own_inputs(data)
        self.are_columns = found is None
        of_columns = Terms.of_columns(data.columns), list(data.columns.names), list[str]()
        self.terms, numbers, self.categorical = found or of_columns
        self.advice = "" if self.are_columns else "For a design column, plot fit.on_design()."
        #: A function that makes a design whose columns are the inputs that are numbers.
        self.numeric = partial(_numeric, None if self.are_columns else self.terms, numbers)
        (low, high, mean, _), self.offset = ColumnSummary.of(data.design.changed(self.numeric))
        self.means = dict(zip(numbers, map(tidy_mean, mean, low, high), strict=True))
        room = PADDING * (high - low) * self.are_columns
        self.ranges = dict(zip(numbers, zip(low - room, high + room, strict=True), strict=True))

    def strongest(self, names: list[str]) -> list[str]:
        data, squares = self.problem.data, dict.fromkeys(self.terms.inputs, 0.0)
        layout = data.columns.layout
        slopes = data.family.contrasts(layout.outputs) @ layout.slopes(self.problem.posterior.mean)
        effects = np.abs(slopes).max(axis=0) * ColumnSummary.of(data.design)[0].sd
        for term in self.terms.terms:
            for name in self._used_by(term):
                squares[name] += np.square(effects[np.unique(term.columns)]).sum()
        return sorted(names, key=lambda name: -squares[name])

    def holding(self, names: list[str], fixed: Mapping[str, Any]) -> HeldInputs:
        terms, levels = self.terms, self._commonest_levels()
        for factor in terms.factors:
            for name in factor.columns.keys() & fixed:
                if factor.columns[name].code(fixed[name]) < 0:
                    raise ValueError(f"at holds {fixed[name]!r}, which is no level of {name!r}.")
                levels = {x: level for x, level in levels.items() if x not in factor.columns}
        held = {**self.means, **levels, **fixed}
        free = (x for x, (low, high) in self.ranges.items() if low < high and x not in fixed)
        caption = at_means({x: held[x] for x in free if x not in names})
        caption += at_levels({x: level for x, level in levels.items() if x not in fixed})
        if self.are_columns:
            terms = replace(terms, offsets=tuple(map(Constant, self.offset.mean)))
            caption += ["the offset at its mean"] * bool((self.offset.low < self.offset.high).any())
        moving = tuple(x for x in terms.terms if set(names) & set(self._used_by(x)))
        others = tuple(x for x in terms.terms if x not in moving)
        no_offset = (Constant(0.0),) * len(terms.offsets)
        of_others = _outputs(self.problem, replace(terms, terms=others, offsets=no_offset), held, 1)

        def along(values: Array, points: Array) -> Iterator[Array]:
            columns, outputs = held | dict(zip(names, values.T, strict=True)), len(of_others)
            rows = _outputs(self.problem, replace(terms, terms=moving), columns, len(values))
            # One product adds the terms that move, their offset, and each output's other terms.
            used = np.flatnonzero(abs(rows.matrix).sum(axis=0))
            of_output = np.tile(np.eye(outputs), (len(values), 1))
            left = np.column_stack([dense(rows.matrix[:, used]), rows.offset, of_output])
            right = np.vstack([points.T[used], np.ones(len(points)), of_others.at_each(points)])
            for part in chunks(len(values), outputs * len(points), CELLS_AT_ONCE):
                eta = left[part.start * outputs : part.stop * outputs] @ right
                yield eta.reshape(-1, outputs, len(points))

        return HeldInputs(along, caption, {x: held[x] for x in self.categorical if x in held})

    def values(self, design: Design, names: list[str]) -> Array:
        return dense(self.numeric(design).matrix[:, [list(self.ranges).index(x) for x in names]])

    def has_levels(self, design: Design, levels: Mapping[str, Any]) -> Array:
        """Compare the factors by their codes, since a level may be given by label or by code."""
        columns, found = read_columns(self.terms, design.inputs()).columns, []
        for each in (factor.columns for factor in self.terms.factors):
            for own, given in zip(each.keys() & columns, each.keys() & levels, strict=False):
                found.append(each[own].codes(columns[own]) == each[given].code(levels[given]))
        return np.all([np.ones(len(design), bool), *found], axis=0)

    def _used_by(self, term: Term) -> tuple[str, ...]:
        return Terms((term,), (), self.terms.width).inputs

    def _commonest_levels(self) -> dict[str, Any]:
        """Return the commonest value of each categorical column that the rows have."""
        if not self.categorical:
            return {}
        count = partial(_count_levels, self.terms, self.categorical)
        blocks = self.problem.data.design.in_blocks(count)
        totals = {x: sum((block[x] for block in blocks), Counter[Any]()) for x in blocks[0]}
        return {name: counts.most_common(1)[0][0] for name, counts in totals.items()}


def _own_inputs(data: ModelData) -> tuple[Terms, list[str], list[str]] | None:
    """Return the terms, their inputs that are numbers, and the columns that may give a level."""
    terms = data.linear.terms
    (table,) = data.design.select(np.arange(1)).in_blocks(Design.inputs)
    if terms is None or terms.only_copy_inputs or absent_inputs(terms, table):
        return None
    factors = [Term("", Constant(1.0), np.zeros(len(x.levels)), (x,)) for x in terms.factors]
    labels = [name for factor in terms.factors for name in factor.columns]
    of_levels = [*Terms(tuple(factors), (), 0).inputs, *labels]
    first = read_columns(terms, table).columns
    others = (x for x in terms.inputs if x not in of_levels)
    numbers = [x for x in others if x in terms.numbers or is_numeric_dtype(first[x])]
    every = dict.fromkeys([*terms.inputs, *of_levels])
    return (terms, numbers, [x for x in every if x not in numbers]) if numbers else None


def _numeric(terms: Terms | None, names: list[str], design: Design) -> Design:
    if terms is None:
        return Design(design.matrix[:, -len(names) :], design.offset, design.index)
    columns = read_columns(terms, design.inputs()).columns
    matrix = np.column_stack([np.asarray(columns[name], float) for name in names])
    return Design(matrix, design.offset, design.index)


def _count_levels(terms: Terms, names: list[str], design: Design) -> dict[str, Counter[Any]]:
    columns = read_columns(terms, design.inputs()).columns
    return {name: Counter(columns[name]) for name in names if name in columns}


def _outputs(
    problem: Problem, terms: Terms, columns: dict[str, Any], size: int
) -> LinearPredicates:
    """Return what ``terms`` add to the linear predictors, with NaN where they are undefined."""
    table = {name: np.broadcast_to(values, size) for name, values in columns.items()}
    model = problem.data.linear.translated(terms)
    design = model.read_sample(table, RowOptions(new_groups="population", errors="coerce"))
    return linear(problem.outputs(design.whole or design))
