"""Turning the user's rows into a table, and picking out the columns that a model reads."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pmdepth.core.arrays import Array, Matrix, chunks, dense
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
from pmdepth.model.terms import Terms

#: Below this share of non-zero cells a sparse product beats a dense one.
SPARSE_DENSITY = 0.05

#: An axis longer than this is taken to run over rows, and is not searched for column names.
MAX_SEARCHED = 50_000

MISSING_CURE = "Drop or impute that row."
NO_ROWS = "X has no rows. Pass the rows to decide on; they need no labels."

#: What an error suggests if a model's terms cannot read new rows, or cannot be saved or exported.
ON_DESIGN = "fit.on_design() is the same model on design columns, like those of fit.design()."


@dataclass(frozen=True, eq=False)
class Frame:
    """A two-dimensional table whose cells have not yet been converted or checked."""

    cells: pd.DataFrame | Array | sparse.csr_array
    #: The names of the columns; None if they only have positions.
    names: list[str] | None
    index: pd.Index
    #: Whether the index is the user's own, and does not merely number the rows.
    has_labels: bool = False

    @classmethod
    def of(cls, X: Any, width: int, names: Sequence[str] = ()) -> Frame:
        """Wrap the user's ``X``. The expected width and names help to tell rows from columns."""
        if isinstance(X, Frame):
            return X
        X = upright(as_table(X), width, names)
        has_labels = has_row_labels(X)
        if has_lazy_rows(X):  # Only a reader of draws passes such a table, to learn its columns.
            X = _without_rows(X)
        if isinstance(X, xr.DataArray):
            X = X.to_pandas() if X.ndim == 2 or (X.ndim == 1 and width > 1) else X.values
        if isinstance(X, Mapping):
            arrays, index = align_together({name: as_table(x) for name, x in X.items()})
            X = pd.DataFrame({key: np.atleast_1d(unmasked(x)) for key, x in arrays.items()}, index)
        if isinstance(X, pd.Series):
            named = _names_columns(X.index, names) and (_find_columns(X.index, names) >= 0).all()
            X = X.to_frame().T.infer_objects() if named or len(X) == width > 1 else X.to_frame()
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
        return self.cells.shape[1]

    @property
    def labels(self) -> pd.Index | None:
        """The labels of the rows, if the user gave them any."""
        return self.index if self.has_labels else None

    def pairable(self, values: Any) -> Any:
        """Drop the row labels of ``values`` if this table has none, so they pair by position."""
        return values if self.has_labels else without_labels(values)

    def positions(self, wanted: Sequence[str]) -> list[int]:
        """Return the position of each named column, and refuse one that is absent or repeated."""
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
        """Copy some columns as float64, after a column of ones if ``constant``.

        A cell that is not a finite number is refused, unless ``coerce`` is true. None refuses it
        too, but without suggesting ``errors="coerce"``, for callers that lack that option.
        """
        cells, positions = self.cells, list(positions)
        labels = [self.names[at] for at in positions] if self.names else positions
        if not len(self.index):
            raise ValueError(NO_ROWS)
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
    """Say what to do about a missing value. ``coerce`` is None if the caller has no ``errors=``."""
    return MISSING_CURE + ("" if coerce is None else ' To use the others, pass errors="coerce".')


def compact(matrix: Matrix) -> Matrix:
    """Return a sparse matrix as an array if it is dense enough to multiply faster that way."""
    if isinstance(matrix, np.ndarray) or matrix.nnz < SPARSE_DENSITY * np.prod(matrix.shape):
        return matrix
    return matrix.toarray()


def per_row(values: Any, index: pd.Index, what: str) -> Array:
    """Return a value for each row as an array, matched with the rows by label or by position."""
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


def has_lazy_rows(X: Any) -> bool:
    """Whether Dask holds a table, or any column of a dict."""
    return any(map(is_lazy, X.values())) if isinstance(X, Mapping) else is_lazy(X)


def _without_rows(X: Any) -> Any:
    """Return an empty table in memory, with the columns of one that Dask holds."""
    if isinstance(X, xr.DataArray) and X.ndim == 2:
        return X[:0].to_pandas()
    if isinstance(X, Mapping) or hasattr(X, "columns"):
        return pd.DataFrame(columns=list(X) if isinstance(X, Mapping) else X.columns)
    return np.empty((0, *X.shape[1:]))


