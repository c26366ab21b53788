"""Predicates: the interface that depth needs of any predictor, and the linear kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks, dense
from pmdepth.core.layout import Layout

#: Predicates that use less than this share of the coefficients are stored as a sparse matrix. A
#: pair of classes uses only those two classes' coefficients.
SPARSE = 0.15

#: With more coefficients than this, sparse predicates stay sparse throughout the search.
MOST_DENSE = 500


class Predicates(ABC):
    """Functions of the parameters, on whose signs or values the draws vote.

    A row of the user's data gives ``per_row`` consecutive predicates: one for a binary or
    continuous response, and otherwise one for each pair of classes or each cutpoint. ``offset`` is
    the part of each that no parameter changes. A decision's cut is in it, so only its sign matters.
    """

    offset: Array
    per_row: int

    @abstractmethod
    def varying_part(self, points: Array) -> Array:
        """Return the (predicates, points) values at vectors of parameters, less the offset."""

    @abstractmethod
    def take(self, which: Array | slice) -> Self:
        """Select individual predicates. Each becomes a row of its own, so ``per_row`` is 1."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[Self], keep_sparse: bool) -> Self:
        """Concatenate predicates of one predictor; see `stack`."""

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def n_rows(self) -> int:
        return len(self) // self.per_row

    def at(self, point: Array) -> Array:
        """Evaluate every predicate at one vector of parameters."""
        return self.at_each(point[None])[:, 0]

    def at_each(self, points: Array) -> Array:
        """Return the (predicates, points) values at several vectors of parameters."""
        return self.varying_part(points) + self.offset[:, None]

    def averaged(self, averages: Averages) -> Array:
        """Return the (predicates, averages) weighted averages of the values over the draws."""
        return self.at_each(averages.draws) @ averages.weights.T

    def shifted(self, by: Array | float) -> Self:
        """Add a constant to each predicate."""
        return self._with(offset=self.offset + by)

    def take_rows(self, which: Array) -> Self:
        """Select data rows by position, each with all its predicates."""
        return self.take(self.of_rows(which)).in_rows_of(self.per_row)

    def take_dense(self, which: Array) -> Self:
        """Select rows as `take_rows` does, and make them dense up to `MOST_DENSE` coefficients."""
        return stack([self.take_rows(which)])

    def of_rows(self, which: Array) -> Array:
        """Return the positions of the predicates of some data rows."""
        return (which[:, None] * self.per_row + np.arange(self.per_row)).ravel()

    def in_rows_of(self, per_row: int) -> Self:
        """Return the same predicates, so many to a row."""
        return self._with(per_row=per_row)

    def by_row(self, values: Array) -> Array:
        """Reshape a last axis of predicates to (data rows, predicates of each)."""
        return values.reshape(*values.shape[:-1], self.n_rows, self.per_row)

    def row_min(self, values: Array) -> Array:
        """Reduce a last axis of predicates to the least value on each data row."""
        return self.by_row(values).min(axis=-1)

    def row_chunks(self, n_draws: int) -> list[Array]:
        """Split the data rows' positions into chunks whose values at all draws fit the cache."""
        positions = np.arange(self.n_rows)
        return [positions[part] for part in chunks(self.n_rows, self.per_row * n_draws)]

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed


class Averages(NamedTuple):
    """Some weighted averages over the draws. Each row of ``weights`` sums to 1."""

    draws: Array  # (draws, parameters)
    weights: Matrix  # (averages, draws)
    points: Array  # (averages, parameters): those averages of the parameters themselves.


@dataclass(frozen=True, eq=False)
class LinearPredicates(Predicates):
    """The affine functions ``matrix @ coefficients + offset``, one for each row of the matrix."""

    matrix: Matrix
    offset: Array
    per_row: int = 1

    def varying_part(self, points: Array) -> Array:
        return self.matrix @ points.T

    def at(self, point: Array) -> Array:
        return self.matrix @ point + self.offset

    def at_each(self, points: Array) -> Array:
        values = self.varying_part(points)
        values += self.offset[:, None]
        return values

    def averaged(self, averages: Averages) -> Array:
        return self.at_each(averages.points)

    def take(self, which: Array | slice) -> Self:
        return type(self)(self.matrix[which], self.offset[which])

    @classmethod
    def joined(cls, parts: Sequence[Self], keep_sparse: bool) -> Self:
        matrices = [part.matrix for part in parts]
        stays_sparse = keep_sparse or matrices[0].shape[1] > MOST_DENSE
        if stays_sparse and any(map(sparse.issparse, matrices)):
            matrix = sparse.vstack([sparse.csr_array(each) for each in matrices], format="csr")
        else:
            matrix = np.concatenate([dense(each) for each in matrices])
        return cls(matrix, np.concatenate([part.offset for part in parts]), parts[0].per_row)


