"""Reading a table of numbers: an array, a data frame, a DataArray or a sparse matrix."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pmdepth.adapters.checks import as_numbers, listed, require_finite
from pmdepth.core.blocks import in_threads
from pmdepth.core.rows import Array, Matrix, chunks

#: Below this share of non-zero cells a sparse product beats a dense one.
SPARSE_DENSITY = 0.05

MISSING_CURE = "Drop or impute that row."


@dataclass(frozen=True, eq=False)
class Frame:
    """A two-dimensional table whose cells have not been looked at yet."""

    cells: pd.DataFrame | Array | sparse.csr_array
    names: list[str] | None
    index: pd.Index

    @classmethod
    def of(cls, X: Any, width: int, names: Sequence[str] = ()) -> Frame:
        """Wrap the user's ``X``. The expected width and names tell which way it lies."""
        if isinstance(X, Frame):
            return X
        X = to_pandas(X)
        if isinstance(X, xr.DataArray):
            X = upright(X, width, names)
            X = X[:0] if is_lazy(X) else X
            X = X.to_pandas() if X.ndim == 2 or (X.ndim == 1 and width > 1) else X.values
        if is_lazy(X):  # Only its columns are wanted. The rows are read where they lie.
            X = (
                pd.DataFrame(columns=X.columns)
                if hasattr(X, "columns")
                else np.empty((0, *X.shape[1:]))
            )
        if isinstance(X, Mapping):
            X = pd.DataFrame({key: np.atleast_1d(value) for key, value in X.items()})
        if isinstance(X, pd.Series):
            one_row = len(names) > 0 and set(names) <= set(X.index)
            one_row = one_row or len(X) == width > 1
            X = X.to_frame().T.infer_objects() if one_row else X.to_frame()
        if isinstance(X, pd.DataFrame):
            return cls(X, _column_names(X.columns, names), X.index)
        X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else as_numbers(X, "X")
        if X.ndim == 1:
            X = X.reshape((-1, 1) if width == 1 else (1, -1))
        if X.ndim != 2:
            raise ValueError(f"X must be a table of rows and columns; got shape {X.shape}.")
        return cls(X, None, pd.RangeIndex(X.shape[0]))

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.cells.shape[1]

    def positions(self, wanted: Sequence[str]) -> list[int]:
        """Find columns by name."""
        found = pd.Index(self.names or [])
        if len(repeated := found[found.duplicated()].intersection(wanted)):
            raise ValueError(f"X has more than one column named {listed(repeated)}. Keep one.")
        place = {name: at for at, name in enumerate(found)}
        if missing := [name for name in wanted if name not in place]:
            raise ValueError(
                f"X has no column {listed(missing)}; it has {listed(found)}. Rename its columns, "
                "or pass an array to match them by position."
            )
        return [place[name] for name in wanted]

    def numbers(self, positions: Sequence[int], constant: bool = False) -> Matrix:
        """Copy out columns as finite float64, after a column of ones if ``constant``."""
        cells, positions = self.cells, list(positions)
        labels = [self.names[at] for at in positions] if self.names else positions
        if not len(self.index):
            raise ValueError("X has no rows. Pass the rows to decide on; they need no labels.")
        if isinstance(cells, sparse.csr_array):
            return _sparse_numbers(cells[:, positions], constant)
        matrix = np.empty((len(self.index), constant + len(positions)))
        body = matrix[:, int(constant) :]
        if isinstance(cells, pd.DataFrame):
            cells = _frame_numbers(cells.iloc[:, positions])
        elif positions != list(range(self.width)):
            cells = cells[:, positions]
        parts = list(chunks(*matrix.shape))

        def fill(at: int) -> bool:
            matrix[parts[at], :constant], body[parts[at]] = 1, cells[parts[at]]
            return bool(np.isfinite(matrix[parts[at]]).all())

        if not all(in_threads(fill, len(parts))):
            require_finite(body, "X", [("row", self.index), ("column", labels)], MISSING_CURE)
        return matrix


