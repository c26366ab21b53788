"""The inputs of a model on the fit's rows: their ranges, usual values and effects."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_numeric_dtype

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.model.designs import Design
from pmdepth.model.expressions import Constant
from pmdepth.model.table import absent_inputs, read_columns
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.model_data import ModelData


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


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The inputs that a plot can vary or hold.

    Attributes
    ----------
    numbers, categorical
        The names of the inputs that are numbers, and of the columns that may give a level.
    are_columns
        Whether the design columns stand for the inputs: because they are the same, because the
        terms are not known, or because no input is a number.
    """

    data: ModelData
    terms: Terms
    numbers: list[str]
    categorical: list[str]
    are_columns: bool

    @classmethod
    def of(cls, data: ModelData) -> ModelInputs:
        terms = data.scorer.terms
        (table,) = data.design.select(np.arange(1)).in_blocks(Design.columns)
        if terms is not None and not terms.only_copy_inputs and not absent_inputs(terms, table):
            factors = [
                Term("", Constant(1.0), np.zeros(len(x.levels)), (x,)) for x in terms.factors
            ]
            labels = [name for factor in terms.factors for name in factor.columns]
            of_levels = [*Terms(tuple(factors), (), 0).inputs, *labels]
            first = read_columns(terms, table).columns
            others = (x for x in terms.inputs if x not in of_levels)
            if numbers := [x for x in others if x in terms.numbers or is_numeric_dtype(first[x])]:
                every = dict.fromkeys([*terms.inputs, *of_levels])
                return cls(data, terms, numbers, [x for x in every if x not in numbers], False)
        return cls(data, Terms.of_columns(data.columns), list(data.columns.names), [], True)

    @property
    def numeric(self) -> Any:
        """A function that makes a design whose columns are the inputs named in `numbers`."""
        return partial(_numeric, None if self.are_columns else self.terms, self.numbers)

    def used_by(self, term: Term) -> tuple[str, ...]:
        return Terms((term,), (), self.terms.width).inputs

    def commonest_levels(self) -> dict[str, Any]:
        """Return the commonest value of each categorical column that the rows have."""
        if not self.categorical:
            return {}
        blocks = self.data.design.in_blocks(partial(_count_levels, self.terms, self.categorical))
        totals = {x: sum((block[x] for block in blocks), Counter[Any]()) for x in blocks[0]}
        return {name: counts.most_common(1)[0][0] for name, counts in totals.items()}

    def strongest(self, names: list[str], point: Array) -> list[str]:
        """Sort inputs by how much the terms that use them move a point's linear predictor."""
        layout, squares = self.data.columns.layout, dict.fromkeys(self.terms.inputs, 0.0)
        slopes = self.data.family.contrasts(layout.outputs) @ layout.slopes(point)
        effects = np.abs(slopes).max(axis=0) * ColumnSummary.of(self.data.design)[0].sd
        for term in self.terms.terms:
            for name in self.used_by(term):
                squares[name] += np.square(effects[np.unique(term.columns)]).sum()
        return sorted(names, key=lambda name: -squares[name])


def _numeric(terms: Terms | None, names: list[str], design: Design) -> Design:
    if terms is None:
        return Design(design.matrix[:, -len(names) :], design.offset, design.index)
    columns = read_columns(terms, design.columns()).columns
    matrix = np.column_stack([np.asarray(columns[name], float) for name in names])
    return Design(matrix, design.offset, design.index)


def _count_levels(terms: Terms, names: list[str], design: Design) -> dict[str, Counter[Any]]:
    columns = read_columns(terms, design.columns()).columns
    return {name: Counter(columns[name]) for name in names if name in columns}
