"""How coefficients meet the columns of a design."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pmdepth.core.rows import Array, Matrix, Rows, chunks, dense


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

    def rows(self, matrix: Matrix, offset: Array, contrasts: Array, cut: float = 0.0) -> Rows:
        """Return the predicates ``contrasts @ outputs - cut`` of each row of a design."""
        loadings = contrasts @ self.loadings.T
        offset = (offset @ contrasts.T - cut).ravel()
        if not np.array_equal(self.columns, np.arange(matrix.shape[1])):
            matrix = matrix[:, self.columns]
        if len(loadings) == 1 and (loadings == 1).all():
            return Rows(matrix, offset)
        if isinstance(matrix, np.ndarray):
            return Rows(
                (matrix[:, None] * loadings).reshape(len(offset), -1), offset, len(loadings)
            )
        by_predicate = sparse.vstack([matrix * loading for loading in loadings], format="csr")
        by_predicate.eliminate_zeros()
        order = np.arange(len(offset)).reshape(len(loadings), -1).T.ravel()
        return Rows(by_predicate[order], offset, len(loadings))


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
