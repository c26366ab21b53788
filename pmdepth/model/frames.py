"""Reading a table of numbers: an array, a data frame, a DataArray or a sparse matrix."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks
from pmdepth.core.blocks import in_threads
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, coerced, require_finite, unmasked
from pmdepth.model.labels import (
    UNLABELLED,
    align,
    align_together,
    is_counting,
    is_default,
    labels_of,
    locate,
    without_labels,
)

#: Below this share of non-zero cells a sparse product beats a dense one.
SPARSE_DENSITY = 0.05

#: An axis longer than this holds rows, and is not searched for the names of columns.
MAX_SEARCHED = 50_000

#: What to do about a missing value, and the same where the caller has the argument ``errors``.
MISSING_CURE = "Drop or impute that row."
COERCE_CURE = f'{MISSING_CURE} To use the others, pass errors="coerce".'


@dataclass(frozen=True, eq=False)
class Frame:
    """A two-dimensional table whose cells have not yet been converted or checked.

    ``has_labels`` tells whether the index is the user's own, or only numbers the rows.
    """

    cells: pd.DataFrame | Array | sparse.csr_array
    names: list[str] | None
    index: pd.Index
    has_labels: bool = False

    @classmethod
    def of(cls, X: Any, width: int, names: Sequence[str] = ()) -> Frame:
        """Wrap the user's ``X``. The expected width and names tell its rows from its columns."""
        if isinstance(X, Frame):
            return X
        X = upright(as_table(X), width, names)
        has_labels = has_row_labels(X)
        if isinstance(X, xr.DataArray):
            X = X[:0] if is_lazy(X) else X
            X = X.to_pandas() if X.ndim == 2 or (X.ndim == 1 and width > 1) else X.values
        if is_lazy(X):  # Only its columns are wanted. The rows are read by the workers.
            X = (
                pd.DataFrame(columns=X.columns)
                if hasattr(X, "columns")
                else np.empty((0, *X.shape[1:]))
            )
        if isinstance(X, Mapping) and any(map(is_lazy, X.values())):
            X = pd.DataFrame(columns=list(X))
        if isinstance(X, Mapping):
            arrays, index = align_together({name: as_table(x) for name, x in X.items()})
            X = pd.DataFrame({key: np.atleast_1d(unmasked(x)) for key, x in arrays.items()}, index)
        if isinstance(X, pd.Series):
            one_row = _names_columns(X.index, names) and bool(
                (find_columns(X.index, names) >= 0).all()
            )
            one_row = one_row or len(X) == width > 1
            X = X.to_frame().T.infer_objects() if one_row else X.to_frame()
        if isinstance(X, pd.DataFrame):
            return cls(X, _column_names(X.columns, names), X.index, has_labels)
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

    @property
    def labels(self) -> pd.Index | None:
        """The labels of the rows, if the user gave them any."""
        return self.index if self.has_labels else None

    def beside(self, values: Any) -> Any:
        """Prepare values for `per_row`: beside rows without labels, their own do not count."""
        return values if self.has_labels else without_labels(values)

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

    def numbers(
        self, positions: Sequence[int], constant: bool = False, coerce: bool | None = None
    ) -> Matrix:
        """Copy out columns as float64, after a column of ones if ``constant``.

        A cell that is no finite number is refused, unless ``coerce`` lets it be NaN or infinite.
        None stands for a caller that does not offer that choice.
        """
        cells, positions = self.cells, list(positions)
        labels = [self.names[at] for at in positions] if self.names else positions
        if not len(self.index):
            raise ValueError("X has no rows. Pass the rows to decide on; they need no labels.")
        if isinstance(cells, sparse.csr_array):
            return _sparse_numbers(cells[:, positions], constant, coerce)
        matrix = np.empty((len(self.index), constant + len(positions)))
        body = matrix[:, int(constant) :]
        if isinstance(cells, pd.DataFrame):
            cells = _frame_numbers(cells.iloc[:, positions], coerce)
        elif positions != list(range(self.width)):
            cells = cells[:, positions]
        parts = list(chunks(*matrix.shape))

        def fill(at: int) -> bool:
            matrix[parts[at], :constant], body[parts[at]] = 1, cells[parts[at]]
            return bool(np.isfinite(matrix[parts[at]]).all())

        if not all(in_threads(fill, len(parts))) and not coerce:
            require_finite(body, "X", [("row", self.index), ("column", labels)], cure_for(coerce))
        return matrix


