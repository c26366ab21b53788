"""Picking out of the user's table one column for each of a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import dense
from pmdepth.messages import listed
from pmdepth.model.checks import unmasked
from pmdepth.model.frames import NO_ROWS, Frame, as_column, as_table, upright
from pmdepth.model.labels import align, align_together, labels_of
from pmdepth.model.scorer import ON_DESIGN
from pmdepth.model.terms import Terms


class InputColumns(NamedTuple):
    """A one-dimensional array for each input, and the labels of the rows."""

    columns: dict[str, Any]
    index: pd.Index


def given_names(X: Any) -> dict[str, Any]:
    """Return the keys of the columns that X may have, each under its name as text."""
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
    if isinstance(X, Mapping) and (fixed := [name for name in terms.fixed if name in given]):
        raise ValueError(
            f"The model holds {listed(fixed)} at the training values, so new ones would be "
            "ignored. Leave them out of X."
        )
    flat = dict.fromkeys([*terms.inputs, *(x for factor in terms.factors for x in factor.columns)])
    wanted = [name for name in (*terms.matrices, *flat) if name in given]
    if isinstance(X, pd.DataFrame) and X.shape == (1, len(given)) and not terms.matrices:
        # For a single row, taking each column out of the frame would double the time.
        row = dict(zip(given, X.to_numpy(dtype=object)[0], strict=True))
        return InputColumns({name: _column(name, [row[name]]) for name in wanted}, X.index)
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
    """Return the name of the model's only vector or matrix, which X then is. Else refuse X."""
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
