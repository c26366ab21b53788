"""Predicates as affine functions of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, dense
from pmdepth.core.layout import Layout

#: Predicates that use less than this share of the coefficients are stored as a sparse matrix. A
#: pair of classes uses only those two classes' coefficients.
SPARSE = 0.15

#: Past so many coefficients, sparse rows stay sparse throughout the search.
MANY = 500


@dataclass(frozen=True, eq=False)
class Predicates:
    """The functions ``matrix @ coefficients + offset``, one a predicate.

    A user's row gives ``per_row`` consecutive predicates: one for a binary or continuous
    response, one a pair of classes or a cutpoint otherwise. A decision's cut is part of the
    offset, so its sign is all that counts.
    """

    matrix: Matrix
    offset: Array
    per_row: int = 1

    def __len__(self) -> int:
        return len(self.offset)

    def at(self, point: Array) -> Array:
        """Evaluate every predicate at one vector of coefficients."""
        return self.matrix @ point + self.offset

    def take(self, which: Array | slice) -> Predicates:
        """Select single predicates."""
        return Predicates(self.matrix[which], self.offset[which])

    def take_rows(self, which: Array) -> Predicates:
        """Select users' rows by position, each with all its predicates."""
        taken = self.take((which[:, None] * self.per_row + np.arange(self.per_row)).ravel())
        return Predicates(taken.matrix, taken.offset, self.per_row)

    def take_whole(self, which: Array) -> Predicates:
        """Select users' rows as `take_rows` does, and store them as `stack` does."""
        return stack([self.take_rows(which)])

    def by_row(self, values: Array) -> Array:
        """Fold a last axis of predicates into (users' rows, predicates of each)."""
        return values.reshape(*values.shape[:-1], len(self) // self.per_row, self.per_row)


def stack(parts: Sequence[Predicates]) -> Predicates:
    """Join sets of predicates into a dense one, unless they are sparse and of many coefficients."""
    matrices = [part.matrix for part in parts]
    if matrices[0].shape[1] > MANY and any(map(sparse.issparse, matrices)):
        matrix = sparse.vstack([sparse.csr_array(each) for each in matrices], format="csr")
    else:
        matrix = np.concatenate([dense(each) for each in matrices])
    return Predicates(matrix, np.concatenate([part.offset for part in parts]), parts[0].per_row)


def cells_a_row(layout: Layout, contrasts: Array) -> int:
    """Return the numbers that `predicates_of` stores for each row of a dense design."""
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
        return Predicates(
            (matrix[:, None] * loadings).reshape(len(offset), -1), offset, len(loadings)
        )
    by_predicate = sparse.vstack([matrix * loading for loading in loadings], format="csr")
    by_predicate.eliminate_zeros()
    order = np.arange(len(offset)).reshape(len(loadings), -1).T.ravel()
    return Predicates(by_predicate[order], offset, len(loadings))
