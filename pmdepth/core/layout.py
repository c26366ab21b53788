"""Which column of a design each coefficient multiplies, and which linear predictors it enters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks


@dataclass(frozen=True, eq=False)
class Layout:
    """Each coefficient multiplies one column, and enters each *output* (linear predictor).

    ``loadings`` holds its multiplier in each output. A plain regression has one output and one
    coefficient a column. In a softmax a column has a coefficient for each class. An ordinal model's
    slopes enter every output, and each cutpoint enters one, as -1 times the constant column.
    """

    columns: Array  # (coefficients,)
    loadings: Array  # (coefficients, outputs)
    #: More layouts, whose linear predictors are added to this one's. In a discrete-choice model one
    #: coefficient multiplies a different column for each class, such as that option's price.
    further: tuple[Layout, ...] = ()

    @classmethod
    def plain(cls, size: int) -> Layout:
        """Return the layout of a plain regression on ``size`` columns."""
        return cls(np.arange(size), np.ones((size, 1)))

    @property
    def outputs(self) -> int:
        """The number of linear predictors that a row has."""
        return self.loadings.shape[1]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The (outputs x columns, coefficients) matrix that turns a point into its `slopes`."""
        parts = (self, *self.further)
        width = max(part.columns.max() for part in parts) + 1
        shape, matrices = (self.outputs * width, len(self.columns)), []
        for part in parts:
            own, outputs = part.loadings.nonzero()
            places = outputs * width + part.columns[own], own
            matrices.append(sparse.csr_array((part.loadings[own, outputs], places), shape))
        return sum(matrices[1:], matrices[0])

    def slopes(self, points: Array) -> Array:
        """Return the slope of each output on each column, as (..., outputs, columns)."""
        slopes = np.ascontiguousarray((self.matrix @ points.T).T)
        return slopes.reshape(*points.shape[:-1], self.outputs, -1)


def linear_predictor(matrix: Matrix, offset: Array, slopes: Array) -> Array:
    """Return the (rows, outputs) linear predictor.

    BLAS is avoided because its rounding depends on storage and on a row's neighbours. A sparse
    product adds each row's cells from left to right, so a row gives the same bits whether it comes
    alone or in a batch, dense or sparse.
    """
    if not isinstance(matrix, np.ndarray):
        return matrix @ slopes.T + offset
    eta, width = np.empty((len(matrix), len(slopes))), matrix.shape[1]
    parts = list(chunks(*matrix.shape))
    places = np.tile(np.arange(width, dtype=np.int32), len(matrix[parts[0]]) if parts else 0)
    for part in parts:
        block = matrix[part]
        starts = np.arange(len(block) + 1, dtype=np.int32) * width
        stored = sparse.csr_array((block.ravel(), places[: block.size], starts), block.shape)
        eta[part] = stored @ slopes.T
    return eta + offset