def has_row_labels(X: Any) -> bool:
    """Whether rows come with labels of their own, as those of pandas do and those of NumPy not."""
    if isinstance(X, Mapping):
        return any(map(has_row_labels, X.values()))
    return labels_of(X) is not None or (is_lazy(X) and hasattr(X, "to_dask_array"))


def upright(X: Any, width: int, names: Sequence[str], dims: Collection[str] = ()) -> Any:
    """Transpose a DataArray whose columns come first.

    The first clue that tells its two axes apart decides: being one of ``dims``, having the columns'
    ``names`` as labels, or having the length ``width``.
    """
    if not isinstance(X, xr.DataArray) or X.ndim != 2:
        return X
    labelled = [dim in X.indexes and _names_columns(X.indexes[dim], names) for dim in X.dims]
    fitting = [size == width for size in X.shape]
    known = [dim in dims and (labelled[at] or fitting[at]) for at, dim in enumerate(X.dims)]
    # Rows are often numbered too, so integer labels on an axis of the wrong length are a weak clue.
    surely = [
        labelled[at] and (fitting[at] or not pd.api.types.is_integer_dtype(X.indexes[dim]))
        for at, dim in enumerate(X.dims)
    ]
    first = next((a for a, b in (known, surely, fitting, labelled) if a != b), False)
    return X.T if first else X


def _find_columns(columns: pd.Index, wanted: Sequence[str]) -> Array:
    """Return the position of each wanted column, or -1. ``beta[2020]`` may be labelled 2020.

    Columns 1, 2, 3, ... count as such labels only if all that are wanted are there. Columns 0, 1,
    2, ... count only if no others are there either.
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
    """Return "age" for "beta[age]", and a name without brackets as it is."""
    return name.partition("[")[2].removesuffix("]") if name.endswith("]") else name


def _counts_from(names: Sequence[str]) -> int | None:
    """Return 0 for beta[0], beta[1], ..., 1 for beta[1], beta[2], ..., and otherwise None."""
    coordinates = [_coordinate(name) for name in names]
    for start in (0, 1):
        if coordinates == [str(start + at) for at in range(len(names))]:
            return start
    return None


def _names_columns(labels: pd.Index, wanted: Sequence[str]) -> bool:
    """Whether an axis, which may run over rows, has some of the wanted columns among its labels."""
    if not len(wanted) or (is_counting(labels) and len(labels) != len(wanted)):
        return False
    return len(labels) <= MAX_SEARCHED and bool((_find_columns(labels, wanted) >= 0).any())


def _column_names(columns: pd.Index, wanted: Sequence[str]) -> list[str] | None:
    """Return a table's column names, spelt as in ``wanted``; None if they are only positions."""
    found, own = _find_columns(columns, wanted), [str(name) for name in columns]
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
    """Return a frame as float64. Text is parsed if ``coerce``, and otherwise refused."""
    frame = frame.infer_objects()
    if coerce:
        frame = frame.apply(lambda column: coerced(column) if column.dtype.kind == "O" else column)
    for name, dtype in frame.dtypes.items():
        try:
            if getattr(dtype, "kind", "O") not in "biuf":
                as_numbers(frame[name].dropna().to_numpy(), "")
        except TypeError as error:
            raise TypeError(
                f"The column {name!r} of X holds text or dates ({frame[name].dtype}), not numbers. "
                "Encode it as the model saw it, or drop it."
            ) from error
    return frame.to_numpy(dtype=float, na_value=np.nan)


def _sparse_numbers(matrix: sparse.csr_array, constant: bool, coerce: bool | None) -> Matrix:
    """Do the work of `Frame.numbers` for a sparse matrix."""
    if not coerce and not np.isfinite(matrix.data).all():
        cells = matrix.tocoo()
        at = np.flatnonzero(~np.isfinite(cells.data))[0]
        axes = [("row", [cells.row[at]]), ("column", [cells.col[at]])]
        require_finite(cells.data[at].reshape(1, 1), "X", axes, cure_for(coerce))
    ones = sparse.csr_array(np.ones((matrix.shape[0], int(constant))))
    return compact(sparse.hstack([ones, matrix], format="csr"))


