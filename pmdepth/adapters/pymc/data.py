"""The values of a model's `pm.Data`: as they were in training, and for new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable

from pmdepth.adapters.checks import as_numbers, listed, require_finite
from pmdepth.adapters.frames import MISSING_CURE, Frame, to_pandas
from pmdepth.adapters.pymc.graphs import length_name
from pmdepth.adapters.pymc.variables import model_order
from pmdepth.adapters.traces import Trace
from pmdepth.core.rows import Array


@dataclass(frozen=True, eq=False)
class Data:
    """A copy of a model's data.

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
    """

    values: Mapping[str, Any]
    dims: Mapping[str, tuple[str | None, ...]]
    coords: Mapping[str, pd.Index]
    restored: frozenset[str]
    unrecorded: frozenset[str]

    @classmethod
    def of(cls, model: pm.Model, trace: Trace) -> Data:
        """Take the training data from the trace where it has them, else from the model."""
        values = {x.name: x.get_value() for x in model.data_vars}
        dims = {name: tuple(model.named_vars_to_dims.get(name, ())) for name in values}
        coords = {dim: pd.Index(c) for dim, c in model.coords.items() if c is not None}
        lengths = {
            dim: int(length.get_value())
            for dim, length in model.dim_lengths.items()
            if isinstance(length, SharedVariable)
        }
        recorded = _recorded(model, trace)
        restored = set()
        rows = {x for y in model.observed_RVs for x in model.named_vars_to_dims.get(y.name, ())}
        for name, saved in recorded.items():
            shared = set(saved.dims) & set(trace["posterior"].dims) - rows
            saved = saved.sel(model_order(model, saved, shared))
            if set(dims[name]) == set(saved.dims):
                saved = saved.transpose(*dims[name])
            now = values[name]
            then = saved.values.reshape(()) if saved.size == 1 and not now.ndim else saved.values
            if then.ndim != now.ndim:
                raise ValueError(
                    f"The data {name!r} have {now.ndim} dimensions in the model and {then.ndim} in "
                    "the trace. Is this the trace of another model?"
                )
            if not np.array_equal(then, now, equal_nan=True):
                restored.add(name)
                values[name] = then.astype(now.dtype)
            for dim in set(dims[name]) & set(saved.dims):
                coords[dim], lengths[dim] = saved.get_index(dim), saved.sizes[dim]
        unrecorded = frozenset(values) - set(recorded)
        values |= {length_name(dim): length for dim, length in lengths.items()}
        return cls(values, dims, coords, frozenset(restored), unrecorded)

    def updated(self, new: Mapping[Any, Any]) -> tuple[dict[str, Any], pd.Index | None]:
        """Return the values with new ones in place, and the labels that those give their rows."""
        if unknown := [name for name in new if name not in self.dims]:
            raise ValueError(
                f"The model has no pm.Data called {listed(unknown)}; it has "
                f"{listed(self.dims) or 'none'}. Put the columns in pm.Data, or pass design "
                "columns like those of fit.design()."
            )
        values, index = dict(self.values), None
        for name, given in new.items():
            values[name], own = self._read(name, to_pandas(given))
            index = own if index is None else index
            for dim, length in zip(self.dims[name], values[name].shape, strict=False):
                values[length_name(str(dim))] = length
        return values, index

    def fits(self, name: str, table: pd.DataFrame) -> bool:
        """Whether a table has the columns of a matrix in `pm.Data`, by name or else in number."""
        old = self.values[name]
        if old.ndim != 2:
            return False
        wanted = [str(x) for x in self._columns(name)]
        if (names := Frame.of(table, old.shape[1], wanted).names) is None:
            return table.shape[1] == old.shape[1]
        return bool(wanted) and set(wanted) <= set(names)

    def _columns(self, name: str) -> pd.Index:
        """Return the coordinates of a matrix's columns, if it has any."""
        return self.coords.get(str(self.dims[name][1]) if self.dims[name] else "", pd.Index([]))

    def _read(self, name: str, given: Any) -> tuple[Array, pd.Index | None]:
        old, dims = self.values[name], self.dims[name]
        if isinstance(given, xr.DataArray):
            given = given.transpose(*dims) if set(given.dims) == set(dims) else given
            given = given.to_pandas() if given.ndim in (1, 2) else given.values
        index = given.index if isinstance(given, pd.Series | pd.DataFrame) else None
        if isinstance(given, pd.DataFrame) and old.ndim == 2:
            wanted = [str(x) for x in self._columns(name)]
            frame = Frame.of(given, old.shape[1], wanted)
            words = self._columns(name).inferred_type == "string"
            by_name = frame.names and (words or set(wanted) & set(frame.names))
            given = frame.numbers(frame.positions(wanted) if by_name else range(frame.width))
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
        return array.astype(old.dtype), index


def _recorded(model: pm.Model, trace: Trace) -> dict[str, xr.DataArray]:
    """Return the trace's copy of each `pm.Data`. A response is filed under its variable's name."""
    names = {x.name for x in model.data_vars}
    found = {str(name): x for name, x in trace.get("constant_data", {}).items() if name in names}
    observed = trace.get("observed_data", xr.Dataset())
    for variable in model.observed_RVs:
        value = model.rvs_to_values[variable]
        while value.owner is not None and len(value.owner.inputs) == 1:
            value = value.owner.inputs[0]
        if value.name in names and variable.name in observed:
            found.setdefault(value.name, observed[variable.name])
    return found
