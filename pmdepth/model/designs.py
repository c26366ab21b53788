"""Design matrices, and reading a table of design columns into one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks, stored_width
from pmdepth.core.blocks import BLOCK_CELLS, Blocks, LocalBlocks, Report, in_threads
from pmdepth.core.predicates import Predicates
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.columns import Columns
from pmdepth.model.frames import Frame, cure_for, per_row

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Design:
    """A copy of the user's rows as a design matrix, which later changes to theirs do not affect.

    Attributes
    ----------
    matrix : (rows, columns)
        The constant column, if there is one, comes first.
    offset : (rows, outputs)
    index
        The user's labels of the rows.
    table
        The columns that the rows were read from, by which another model can score them too.
    positions
        The place of each row in ``table``.
    whole
        If blank rows were left out of this design, the one that has them.
    """

    matrix: Matrix
    offset: Array
    index: pd.Index
    table: Mapping[str, Any] | None = None
    positions: Array | None = None
    whole: Design | None = None

    @classmethod
    def of_zeros(cls, columns: Columns) -> Design:
        """Return one row of zeros, whose result shows the type and the shape of any other's."""
        matrix = np.zeros((1, columns.constant + len(columns.names)))
        return cls(matrix, np.zeros((1, columns.layout.outputs)), pd.RangeIndex(1))

    @property
    def blank(self) -> Array:
        """Which rows cannot be scored. Only ``errors="coerce"`` lets any through."""
        return np.isnan(self.offset[:, 0])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Array | slice) -> Design:
        """Select rows by position."""
        positions = None if self.positions is None else self.positions[which]
        return Design(
            self.matrix[which], self.offset[which], self.index[which], self.table, positions
        )

    def with_table(self, table: Mapping[str, Any]) -> Design:
        """Keep the columns that these rows were read from."""
        return replace(self, table=table, positions=np.arange(len(self)) if table else None)

    def columns(self) -> dict[str, Any]:
        """Return the columns that these rows were read from."""
        return {name: values[self.positions] for name, values in (self.table or {}).items()}

    def without_blanks(self) -> Design:
        """Leave out the rows that cannot be scored."""
        return replace(self.take(~self.blank), whole=self) if self.blank.any() else self

    def changed(self, function: Callable[[Design], Design]) -> Design:
        """Apply a function that keeps the rows. For a `LazyDesign` it runs on each partition."""
        return function(self)

    def select(self, which: Array) -> Design:
        """Do what `take` does. Rows that Dask holds would stay there, where `take` fetches them."""
        return self.take(which)

    def blocks(self, to_rows: Callable[[Design], Predicates], size: int, report: Report) -> Blocks:
        """Return the rows' predicates, in blocks of ``size`` rows."""
        parts = chunks(len(self), 1, size)
        return LocalBlocks([lambda part=part: to_rows(self.take(part)) for part in parts], report)

    def rowwise(self, function: Callable[[Design], Array]) -> Array:
        """Return an array that has an entry for each row."""
        return function(self)

    def in_blocks(self, function: Callable[[Design], T]) -> list[T]:
        """Return the function's result for each block of the rows."""
        parts = list(chunks(len(self), stored_width(self.matrix), BLOCK_CELLS))
        return in_threads(lambda at: function(self.take(parts[at])), len(parts))

    def beside(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Array:
        """Read what the user gave for each of these rows."""
        if self.whole is not None:
            values = per_row(values, self.whole.index, what)[~self.whole.blank]
        return read(values, self.index)

    def map(self, function: Callable[[Design, Array], T], outcomes: Array) -> list[T]:
        """Return the function's result for each block of the rows, with the block's outcomes."""
        parts = list(chunks(len(self), stored_width(self.matrix), BLOCK_CELLS))
        return in_threads(
            lambda at: function(self.take(parts[at]), outcomes[parts[at]]), len(parts)
        )


def with_blank_rows(table: Any, design: Any) -> Any:
    """Give a Series or a DataFrame of a design's rows a blank for each row that was left out."""
    if design.whole is None:
        return table
    blank = np.concatenate(design.whole.in_blocks(attrgetter("blank")))
    numbered = table.set_axis(np.flatnonzero(~blank))
    return numbered.reindex(range(len(blank))).set_axis(design.whole.index)


def is_usable_offset(offset: Array, log_link: bool) -> Array:
    """Mark the finite offsets, and under the log link those of an exposure of 0 as well."""
    return offset < np.inf if log_link else np.isfinite(offset)


def read_design(
    columns: Columns,
    X: Any,
    offset: Any = None,
    coerce: bool | None = None,
    log_link: bool = False,
) -> Design:
    """Check the user's design columns and copy them. ``coerce`` makes bad rows `Design.blank`."""
    frame = Frame.of(X, len(columns.names), columns.names)
    if columns.unused and frame.width < len(columns.names):
        frame = Frame.of(X, len(columns.needed), columns.needed)
    matrix = frame.numbers(_positions(columns, frame), columns.constant, coerce)
    offset = _offset(columns, frame, offset)
    usable = is_usable_offset(offset, log_link)
    if coerce:
        finite = np.isfinite(abs(matrix).sum(axis=1)) & usable.all(axis=1)
        offset = np.where(finite[:, None], offset, np.nan)
        cells = matrix if isinstance(matrix, np.ndarray) else matrix.data
        cells[~np.isfinite(cells)] = 0
    elif not usable.all():
        require_finite(
            np.where(usable, 0, offset), "offset", [("row", frame.index)], cure_for(coerce)
        )
    return Design(_with_unused(columns, matrix) if columns.unused else matrix, offset, frame.index)


def _with_unused(columns: Columns, matrix: Matrix) -> Matrix:
    """Put empty columns between those that a small model needs."""
    used = [True] * columns.constant + [name not in columns.unused for name in columns.names]
    cells = sparse.csr_array(matrix)
    places = np.flatnonzero(used)[cells.indices]
    return sparse.csr_array((cells.data, places, cells.indptr), (cells.shape[0], len(used)))


def _positions(columns: Columns, frame: Frame) -> list[int]:
    if frame.names is not None and (columns.by_name or set(columns.names) & set(frame.names)):
        return frame.positions(columns.needed)
    labels = frame.names or [""] * frame.width
    positions = [at for at, name in enumerate(labels) if name not in columns.offset_names]
    if len(positions) == len(columns.names):
        return [
            at for at, x in zip(positions, columns.names, strict=True) if x not in columns.unused
        ]
    if len(positions) != len(columns.needed):
        hint = " The intercept has no column." if columns.constant else ""
        raise ValueError(
            f"X has {len(positions)} columns, but the coefficients need {len(columns.needed)}: "
            f"{listed(columns.needed)}.{hint}"
        )
    return positions


def _offset(columns: Columns, frame: Frame, given: Any) -> Array:
    shape = (len(frame.index), columns.layout.outputs)
    if isinstance(given, str):
        given = frame.numbers(frame.positions([given]), coerce=True)
    elif (
        given is None
        and columns.offset_names
        and set(columns.offset_names) <= set(frame.names or ())
    ):
        given = frame.numbers(frame.positions(columns.offset_names), coerce=True)
    elif given is None and columns.offset is not None:
        return np.broadcast_to(columns.offset, shape)
    elif given is None:
        column = f", or a column {listed(columns.offset_names)}" if columns.offset_names else ""
        raise ValueError(f"This model has an offset for each row. Pass offset={column}.")
    if np.ndim(given):
        given = per_row(frame.beside(given), frame.index, "offset")
    offset = as_numbers(given, "offset").reshape(-1, *np.shape(given)[1:] or [1]).copy()
    if offset.ndim != 2 or offset.shape[1] not in (1, shape[1]):
        raise ValueError(f"offset has shape {offset.shape}; expected one number a row.")
    return np.broadcast_to(offset, shape)
