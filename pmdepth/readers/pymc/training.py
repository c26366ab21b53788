"""A model's data as they were in training, taken from the trace where it has a copy."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.graphs import (
    GraphCopier,
    data_inputs,
    evaluator,
    input_names,
    length_name,
)
from pmdepth.readers.pymc.operations import operation
from pmdepth.readers.pymc.variables import model_order
from pmdepth.readers.traces import Trace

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
