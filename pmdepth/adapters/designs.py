"""Designs, and the description of their columns by which new rows are read."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pmdepth.adapters.checks import as_numbers, listed, require_finite
from pmdepth.adapters.frames import MISSING_CURE, Frame, per_row
from pmdepth.core.blocks import BLOCK_CELLS, Blocks, LocalBlocks, Report, in_threads
from pmdepth.core.layout import Layout
from pmdepth.core.rows import Array, Matrix, Rows, chunks

T = TypeVar("T")


#: The key in ``DataFrame.attrs`` by which `PredicateMedian.design` marks its tables.
DESIGN_MARK = "pmdepth.design"


@dataclass(frozen=True, eq=False)
class Design:
    """Rows that belong to pmdepth: nothing that the user does later can change them.

    Attributes
    ----------
    matrix : (rows, columns)
        The constant column, if there is one, comes first.
    offset : (rows, outputs)
    index
        The user's labels of the rows.
    """

    matrix: Matrix
    offset: Array
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Array | slice) -> Design:
        """Select rows by position."""
        return Design(self.matrix[which], self.offset[which], self.index[which])

    def blocks(self, to_rows: Callable[[Design], Rows], size: int, report: Report) -> Blocks:
        """Return the rows' predicates, in blocks of ``size`` rows."""
        parts = chunks(len(self), 1, size)
        return LocalBlocks([lambda part=part: to_rows(self.take(part)) for part in parts], report)

    def rowwise(self, function: Callable[[Design], Array]) -> Array:
        """Return an array that has an entry for each row."""
        return function(self)

    def beside(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Array:
        """Read what the user gave for each of these rows."""
        return read(values, self.index)

    def map(self, kernel: Callable[[Design, Array], T], outcomes: Array) -> list[T]:
        """Return the kernel's result for each block of the rows, with the block's outcomes."""
        parts = list(chunks(len(self), self.matrix.shape[1], BLOCK_CELLS))
        return in_threads(lambda at: kernel(self.take(parts[at]), outcomes[parts[at]]), len(parts))


@dataclass(frozen=True, eq=False)
class Columns:
    """The columns that users pass.

    Attributes
    ----------
    names
        The label of each, without the constant column.
    by_name
        Whether a table with named columns must have these names. Otherwise its columns are
        taken in order, unless they happen to have these names.
    constant
        Whether a column of ones goes in front, for a named intercept or cutpoints.
    layout
    offset
        The offset of every row, an output each; None if each row must bring its own.
    offset_names
        The columns of a table that hold the offset, if it has them.
    dims
        The dimension that ran over the columns, if the rows came as a DataArray.
    """

    names: tuple[str, ...]
    by_name: bool
    constant: bool
    layout: Layout
    offset: tuple[float, ...] | None
    offset_names: tuple[str, ...] = ()
    dims: tuple[str, ...] = ()

    def read(self, X: Any, offset: Any = None) -> Design:
        """Check the user's rows and copy them into a design."""
        frame = Frame.of(X, len(self.names), self.names)
        matrix = frame.numbers(self._positions(frame), self.constant)
        return Design(matrix, self._offset(frame, offset), frame.index)

    def _positions(self, frame: Frame) -> list[int]:
        if frame.names is not None and (self.by_name or set(self.names) & set(frame.names)):
            return frame.positions(self.names)
        labels = frame.names or [""] * frame.width
        positions = [at for at, name in enumerate(labels) if name not in self.offset_names]
        if len(positions) != len(self.names):
            hint = " The intercept has no column." if self.constant else ""
            raise ValueError(
                f"X has {len(positions)} columns, but the coefficients need {len(self.names)}: "
                f"{listed(self.names)}.{hint}"
            )
        return positions

    def _offset(self, frame: Frame, given: Any) -> Array:
        shape = (len(frame.index), self.layout.outputs)
        if isinstance(given, str):
            given = frame.numbers(frame.positions([given]))
        elif (
            given is None and self.offset_names and set(self.offset_names) <= set(frame.names or ())
        ):
            given = frame.numbers(frame.positions(self.offset_names))
        elif given is None and self.offset is not None:
            return np.broadcast_to(self.offset, shape)
        elif given is None:
            column = f", or a column {listed(self.offset_names)}" if self.offset_names else ""
            raise ValueError(f"This model has an offset for each row. Pass offset={column}.")
        if np.ndim(given):
            given = per_row(frame.beside(given), frame.index, "offset")
        offset = as_numbers(given, "offset").reshape(-1, *np.shape(given)[1:] or [1]).copy()
        if offset.ndim != 2 or offset.shape[1] not in (1, shape[1]):
            raise ValueError(f"offset has shape {offset.shape}; expected one number a row.")
        require_finite(offset, "offset", [("row", frame.index)], MISSING_CURE)
        return np.broadcast_to(offset, shape)


def offset_labels(names: Collection[str], outputs: int) -> tuple[str, ...]:
    """Name the columns of an offset unlike any of the design's, one of which may be "offset"."""
    labels = ["offset"] if outputs == 1 else [f"offset[{at}]" for at in range(outputs)]
    while set(labels) & set(names):
        labels = [f"_{label}" for label in labels]
    return tuple(labels)