def as_table(X: Any) -> Any:
    """Turn the tables and columns of other libraries, and records, into those of pandas.

    Integers stay integers beside a missing value. Anything else is returned as it is.
    """
    polars, arrow = sys.modules.get("polars"), sys.modules.get("pyarrow")
    if polars and isinstance(X, polars.DataFrame | polars.LazyFrame):
        table = pd.DataFrame({column.name: as_table(column) for column in X.lazy().collect()})
    elif polars and isinstance(X, polars.Series):
        as_list = X.dtype.is_nested() or (X.dtype.is_integer() and X.has_nulls())
        table = pd.Series(as_column(X.to_list()) if as_list else X.to_numpy(), name=X.name)
    elif arrow and isinstance(
        X, arrow.Table | arrow.RecordBatch | arrow.Array | arrow.ChunkedArray
    ):
        table = X.to_pandas(integer_object_nulls=True)
    elif isinstance(X, list | tuple) and len(X) and isinstance(X[0], Mapping):
        names = dict.fromkeys(name for record in X for name in record)
        table = pd.DataFrame({name: as_column([x.get(name) for x in X]) for name in names})
    elif isinstance(X, np.ndarray) and X.dtype.names:
        table = pd.DataFrame(X)
    else:
        return X
    if is_default(table.index):
        table.attrs[UNLABELLED] = True
    return table


def as_column(cells: Sequence[Any]) -> Array:
    """Return a list as an array. Cells of several types stay objects, so that none is changed."""
    column = np.fromiter(cells, object, len(cells))
    alike = len(set(map(type, cells))) == 1 and not isinstance(cells[0], str)
    return pd.Series(column, dtype=object).infer_objects().to_numpy() if alike else column


def cure_for(coerce: bool | None) -> str:
    """Say what to do about a missing value. None stands for a caller without ``errors=``."""
    return MISSING_CURE if coerce is None else COERCE_CURE


def compact(matrix: Matrix) -> Matrix:
    """Store a design in the form that multiplies faster."""
    if isinstance(matrix, np.ndarray) or matrix.nnz < SPARSE_DENSITY * np.prod(matrix.shape):
        return matrix
    return matrix.toarray()


def per_row(values: Any, index: pd.Index, what: str) -> Array:
    """Return what the user gave for each row, in the order of the rows."""
    values = as_table(align(values.compute() if is_lazy(values) else values, index, what))
    if isinstance(values, pd.Series | pd.DataFrame) and values.isna().any(axis=None):
        values = values.astype(object).to_numpy(na_value=np.nan)
    array = np.asarray(unmasked(values))
    if array.ndim == 0 or len(array) != len(index):
        raise ValueError(f"{what} has shape {array.shape}, but there are {len(index):,} rows.")
    return array


def is_lazy(values: Any) -> bool:
    """Whether Dask holds the values."""
    dask = sys.modules.get("dask")
    return dask is not None and bool(dask.is_dask_collection(values))


def has_row_labels(X: Any) -> bool:
    """Whether rows come with labels of their own, as those of pandas do and those of NumPy not."""
    if isinstance(X, Mapping):
        return any(map(has_row_labels, X.values()))
    return labels_of(X) is not None or (is_lazy(X) and hasattr(X, "to_dask_array"))


