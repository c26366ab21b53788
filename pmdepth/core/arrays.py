"""Array types, and the cutting of large arrays into pieces of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]

Matrix: TypeAlias = Array | sparse.csr_array

#: Cells of a rows-by-draws product that exist at once: few enough to stay in the cache.
CHUNK_CELLS = 2**19


def dense(matrix: Matrix) -> Array:
    """Return the matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def stored_width(matrix: Matrix) -> int:
    """Return the number of cells that a row stores, on average."""
    return matrix.size // max(matrix.shape[0], 1) + sparse.issparse(matrix)


def by_column(*matrices: Array) -> Array:
    """Copy matrices side by side into one that is stored by column, in tiles that fit the cache."""
    stored = np.empty((len(matrices[0]), sum(x.shape[1] for x in matrices)), order="F")
    targets = np.split(stored, np.cumsum([x.shape[1] for x in matrices]), axis=1)
    for target, matrix in zip(targets, matrices, strict=False):
        for tile in product(*(chunks(length, 1, 256) for length in matrix.shape)):
            target[tile] = matrix[tile]
    return stored


def chunks(n_rows: int, width: int, cells: int = CHUNK_CELLS) -> Iterator[slice]:
    """Cut ``n_rows`` rows of ``width`` columns into slices of about ``cells`` cells."""
    step = max(1, cells // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))
