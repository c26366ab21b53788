"""Predicates as affine functions of the coefficients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
    return matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix


def chunks(n_rows: int, width: int, cells: int = CHUNK_CELLS) -> Iterator[slice]:
    """Cut ``n_rows`` rows of ``width`` columns into slices of about ``cells`` cells."""
    step = max(1, cells // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


@dataclass(frozen=True, eq=False)
class Rows:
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

    def take(self, which: Array | slice) -> Rows:
        """Select single predicates."""
        return Rows(self.matrix[which], self.offset[which])

    def take_whole(self, which: Array) -> Rows:
        """Select users' rows by position, each with all its predicates, as a dense matrix."""
        taken = self.take((which[:, None] * self.per_row + np.arange(self.per_row)).ravel())
        return Rows(dense(taken.matrix), taken.offset, self.per_row)

    def by_row(self, values: Array) -> Array:
        """Fold a last axis of predicates into (users' rows, predicates of each)."""
        return values.reshape(*values.shape[:-1], len(self) // self.per_row, self.per_row)


def stack(parts: Sequence[Rows]) -> Rows:
    """Join sets of predicates into a dense one."""
    matrix = np.concatenate([dense(part.matrix) for part in parts])
    return Rows(matrix, np.concatenate([part.offset for part in parts]), parts[0].per_row)
