"""Arrays of cells, in which one row stands for all rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.translation.cells import Cell, UnsupportedError, times, total

#: The number of rows wherever the graph asks for a shape. It is a prime larger than any real
#: length, so an axis of this length can only be that of the rows.
ROWS = 2**31 - 1

#: How many multiples of coefficients one array may hold.
MAX_SIZE = 1_000_000

MIXES_ROWS = "combines, picks or reorders rows, so that a row's value depends on other rows"
CONSTANT_ROWS = "holds its training rows as constants and not in pm.Data"
TOO_LARGE = f"has more than {MAX_SIZE:,} parts when it is written out"


@dataclass(frozen=True, eq=False)
class Symbolic:
    """An object array of cells. Its axis ``row``, if it has one, has length 1 for all the rows."""

    cells: Array
    row: int | None = None

    @classmethod
    def of(cls, value: Any) -> Symbolic:
        """Return an array of numbers as cells."""
        if isinstance(value, Symbolic):
            return value
        require_small(np.size(value))
        return cls(np.asarray(value, float).astype(object))

    def shape(self, n_rows: int = ROWS) -> tuple[int, ...]:
        """Return the shape that the array has with some number of rows."""
        return tuple(n_rows if at == self.row else n for at, n in enumerate(self.cells.shape))

    def size(self) -> int:
        """Count the multiples of coefficients, and the other cells."""
        return sum(len(cell) if isinstance(cell, dict) else 1 for cell in self.cells.flat)

    def transposed(self, order: Sequence[Any]) -> Symbolic:
        """Reorder the axes. An "x" adds one, and one that is left out must have length 1."""
        if self.row is not None and self.row not in order:
            raise UnsupportedError(MIXES_ROWS)
        kept = [axis for axis in order if axis != "x"]
        dropped = [axis for axis in range(self.cells.ndim) if axis not in kept]
        shape = [1 if axis == "x" else self.cells.shape[axis] for axis in order]
        row = None if self.row is None else list(order).index(self.row)
        return Symbolic(self.cells.transpose(kept + dropped).reshape(shape), row)

    def padded(self, ndim: int) -> Symbolic:
        """Add leading axes of length 1."""
        return self.transposed(["x"] * (ndim - self.cells.ndim) + list(range(self.cells.ndim)))

    def reshaped(self, shape: Sequence[int]) -> Symbolic:
        """Reshape the array. Its rows must keep an axis to themselves."""
        size = math.prod(self.shape())
        shape = [size // -math.prod(shape) if n == -1 else n for n in shape]
        if self.row is None:
            return Symbolic(self.cells.reshape(shape))
        row = shape.index(ROWS) if ROWS in shape else None
        if row is None or math.prod(shape[:row]) != math.prod(self.cells.shape[: self.row]):
            raise UnsupportedError("makes several rows of each row of its data")
        return Symbolic(self.cells.reshape([1 if n == ROWS else n for n in shape]), row)


def require_small(size: int) -> None:
    """Refuse an array that would take long to write out."""
    if size > MAX_SIZE:
        raise UnsupportedError(TOO_LARGE)


def filled(shape: Sequence[int], cells: Sequence[Any]) -> Array:
    """Return an object array of the given cells."""
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def zeros(shape: Sequence[int]) -> Symbolic:
    """Return zeros of a shape in which `ROWS` is the number of rows."""
    rows = [at for at, n in enumerate(shape) if n == ROWS]
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    own = [1 if n == ROWS else n for n in shape]
    return Symbolic(Symbolic.of(np.broadcast_to(0.0, own)).cells, rows[0] if rows else None)


def mapped(function: Callable[..., Cell], *arrays: Symbolic) -> Symbolic:
    """Apply a function of cells to arrays that broadcast together."""
    ndim = max(x.cells.ndim for x in arrays)
    arrays = tuple(x.padded(ndim) for x in arrays)
    row = _shared_row(arrays)
    together = np.broadcast_shapes(*(x.cells.shape for x in arrays))
    require_small(max(x.size() * math.prod(together) // max(x.cells.size, 1) for x in arrays))
    spread = (np.broadcast_to(x.cells, together).flat for x in arrays)
    return Symbolic(filled(together, list(map(function, *spread))), row)


def broadcast(array: Symbolic, shape: Sequence[int]) -> Symbolic:
    """Repeat an array to fill a shape in which `ROWS` is the number of rows."""
    return mapped(lambda cell, _: cell, array, zeros(shape))


def reduced(function: Callable[[Any], Cell], array: Symbolic, axes: Sequence[int]) -> Symbolic:
    """Replace the cells along some axes by a function of them all."""
    if array.row in axes:
        raise UnsupportedError(MIXES_ROWS)
    kept = [axis for axis in range(array.cells.ndim) if axis not in axes]
    moved = array.transposed([*kept, *axes])
    shape = moved.cells.shape[: len(kept)]
    lines = moved.cells.reshape(math.prod(shape), -1)
    return Symbolic(filled(shape, [function(line) for line in lines]), moved.row)


def accumulated(function: Callable[..., Cell], array: Symbolic, axis: int) -> Symbolic:
    """Return running sums or products along an axis."""
    if axis == array.row:
        raise UnsupportedError(MIXES_ROWS)
    require_small(array.size() * array.cells.shape[axis] // 2)
    return Symbolic(np.frompyfunc(function, 2, 1).accumulate(array.cells, axis), array.row)


def matrix_product(left: Symbolic, right: Symbolic) -> Symbolic:
    """Return ``left @ right``."""
    n_left, n_right = left.cells.ndim, right.cells.ndim
    if n_right > 1:
        left = left.transposed([*range(n_left), "x"])
        if n_left > 1:
            right = right.transposed([*range(n_right - 2), "x", n_right - 2, n_right - 1])
    products = mapped(times, left, right)
    return reduced(total, products, [products.cells.ndim - 1 - (n_right > 1)])


def joined(arrays: Sequence[Symbolic], axis: int) -> Symbolic:
    """Concatenate arrays."""
    row = _shared_row(arrays)
    if row == axis % arrays[0].cells.ndim:
        raise UnsupportedError(MIXES_ROWS)
    return Symbolic(np.concatenate([x.cells for x in arrays], axis), row)


def _shared_row(arrays: Sequence[Symbolic]) -> int | None:
    rows = {x.row for x in arrays if x.row is not None}
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    row = next(iter(rows), None)
    if row is not None and any(x.cells.shape[row] != 1 for x in arrays):
        raise UnsupportedError(CONSTANT_ROWS)
    return row
