"""Array types, and operations on large arrays in pieces of bounded size."""

import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]

Matrix: TypeAlias = Array | sparse.csr_array

#: Cells of a rows-by-draws product that exist at once: few enough to stay in the cache.
CHUNK_CELLS = 2**19

#: Each product reads all the draws, so it takes at least `CHUNK_ROWS` rows, unless its result would
#: have more than `MOST_CELLS` cells (32 MiB).
CHUNK_ROWS, MOST_CELLS = 64, 2**22

#: Sparse rows that use the same columns are multiplied together if such groups have `GROUP` rows or
#: more on average, and the right-hand factor has at least `GROUP_COLUMNS` columns.
GROUP, GROUP_COLUMNS = 4, 32


def dense(matrix: Matrix) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def stored_width(matrix: Matrix) -> int:
    """Return the number of cells that a row stores, on average."""
    return matrix.size // max(matrix.shape[0], 1) + sparse.issparse(matrix)


def by_column(*matrices: Array) -> Array:
    """Stack matrices side by side in Fortran order, copying in tiles that fit the cache."""
    stored = np.empty((len(matrices[0]), sum(x.shape[1] for x in matrices)), order="F")
    targets = np.split(stored, np.cumsum([x.shape[1] for x in matrices]), axis=1)
    for target, matrix in zip(targets, matrices, strict=False):
        for tile in itertools.product(*(chunks(length, 1, 256) for length in matrix.shape)):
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
    # Packing all rows as one lets other threads run, which NumPy does not allow for short rows.
    width, axis = -(-chosen.shape[1] // 8), 1 if chosen.shape[1] % 8 else None
    bits = np.packbits(chosen, axis=axis, bitorder="little")
    packed.view(np.uint8)[:, :width] = bits.reshape(len(chosen), width)
    return np.einsum("ij->i", np.bitwise_count(packed), dtype=np.int64)


def row_chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows into the slices that multiply an array of this width fastest."""
    return chunks(n_rows, width, min(max(CHUNK_CELLS, CHUNK_ROWS * width), MOST_CELLS))


def products(matrix: Matrix, right: Array) -> Iterator[tuple[slice | Array, Array]]:
    """Yield ``matrix @ right`` a few rows at a time, each piece with the positions of its rows.

    Sparse rows that use the same columns, as those of one pair of classes do, are multiplied
    together as a small dense matrix. That is several times faster than a sparse product.
    """
    parts = row_chunks(matrix.shape[0], right.shape[1])
    plain = isinstance(matrix, np.ndarray) or right.shape[1] < GROUP_COLUMNS
    if plain or (groups := _grouped_by_columns(matrix)) is None:
        yield from ((part, matrix[part] @ right) for part in parts)
        return
    order, columns, cells, starts_group = groups
    for part in parts:
        some, their_columns = cells[part], columns[part]
        product = np.empty((len(some), right.shape[1]), right.dtype)
        starts = np.flatnonzero(starts_group[part][1:]) + 1
        for start, stop in itertools.pairwise([0, *starts, len(some)]):
            np.matmul(some[start:stop], right[their_columns[start]], out=product[start:stop])
        yield order[part], product


def _grouped_by_columns(matrix: sparse.csr_array) -> tuple[Array, Array, Array, Array] | None:
    """Sort the rows by the columns that they use, or return None if few rows use the same ones.

    The results are the order, each sorted row's columns and cells, and which rows start a group.
    """
    sizes = np.diff(matrix.indptr)
    if not matrix.nnz or sizes.min() < sizes.max():
        return None
    columns = matrix.indices.reshape(len(sizes), -1)
    # Equal rows get equal keys. If others do too, a group is split, which costs only time.
    keys = np.einsum("ij,j->i", columns, np.sqrt(np.arange(sizes[0]) + 2))
    order = np.argsort(keys, kind="stable")
    columns = columns[order]
    first = np.append(True, (columns[1:] != columns[:-1]).any(axis=1))
    if GROUP * first.sum() > len(first):
        return None
    return order, columns, matrix.data.reshape(len(sizes), -1)[order], first
