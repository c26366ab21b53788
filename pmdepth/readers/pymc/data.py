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
from pytensor.graph import Constant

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
from pmdepth.readers.pymc.graphs import (
    GraphCopier,
    data_inputs,
    evaluator,
    input_names,
    length_name,
    operation,
)
from pmdepth.readers.pymc.variables import model_order
from pmdepth.readers.traces import Trace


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


#: Operations that change only the type of a response. Through these, the trace's observed values
#: are also a copy of the `pm.Data` that held them.
_CONVERSIONS = frozenset(
    "Cast Round SpecifyShape TensorFromXTensor ViewOp XTensorFromTensor".split()
)


def current_values(model: pm.Model) -> dict[str, Any]:
    """Return each `pm.Data` and each dimension's length as they are now, by input name."""
    values = {
        x.name: np.array(x.data) if isinstance(x, Constant) else x.get_value()
        for x in data_inputs(model)
    }
    for dim, length in model.dim_lengths.items():
        if isinstance(length, SharedVariable):
            values[length_name(dim)] = int(length.get_value())
    return values


def training_data(model: pm.Model, trace: Trace) -> TrainingData:
    """Take the training data from the trace where it has them, else from the model."""
    values = current_values(model)
    dims = {x.name: tuple(model.named_vars_to_dims.get(x.name, ())) for x in data_inputs(model)}
    coords = {dim: pd.Index(c) for dim, c in model.coords.items() if c is not None}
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
            coords[dim], values[length_name(dim)] = saved.get_index(dim), saved.sizes[dim]
    free = {dim for x in model.free_RVs for dim in model.named_vars_to_dims.get(x.name, ())}
    unrecorded = frozenset(dims) - set(recorded)
    kinds = frozenset(rows), frozenset(free - rows)
    return TrainingData(values, dims, coords, frozenset(restored), unrecorded, *kinds)


def lost_data(model: pm.Model, trace: Trace, data: TrainingData) -> frozenset[str]:
    """Name the `pm.Data` of a response that have changed since sampling and cannot be restored.

    The trace keeps what the likelihood observed, such as ``log(cost)``, and need not keep ``cost``.
    """
    observed, lost = trace.get("observed_data", xr.Dataset()), set()
    for variable in model.observed_RVs if data.unrecorded else ():
        response = GraphCopier(model).copy([model.rvs_to_values[variable]])
        sources = set(input_names(response)) & data.unrecorded
        if sources and variable.name in observed:
            try:
                same = same_response(observed[variable.name], evaluator(response)(data.values)[0])
            except (ValueError, IndexError, AssertionError):
                same = False
            lost |= set() if same else sources
    return frozenset(lost)


def same_response(saved: xr.DataArray, response: Array) -> bool:
    """Whether the trace's observed values are those that the model gives."""
    return saved.size == response.size and np.allclose(saved.values.ravel(), response.ravel())


def _recorded(model: pm.Model, trace: Trace) -> dict[str, xr.DataArray]:
    """Return the trace's copy of each `pm.Data`. A response is filed under its variable's name."""
    names = {x.name for x in data_inputs(model)}
    found = {str(name): x for name, x in trace.get("constant_data", {}).items() if name in names}
    observed = trace.get("observed_data", xr.Dataset())
    for variable in model.observed_RVs:
        value = model.rvs_to_values[variable]
        while operation(value) in _CONVERSIONS:
            value = value.owner.inputs[0]
        if value.name in names and variable.name in observed:
            found.setdefault(value.name, observed[variable.name])
    return found