def to_pandas(table: Any) -> Any:
    """Turn a Polars frame or series into pandas, with no need for Arrow. Leave all else alone."""
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(table, polars.DataFrame):
        return pd.DataFrame({column.name: to_pandas(column) for column in table})
    if polars is not None and isinstance(table, polars.Series):
        return pd.Series(table.to_numpy(), name=table.name)
    return table


def compact(matrix: Matrix) -> Matrix:
    """Store a design in the form that multiplies faster."""
    if isinstance(matrix, np.ndarray) or matrix.nnz < SPARSE_DENSITY * np.prod(matrix.shape):
        return matrix
    return matrix.toarray()


def per_row(values: Any, index: pd.Index, what: str) -> Array:
    """Return what the user gave for each row, checked against the rows' number and order."""
    values = to_pandas(values)
    if isinstance(values, pd.Series | pd.DataFrame):
        own = values.index
        shuffled = len(own) == len(index) and not own.equals(index) and own.isin(index).all()
        if shuffled and not isinstance(index, pd.RangeIndex) and not isinstance(own, pd.RangeIndex):
            raise ValueError(
                f"{what} has the index of X in another order. Use {what}.loc[X.index], or "
                f"{what}.to_numpy() to match by position."
            )
        values = values.to_numpy(na_value=np.nan) if values.isna().any(axis=None) else values
    array = np.asanyarray(values)
    if array.ndim == 0 or len(array) != len(index):
        raise ValueError(f"{what} has shape {array.shape}, but there are {len(index):,} rows.")
    return array


def is_lazy(values: Any) -> bool:
    """Whether Dask holds the values."""
    dask = sys.modules.get("dask")
    return dask is not None and bool(dask.is_dask_collection(values))


def upright(X: xr.DataArray, width: int, names: Sequence[str]) -> xr.DataArray:
    """Turn a table that lies on its side, as its labels or else its shape tell."""
    if X.ndim != 2:
        return X
    named = [len(names) > 0 and dim in X.indexes and names[0] in X.indexes[dim] for dim in X.dims]
    return X.T if named[0] or (not named[1] and X.shape[0] == width != X.shape[1]) else X


def _column_names(columns: pd.Index, wanted: Sequence[str]) -> list[str] | None:
    """Name a table's columns. Integers are names if they are coordinates, such as years.

    Then 2020 is the column ``beta[2020]``. The coordinates 0, 1, 2, ... are only positions.
    """
    own = [str(name) for name in columns]
    if not pd.api.types.is_integer_dtype(columns):
        return own
    by_coordinate = {name.rpartition("[")[2].removesuffix("]"): name for name in wanted}
    positions = list(by_coordinate) == [str(at) for at in range(len(by_coordinate))]
    if positions or len(by_coordinate) < len(wanted) or not set(by_coordinate) <= set(own):
        return None
    return [by_coordinate.get(name, name) for name in own]


def _frame_numbers(frame: pd.DataFrame) -> Array:
    frame = frame.infer_objects()
    text = [
        name for name, dtype in frame.dtypes.items() if getattr(dtype, "kind", "O") not in "biuf"
    ]
    try:
        for name in text:
            as_numbers(frame[name].dropna().to_numpy(), "")
    except TypeError as error:
        raise TypeError(
            f"The column {name!r} of X holds text or dates ({frame[name].dtype}), not numbers. "
            "Encode it as the model saw it, or drop it."
        ) from error
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _sparse_numbers(matrix: sparse.csr_array, constant: bool) -> Matrix:
    if not np.isfinite(matrix.data).all():
        cells = matrix.tocoo()
        at = np.flatnonzero(~np.isfinite(cells.data))[0]
        axes = [("row", [cells.row[at]]), ("column", [cells.col[at]])]
        require_finite(cells.data[at].reshape(1, 1), "X", axes, MISSING_CURE)
    ones = sparse.csr_array(np.ones((matrix.shape[0], int(constant))))
    return compact(sparse.hstack([ones, matrix], format="csr"))
