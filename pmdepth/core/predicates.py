"""Predicates as affine functions of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks, dense
from pmdepth.core.layout import Layout

#: Predicates that use less than this share of the coefficients are stored as a sparse matrix. A
#: pair of classes uses only those two classes' coefficients.
SPARSE = 0.15

#: With more coefficients than this, sparse predicates stay sparse throughout the search.
MOST_DENSE = 500


@dataclass(frozen=True, eq=False)
class Predicates:
    """The affine functions ``matrix @ coefficients + offset``, one for each row of the matrix.

    A row of the user's data gives ``per_row`` consecutive predicates: one for a binary or
    continuous response, and otherwise one for each pair of classes or each cutpoint. A decision's
    cut is part of the offset, so only its sign matters.
    """

    matrix: Matrix
    offset: Array
    per_row: int = 1

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def n_rows(self) -> int:
        return len(self) // self.per_row

    def at(self, point: Array) -> Array:
        """Evaluate every predicate at one vector of coefficients."""
        return self.matrix @ point + self.offset

    def at_each(self, points: Array) -> Array:
        """Return the (predicates, points) values at several vectors of coefficients."""
        values = self.matrix @ points.T
        values += self.offset[:, None]
        return values

    def take(self, which: Array | slice) -> Predicates:
        """Select individual predicates. Each becomes a row of its own, so ``per_row`` is 1."""
        return Predicates(self.matrix[which], self.offset[which])

    def take_rows(self, which: Array) -> Predicates:
        """Select data rows by position, each with all its predicates."""
        taken = self.take((which[:, None] * self.per_row + np.arange(self.per_row)).ravel())
        return Predicates(taken.matrix, taken.offset, self.per_row)

    def take_dense(self, which: Array) -> Predicates:
        """Select rows as `take_rows` does, and make them dense up to `MOST_DENSE` coefficients."""
        return stack([self.take_rows(which)])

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


def stack(parts: Sequence[Predicates], keep_sparse: bool = False) -> Predicates:
    """Concatenate predicates. They become dense up to `MOST_DENSE` coefficients, by default."""
    matrices = [part.matrix for part in parts]
    if (keep_sparse or matrices[0].shape[1] > MOST_DENSE) and any(map(sparse.issparse, matrices)):
        matrix = sparse.vstack([sparse.csr_array(each) for each in matrices], format="csr")
    else:
        matrix = np.concatenate([dense(each) for each in matrices])
    return Predicates(matrix, np.concatenate([part.offset for part in parts]), parts[0].per_row)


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
) -> Predicates:
    """Return the predicates ``contrasts @ outputs - cut`` of each row of a design."""
    if layout.further:
        layouts = (Layout(layout.columns, layout.loadings), *layout.further)
        each = [predicates_of(part, matrix, offset, contrasts, cut) for part in layouts]
        whole = reduce(add, [part.matrix for part in each])
        return Predicates(whole, each[0].offset, each[0].per_row)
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
        return Predicates(sparse.csr_array(parts, shape=shape), offset, len(loadings))
    if not np.array_equal(layout.columns, np.arange(matrix.shape[1])):
        matrix = matrix[:, layout.columns]
    if len(loadings) == 1 and (loadings == 1).all():
        return Predicates(matrix, offset)
    if isinstance(matrix, np.ndarray):
        cells = matrix[:, None] * loadings
        return Predicates(cells.reshape(len(offset), -1), offset, len(loadings))
    by_predicate = sparse.vstack([matrix * loading for loading in loadings], format="csr")
    by_predicate.eliminate_zeros()
    order = np.arange(len(offset)).reshape(len(loadings), -1).T.ravel()
    return Predicates(by_predicate[order], offset, len(loadings))