class RowTable(dict[str, Any]):
    """A dict that is known to hold columns of rows, where the user's may hold whole `pm.Data`."""

    #: The entries that are no columns after all, since each Dask partition was given them whole.
    whole: Collection[str] = ()


class InputColumns(NamedTuple):
    """A one-dimensional array for each input, and the labels of the rows."""

    columns: dict[str, Any]
    index: pd.Index


def given_names(X: Any) -> dict[str, Any]:
    """Return {name as text: original key} for the columns of X; empty if it has no names.

    The labels of both axes of a DataArray are included, since either may run over the columns.
    """
    if isinstance(X, Mapping):
        names: Any = X
    elif isinstance(X, pd.Series):
        names = X.index.tolist()
    elif isinstance(X, pd.DataFrame):
        names = np.asarray(X.columns, dtype=object)
    elif isinstance(X, xr.DataArray):
        names = [
            x for axis in range(X.ndim) if (own := labels_of(X, axis)) is not None for x in own
        ]
    else:
        names = getattr(X, "columns", ())
    return {str(name): name for name in names}


def absent_inputs(terms: Terms, X: Any) -> list[str]:
    """Return the inputs that X lacks. It may have a whole matrix in place of its columns."""
    given = given_names(X)
    covered = {x for name, columns in terms.matrices.items() if name in given for x in columns}
    covered |= {str(x.source) for x in terms.factors if x.dimension in given}
    return [name for name in terms.inputs if name not in given and name not in covered]


def copied_columns(X: Any, index: pd.Index, without: Collection[str] = ()) -> dict[str, Any]:
    """Copy the columns of a frame or a dict that have a value for each row of ``index``."""
    if not isinstance(X, Mapping | pd.DataFrame):
        return {}
    copies, without = {}, set(without)
    for name, key in given_names(X).items():
        if name in without:
            continue
        values = as_table(X[key])
        if np.shape(values if hasattr(values, "shape") else _cells(values))[:1] == (len(index),):
            with suppress(ValueError):  # A spare column need not be labelled like the others.
                copies[name] = _cells(align(values, index, repr(name))).copy()
    return copies


def read_columns(terms: Terms, X: Any) -> InputColumns:
    """Pick out the columns that the terms need, without converting or checking their cells."""
    if isinstance(X, pd.Series) and not absent_inputs(terms, X):
        X = X.to_frame().T.infer_objects()
    given = given_names(X)
    absent = absent_inputs(terms, given)
    if absent or not (isinstance(X, Mapping) or hasattr(X, "columns")):
        X = {_only_input(terms, X, absent): X}
        given = given_names(X)
    flat = dict.fromkeys([*terms.inputs, *(x for factor in terms.factors for x in factor.columns)])
    wanted = [name for name in (*terms.matrices, *flat) if name in given]
    if isinstance(X, pd.DataFrame) and X.shape == (1, len(given)) and not terms.matrices:
        # For a single row, taking each column out of the frame would double the time.
        row = dict(zip(given, X.to_numpy(dtype=object)[0], strict=True))
        # A float loses its type that way, and the matching of levels depends on its precision.
        of_levels = (name for factor in terms.factors for name in factor.columns)
        typed = {name: X[given[name]] for name in of_levels if isinstance(row.get(name), float)}
        return InputColumns({x: _column(x, typed.get(x, [row[x]])) for x in wanted}, X.index)
    arrays = {name: as_table(X[given[name]]) for name in wanted}
    if isinstance(X, Mapping):
        arrays, index = align_together({x: _rows_first(terms, x, arrays[x]) for x in arrays})
    else:
        index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(X))
        if repeated := [name for name, values in arrays.items() if values.ndim > 1]:
            raise ValueError(f"X has more than one column named {listed(repeated)}. Keep one.")
    columns = {name: _column(name, arrays[name]) for name in flat if name in arrays}
    for name in arrays.keys() & terms.matrices.keys():
        if not columns.keys() >= set(terms.matrices[name]) & set(terms.inputs):
            columns |= _split_matrix(name, terms.matrices[name], terms.inputs, arrays[name])
    if index is None:
        index = pd.RangeIndex(next((len(x) for x in (columns or X).values() if np.ndim(x)), 1))
    if not len(index):
        raise ValueError(NO_ROWS)
    return InputColumns({x: _of_length(x, columns[x], len(index)) for x in columns}, index)


