"""Which column of a design each coefficient multiplies, and which linear predictors it enters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pmdepth.scoring.arrays import Array, Matrix, chunks, dense


@dataclass(frozen=True, eq=False)
class Layout:
    """Each coefficient multiplies one column, and adds to each output with some loading.

    A plain regression has one output and one coefficient a column. In a softmax a column has a
    coefficient for each class. An ordinal model's slopes load on every output, and each cutpoint
    is a coefficient of the constant column with a loading of -1 on its own.

    Attributes
    ----------
    columns : (coefficients,)
    loadings : (coefficients, outputs)
    """

    columns: Array
    loadings: Array

    @classmethod
    def plain(cls, size: int) -> Layout:
        """Return the layout of one output and one coefficient a column."""
        return cls(np.arange(size), np.ones((size, 1)))

    @property
    def outputs(self) -> int:
        """The number of linear predictors that a row has."""
        return self.loadings.shape[1]

    def slopes(self, point: Array) -> Array:
        """Return the (outputs, columns) matrix that ``point`` amounts to."""
        slopes = np.zeros((self.columns.max() + 1, self.outputs))
        np.add.at(slopes, self.columns, point[:, None] * self.loadings)
        return np.ascontiguousarray(slopes.T)


def linear_predictor(matrix: Matrix, offset: Array, slopes: Array) -> Array:
    """Return the (rows, outputs) linear predictor.

    BLAS is avoided because its rounding depends on storage and on a row's neighbours. Here a
    row gives the same bits whether it comes alone or in a batch, dense or sparse.
    """
    eta = np.empty((matrix.shape[0], len(slopes)))
    for part in chunks(*matrix.shape):
        block = np.ascontiguousarray(dense(matrix[part]))
        for output, slope in enumerate(slopes):
            eta[part, output] = np.einsum("ij,j->i", block, slope)
    return eta + offset