def upright(X: Any, width: int, names: Sequence[str], dims: Collection[str] = ()) -> Any:
    """Transpose a DataArray whose columns come first, going by its dims, labels or else shape.

    ``dims`` are the dimensions known to run over columns.
    """
    if not isinstance(X, xr.DataArray) or X.ndim != 2:
        return X
    labelled = [dim in X.indexes and _names_columns(X.indexes[dim], names) for dim in X.dims]
    fitting = [size == width for size in X.shape]
    known = [dim in dims and (labelled[at] or fitting[at]) for at, dim in enumerate(X.dims)]
    # Rows are often numbered too, so numbers of the wrong count say less than the shape does.
    surely = [
        labelled[at] and (fitting[at] or not pd.api.types.is_integer_dtype(X.indexes[dim]))
        for at, dim in enumerate(X.dims)
    ]
    first = next((a for a, b in (known, surely, fitting, labelled) if a != b), False)
    return X.T if first else X


def find_columns(columns: pd.Index, wanted: Sequence[str]) -> Array:
    """Return the position of each wanted column, or -1. ``beta[2020]`` may be labelled 2020.

    The coordinates 0, 1, 2, ... and 1, 2, 3, ... are labels only if all of them are there, and
    the first only if nothing else is.
    """
    found = locate(columns, wanted)
    coordinates = [_coordinate(name) for name in wanted]
    if (found >= 0).all() or len(set(coordinates)) < len(wanted):
        return found
    short, start = locate(columns, coordinates), _counts_from(wanted)
    if start is not None and ((short < 0).any() or (start == 0 and len(columns) > len(wanted))):
        return found
    return np.where(found >= 0, found, short)


def _coordinate(name: str) -> str:
    return name.partition("[")[2].removesuffix("]") if name.endswith("]") else name


def _counts_from(names: Sequence[str]) -> int | None:
    """Return 0 for beta[0], beta[1], ..., and 1 for beta[1], beta[2], ..."""
    coordinates = [_coordinate(name) for name in names]
    for start in (0, 1):
        if coordinates == [str(start + at) for at in range(len(names))]:
            return start
    return None


def _names_columns(labels: pd.Index, wanted: Sequence[str]) -> bool:
    """Whether labels that may be those of rows name some of the wanted columns."""
    if not len(wanted) or (is_counting(labels) and len(labels) != len(wanted)):
        return False
    return len(labels) <= MAX_SEARCHED and bool((find_columns(labels, wanted) >= 0).any())


def _column_names(columns: pd.Index, wanted: Sequence[str]) -> list[str] | None:
    """Name a table's columns as the wanted ones are named; None if they only have positions."""
    found, own = find_columns(columns, wanted), [str(name) for name in columns]
    if pd.api.types.is_integer_dtype(columns) and not (len(wanted) and (found >= 0).all()):
        if is_counting(columns) or (len(wanted) and _counts_from(wanted) is not None):
            return None
    elif is_counting(columns) and np.array_equal(found, np.arange(len(columns))):
        return None
    for name, at in zip(wanted, found, strict=True):
        if at >= 0:
            own[at] = name
    return own


def _frame_numbers(frame: pd.DataFrame, coerce: bool | None) -> Array:
    frame = frame.infer_objects()
    if coerce:
        frame = frame.apply(lambda column: coerced(column) if column.dtype.kind == "O" else column)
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


def _sparse_numbers(matrix: sparse.csr_array, constant: bool, coerce: bool | None) -> Matrix:
    if not coerce and not np.isfinite(matrix.data).all():
        cells = matrix.tocoo()
        at = np.flatnonzero(~np.isfinite(cells.data))[0]
        axes = [("row", [cells.row[at]]), ("column", [cells.col[at]])]
        require_finite(cells.data[at].reshape(1, 1), "X", axes, cure_for(coerce))
    ones = sparse.csr_array(np.ones((matrix.shape[0], int(constant))))
    return compact(sparse.hstack([ones, matrix], format="csr"))
