"""Array types, and small functions on arrays that the whole package uses."""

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


def weighted_median(values: Array, weights: Array | None) -> Array:
    """Return the median along the first axis.

    With weights it is the least value at which their cumulative sum reaches one half. With None it
    is the usual median, which averages the two middle values.
    """
    if weights is not None and np.ptp(weights):
        return np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
    ordered = np.sort(np.moveaxis(values, 0, -1))  # This is quicker than a partition.
    lower, upper = ordered[..., (len(values) - 1) // 2], ordered[..., len(values) // 2]
    return (lower + upper) / 2 if weights is None else lower.copy()


def resampled(weights: Array, count: int) -> Array:
    """Return the positions of ``count`` draws, by systematic resampling with a fixed start."""
    ends = np.cumsum(weights)
    return ends.searchsorted((np.arange(count) + 0.5) * ends[-1] / count)


def count_true(chosen: Array) -> Array:
    """Count the true cells of each row. Counting bits is quicker than `numpy.count_nonzero`."""
    packed = np.zeros((len(chosen), -(-chosen.shape[1] // 64)), np.uint64)
    bits = np.packbits(chosen, axis=1, bitorder="little")
    packed.view(np.uint8)[:, : bits.shape[1]] = bits
    return np.bitwise_count(packed).sum(axis=1)
