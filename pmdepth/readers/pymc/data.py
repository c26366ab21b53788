"""The values of a model's `pm.Data`: as they were in training, and for new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.frames import MISSING_CURE, Frame, as_table
from pmdepth.model.labels import (
    align,
    align_together,
    is_counting,
    labels_of,
    locate,
    match_columns,
)
from pmdepth.readers.pymc.graphs import length_name


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A copy of a model's `pm.Data` and coordinates, as they were in training.

    Attributes
    ----------
    values
        Each `pm.Data`, and each dimension's length, under the name of its input.
    dims
        The dimensions of each `pm.Data`.
    coords
    restored
        The data that had been changed since sampling, and were taken from the trace.
    unrecorded
        The data that the trace has no copy of, so that a change would go unseen.
    row_dims, fixed_dims
        The dimensions of the responses, and the other dimensions of the free variables.
    """

    values: Mapping[str, Any]
    dims: Mapping[str, tuple[str | None, ...]]
    coords: Mapping[str, pd.Index]
    restored: frozenset[str]
    unrecorded: frozenset[str]
    row_dims: frozenset[str] = frozenset()
    fixed_dims: frozenset[str] = frozenset()

    def updated(self, new: Mapping[Any, Any]) -> tuple[dict[str, Any], pd.Index | None]:
        """Return the values with new ones in place, and the labels that those give their rows."""
        values = dict(self.values)
        new, index = self._in_order(new)
        for name, given in new.items():
            values[name] = self._read(name, given)
            for dim, length in zip(self.dims[name], values[name].shape, strict=False):
                values[length_name(str(dim))] = length
        return values, index

    def fits(self, name: str, table: pd.DataFrame) -> bool:
        """Whether a table has the columns of a matrix in `pm.Data`, by name or else in number."""
        old = self.values[name]
        if old.ndim != 2:
            return False
        wanted = self.columns(name)
        if len(wanted) and not is_counting(wanted) and (locate(table.columns, wanted) >= 0).all():
            return True
        return pd.api.types.is_integer_dtype(table.columns) and table.shape[1] == old.shape[1]

    def columns(self, name: str) -> pd.Index:
        """Return the coordinates of a matrix's columns, if it has any."""
        dims = self.dims[name]
        return self.coords.get(str(dims[1]) if len(dims) == 2 else "", pd.Index([]))

    def _in_order(self, new: Mapping[Any, Any]) -> tuple[dict[str, Any], pd.Index | None]:
        """Align labelled data with the model's coordinates, and their rows with one another."""
        ordered = {name: self._by_coords(name, given) for name, given in new.items()}
        by_length: dict[int, list[str]] = {}
        for name in new:
            if self.values[name].ndim and not self.fixed_dims & set(self.dims[name][:1]):
                by_length.setdefault(len(self.values[name]), []).append(name)
        index = None
        for _, names in sorted(by_length.items()):
            aligned, own = align_together({name: ordered[name] for name in names})
            ordered, index = ordered | aligned, index if own is None else own
        return ordered, index

    def _by_coords(self, name: str, given: Any) -> Any:
        """Put labelled values in the order of the model's dimensions and coordinates."""
        dims, what = self.dims[name], repr(name)
        if isinstance(given, xr.DataArray) and set(given.dims) == set(dims):
            given = given.transpose(*dims)
        elif isinstance(given, xr.DataArray) and len(dims) == given.ndim == 2:
            given = given.T if dims[0] == given.dims[1] or dims[1] == given.dims[0] else given
        for axis, dim in enumerate(map(str, dims)):
            if dim not in self.coords or dim in self.row_dims:
                continue
            of = f"the model's {dim!r}"
            if dim in self.fixed_dims and axis != 1:
                given = align(given, self.coords[dim], what, of, axis=axis)
            elif axis == 1 and (own := labels_of(as_table(given), 1)) is not None:
                order = match_columns(own, self.coords[dim], what, of)
                table = isinstance(given, pd.DataFrame)
                if order is not None:
                    given = given.iloc[:, order] if table else given[:, order.tolist()]
        return given

    def _read(self, name: str, given: Any) -> Array:
        """Check new values of one `pm.Data`, and give them the type that it had in training."""
        old, index, given = self.values[name], labels_of(given), as_table(given)
        if isinstance(given, pd.DataFrame) and old.ndim == 2:
            given = Frame.of(given, old.shape[1]).numbers(range(given.shape[1]))
        array = as_numbers(given, repr(name))
        if array.ndim != old.ndim:
            raise ValueError(
                f"{name!r} has shape {array.shape}, but in training it had shape {old.shape}. "
                "Only the number of rows may change."
            )
        if not array.size:
            raise ValueError(f"{name!r} has no rows. Pass the rows to decide on.")
        require_finite(array, repr(name), [("row", index), ("column", None)], MISSING_CURE)
        if old.dtype.kind in "biu" and not np.array_equal(array, array.astype(old.dtype)):
            raise ValueError(
                f"{name!r} held {old.dtype} in training, and the new values do not fit that type. "
                "Give pm.Data floats if it is no index."
            )
        return array.astype(old.dtype)