P = TypeVar("P", bound=Predicates)


def stack(parts: Sequence[P], keep_sparse: bool = False) -> P:
    """Concatenate predicates. Linear ones become dense up to `MOST_DENSE` coefficients."""
    return parts[0].joined(parts, keep_sparse)


def linear(predicates: Predicates) -> LinearPredicates:
    """Return predicates as linear ones, in code that only a linear predictor reaches."""
    assert isinstance(predicates, LinearPredicates)
    return predicates


class Predictions(NamedTuple):
    """Predicates, and the values that some hypotheses give them.

    Depth needs no more of a hypothesis than this, so it may be any model of the same response.
    """

    predicates: Predicates
    values: Array  # (hypotheses, predicates)

    @classmethod
    def at(cls, points: Array, predicates: Predicates) -> Predictions:
        """Take vectors of the predicates' own parameters for the hypotheses."""
        values = [predicates.at(point) for point in points]
        return cls(predicates, np.reshape(values, (len(points), len(predicates))))

    def take_rows(self, which: Array) -> Predictions:
        values = self.values[:, self.predicates.of_rows(which)]
        return Predictions(self.predicates.take_rows(which), values)


class ScoredPredicates(NamedTuple):
    """Some predicates, each with a score by which a pass over the rows chooses among them."""

    predicates: Predicates
    scores: Array

    @classmethod
    def joined(cls, parts: Sequence[ScoredPredicates]) -> ScoredPredicates:
        return cls(stack([x.predicates for x in parts]), np.concatenate([x.scores for x in parts]))

    def take(self, which: Array) -> ScoredPredicates:
        return ScoredPredicates(self.predicates.take(which), self.scores[which])


def cells_a_row(layout: Layout, contrasts: Array) -> int:
    """Return how many numbers `predicates_of` stores for each row of a dense design."""
    loadings = contrasts @ layout.loadings.T
    stored_sparse = _mostly_zero(loadings) and not layout.further
    return int(np.count_nonzero(loadings)) if stored_sparse else loadings.size


def _mostly_zero(loadings: Array) -> bool:
    return len(loadings) > 1 and 0 < int(np.count_nonzero(loadings)) < SPARSE * loadings.size


def predicates_of(
    layout: Layout, matrix: Matrix, offset: Array, contrasts: Array, cut: float = 0.0
) -> LinearPredicates:
    """Return the predicates ``contrasts @ outputs - cut`` of each row of a design."""
    if layout.further:
        layouts = (Layout(layout.columns, layout.loadings), *layout.further)
        each = [predicates_of(part, matrix, offset, contrasts, cut) for part in layouts]
        whole = reduce(add, [part.matrix for part in each])
        return LinearPredicates(whole, each[0].offset, each[0].per_row)
    loadings = contrasts @ layout.loadings.T
    offset = (offset @ contrasts.T - cut).ravel()
    if isinstance(matrix, np.ndarray) and _mostly_zero(loadings):
        predicate, coefficient = np.nonzero(loadings)
        cells = matrix.take(layout.columns[coefficient], axis=1) * loadings[predicate, coefficient]
        index = sparse.get_index_dtype(maxval=cells.size)
        ends = np.tile(np.count_nonzero(loadings, axis=1), len(matrix)).cumsum()
        columns = np.tile(coefficient.astype(index), len(matrix))
        parts = cells.ravel(), columns, np.append(0, ends).astype(index)
        shape = len(offset), loadings.shape[1]
        return LinearPredicates(sparse.csr_array(parts, shape=shape), offset, len(loadings))
    if not np.array_equal(layout.columns, np.arange(matrix.shape[1])):
        matrix = matrix[:, layout.columns]
    if len(loadings) == 1 and (loadings == 1).all():
        return LinearPredicates(matrix, offset)
    if isinstance(matrix, np.ndarray):
        cells = matrix[:, None] * loadings
        return LinearPredicates(cells.reshape(len(offset), -1), offset, len(loadings))
    by_predicate = sparse.vstack([matrix * loading for loading in loadings], format="csr")
    by_predicate.eliminate_zeros()
    order = np.arange(len(offset)).reshape(len(loadings), -1).T.ravel()
    return LinearPredicates(by_predicate[order], offset, len(loadings))
