"""Design matrices, and reading a table of design columns into one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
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
    """The user's rows as a design matrix. It is a copy, so later changes to them do not matter."""

    #: Of shape (rows, columns). The constant column, if there is one, comes first.
    matrix: Matrix
    #: Of shape (rows, outputs). It is NaN on a blank row.
    offset: Array
    index: pd.Index
    #: The columns that the rows were read from, and each row's position in them.
    table: Mapping[str, Any] | None = None
    positions: Array | None = None
    #: If blank rows were left out of this design, the design that has them.
    whole: Design | None = None

    @property
    def blank(self) -> Array:
        """Which rows cannot be scored. Only ``errors="coerce"`` lets any through."""
        return np.isnan(self.offset[:, 0])

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Array | slice) -> Design:
        at = None if self.positions is None else self.positions[which]
        return Design(self.matrix[which], self.offset[which], self.index[which], self.table, at)

    def with_table(self, table: Mapping[str, Any]) -> Design:
        """Keep the columns that these rows were read from."""
        return replace(self, table=table, positions=np.arange(len(self)) if table else None)

    def columns(self) -> dict[str, Any]:
        """Return the columns that these rows were read from."""
        return {name: values[self.positions] for name, values in (self.table or {}).items()}

    def without_blanks(self) -> Design:
        return replace(self.take(~self.blank), whole=self) if self.blank.any() else self

    def with_blanks_as_zeros(self) -> Design:
        """Let blank rows be scored like any others. The caller must discard their results."""
        return replace(self, offset=np.where(self.blank[:, None], 0, self.offset))

    def changed(self, function: Callable[[Design], Design]) -> Design:
        """Return ``function(self)``. A `LazyDesign` applies the function to each partition."""
        return function(self)

    def select(self, which: Array) -> Design:
        """Select rows by position. A `LazyDesign` leaves them in Dask, where `take` fetches."""
        return self.take(which)

    def blocks(self, to_rows: Callable[[Design], Predicates], size: int, report: Report) -> Blocks:
        """Return the rows' predicates, in blocks of ``size`` rows."""
        parts = chunks(len(self), 1, size)
        return LocalBlocks([lambda part=part: to_rows(self.take(part)) for part in parts], report)

    def in_blocks(self, function: Callable[[Design], T]) -> list[T]:
        """Return the function's result for each block of the rows."""
        return self._in_threads(lambda part: function(self.take(part)))

    def beside(self, read: Callable[[Any, pd.Index], Array], values: Any, what: str) -> Array:
        """Read a value for each row, such as the response, dropping those of blank rows."""
        if self.whole is not None:
            values = per_row(values, self.whole.index, what)[~self.whole.blank]
        return read(values, self.index)

    def map(self, function: Callable[[Design, Array], T], outcomes: Array) -> list[T]:
        """Return the function's result for each block of the rows, with the block's outcomes."""
        return self._in_threads(lambda part: function(self.take(part), outcomes[part]))

    def _in_threads(self, function: Callable[[slice], T]) -> list[T]:
        parts = list(chunks(len(self), stored_width(self.matrix), BLOCK_CELLS))
        return in_threads(lambda at: function(parts[at]), len(parts))


def with_blank_rows(table: Any, design: Any) -> Any:
    """Put an empty row into a table of results for each blank row that its design left out."""
    if design.whole is None:
        return table
    blank = np.concatenate(design.whole.in_blocks(attrgetter("blank")))
    numbered = table.set_axis(np.flatnonzero(~blank))
    return numbered.reindex(range(len(blank))).set_axis(design.whole.index)


def is_usable_offset(offset: Array, log_link: bool) -> Array:
    """Mark the finite offsets. Under the log link, minus infinity (no exposure) is usable too."""
    return offset < np.inf if log_link else np.isfinite(offset)


def read_design(
    columns: Columns,
    X: Any,
    offset: Any = None,
    coerce: bool | None = None,
    log_link: bool = False,
) -> Design:
    """Check and copy a table of design columns. With ``coerce``, bad rows are left blank."""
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
        axes = [("row", frame.index)]
        require_finite(np.where(usable, 0, offset), "offset", axes, cure_for(coerce))
    return Design(_with_unused(columns, matrix) if columns.unused else matrix, offset, frame.index)


def _with_unused(columns: Columns, matrix: Matrix) -> Matrix:
    """Insert a column of zeros for each design column that a small model does not use."""
    used = [True] * columns.constant + [name not in columns.unused for name in columns.names]
    cells = sparse.csr_array(matrix)
    places = np.flatnonzero(used)[cells.indices]
    return sparse.csr_array((cells.data, places, cells.indptr), (cells.shape[0], len(used)))


def _positions(columns: Columns, frame: Frame) -> list[int]:
    """Find the design columns in a table: by name if it uses their names, and else by position."""
    if frame.names is not None and (columns.by_name or set(columns.names) & set(frame.names)):
        return frame.positions(columns.needed)
    labels = frame.names or [""] * frame.width
    positions = [at for at, name in enumerate(labels) if name not in columns.offset_names]
    if len(positions) == len(columns.names):
        return list(compress(positions, (name not in columns.unused for name in columns.names)))
    if len(positions) != len(columns.needed):
        hint = " The intercept has no column." if columns.constant else ""
        raise ValueError(
            f"X has {len(positions)} columns, but the coefficients need {len(columns.needed)}: "
            f"{listed(columns.needed)}.{hint}"
        )
    return positions


def _offset(columns: Columns, frame: Frame, given: Any) -> Array:
    """Take the (rows, outputs) offset from the argument, the table or the model, in that order."""
    shape, names = (len(frame.index), columns.layout.outputs), columns.offset_names
    if isinstance(given, str):
        given = frame.numbers(frame.positions([given]), coerce=True)
    elif given is None and names and set(names) <= set(frame.names or ()):
        given = frame.numbers(frame.positions(names), coerce=True)
    elif given is None and columns.offset is not None:
        return np.broadcast_to(columns.offset, shape)
    elif given is None:
        column = f", or a column {listed(names)}" if names else ""
        raise ValueError(f"This model has an offset for each row. Pass offset={column}.")
    if np.ndim(given):
        given = per_row(frame.beside(given), frame.index, "offset")
    offset = as_numbers(given, "offset").reshape(-1, *np.shape(given)[1:] or [1]).copy()
    if offset.ndim != 2 or offset.shape[1] not in (1, shape[1]):
        raise ValueError(f"offset has shape {offset.shape}; expected one number a row.")
    return np.broadcast_to(offset, shape)
