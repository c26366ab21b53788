"""The product of many rows with a wide array, such as the draws, a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pmdepth.core.arrays import CHUNK_CELLS, Array, Matrix, chunks

#: Each chunk of rows reads all the draws, so with many draws it should not be smaller than this.
CHUNK_ROWS = 64

#: The most cells that a chunk may take for that reason: 32 MiB.
MOST_CELLS = 2**22

#: Sparse rows are multiplied in groups if so many of them, on average, use the same columns.
GROUP = 4

#: Otherwise the columns that one row in so many uses are multiplied as a dense matrix.
COMMON = 8

#: Neither pays for an array of fewer columns than this.
NARROW = 32


def row_chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows into the slices that multiply an array of this width fastest."""
    return chunks(n_rows, width, min(max(CHUNK_CELLS, CHUNK_ROWS * width), MOST_CELLS))


def products(matrix: Matrix, right: Array) -> Iterator[tuple[slice | Array, Array]]:
    """Yield some rows' positions and ``matrix[positions] @ right``, until each row has come.

    Sparse rows that use the same columns, as those of one pair of classes do, are multiplied
    together as a small dense matrix. That is several times faster than a sparse product.
    """
    parts = row_chunks(matrix.shape[0], right.shape[1])
    if isinstance(matrix, np.ndarray) or right.shape[1] < NARROW:
        yield from ((part, matrix[part] @ right) for part in parts)
        return
    if (groups := _grouped(matrix)) is None:
        usage = np.bincount(matrix.indices, minlength=matrix.shape[1])
        common = np.flatnonzero(COMMON * usage > matrix.shape[0])
        cells, theirs, rest = matrix[:, common].toarray(), right[common], matrix.copy()
        rest.data[COMMON * usage[rest.indices] > matrix.shape[0]] = 0
        rest.eliminate_zeros()
        for part in parts:
            product = rest[part] @ right
            product += cells[part] @ theirs if len(common) else 0
            yield part, product
        return
    order, columns, cells, first = groups
    for part in parts:
        some, their_columns = cells[part], columns[part]
        product = np.empty((len(some), right.shape[1]), right.dtype)
        for start, stop in pairwise([0, *(np.flatnonzero(first[part][1:]) + 1), len(some)]):
            np.matmul(some[start:stop], right[their_columns[start]], out=product[start:stop])
        yield order[part], product


def _grouped(matrix: Matrix) -> tuple[Array, Array, Array, Array] | None:
    """Sort rows by the columns that they use. None if few of them use the same.

    The results are the order, and in it each row's columns, its cells, and if it starts a group.
    """
    assert not isinstance(matrix, np.ndarray)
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