def _only_input(terms: Terms, X: Any, absent: list[str]) -> str:
    """Return the name of the model's only vector or matrix, taking X to be its values.

    Raises an error that names the inputs if there are several, or if X names other columns.
    """
    in_matrices = {name for columns in terms.matrices.values() for name in columns}
    whole = [*terms.matrices, *(name for name in terms.inputs if name not in in_matrices)]
    unnamed = not isinstance(X, Mapping) and (terms.matrices or not hasattr(X, "columns"))
    if len(whole) == 1 and unnamed:
        return whole[0]
    if not isinstance(X, Mapping | pd.Series) and not hasattr(X, "columns"):
        raise TypeError(
            f"Rows are a data frame, a dict or a list of dicts, with {listed(whole)}; got "
            f"{type(X).__name__}. {ON_DESIGN}"
        )
    raise ValueError(
        f"X has no column {listed(absent)}; it has {listed(given_names(X))}. The model needs "
        f"{listed(whole)}."
    )


def _rows_first(terms: Terms, name: str, values: Any) -> Any:
    """Transpose a matrix that came with its columns first, or as a Series of one row."""
    if name not in terms.matrices:
        return values
    names = terms.matrices[name]
    if isinstance(values, pd.Series) and len(values) == len(names) > 1:
        return values.to_frame().T
    return upright(values, len(names), names, [terms.matrix_dims.get(name, "")])


def _cells(values: Any) -> Any:
    """Return a column or a matrix as an array that can be indexed by position."""
    if isinstance(values, pd.Series):
        return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
    values = unmasked(values)
    if not isinstance(values, list | tuple) or not len(values) or np.ndim(values[0]):
        return np.asarray(values)
    # One number is quicker without pandas. NumPy alone would turn a NaN among words into "nan".
    return np.asarray(values) if len(values) == 1 else as_column(values)


def _column(name: str, values: Any) -> Any:
    """Return an input as a vector, or a 0-d array if it is a single value. Refuse a matrix."""
    array = _cells(values)
    if array.ndim > 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name!r} has shape {array.shape}, and needs one value for each row.")
    return array.ravel() if array.ndim > 1 else array


def _split_matrix(
    name: str, names: Sequence[str], inputs: Sequence[str], values: Any
) -> dict[str, Any]:
    """Return a matrix's columns: by label if both sides have labels, and otherwise in order.

    The matrix may lack the columns that are not among the ``inputs``.
    """
    if isinstance(values, pd.Series) and isinstance(next(iter(values), None), list | np.ndarray):
        values = values.tolist()
    frame = Frame.of(values, len(names), names)
    unlabelled = list(names) == [f"{name}[{at}]" for at in range(len(names))]
    needed = [x for x in names if x in inputs]
    if frame.width != len(names) and (frame.width == len(needed) or frame.names is not None):
        frame, names = Frame.of(values, len(needed), needed), needed
    if frame.names is not None and (not unlabelled or set(names) <= set(frame.names)):
        positions: Sequence[int] = frame.positions(names)
    elif frame.width == len(names):
        positions = range(len(names))
    else:
        raise ValueError(
            f"{name!r} has {frame.width} columns, but in training it had {len(names)}. Only the "
            "number of rows may change."
        )
    cells = frame.cells.iloc if isinstance(frame.cells, pd.DataFrame) else dense(frame.cells)
    return {x: _column(x, cells[:, at]) for x, at in zip(names, positions, strict=True)}


def _of_length(name: str, values: Any, n_rows: int) -> Any:
    """Repeat a single value for every row, and refuse a column of another length."""
    if not values.ndim:
        return values[None] if n_rows == 1 else np.broadcast_to(values, n_rows)
    if len(values) != n_rows:
        raise ValueError(
            f"{name!r} has {len(values):,} rows, and the other columns have {n_rows:,}. All need "
            "the same rows."
        )
    return values
