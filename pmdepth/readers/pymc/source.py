"""Match a model with its trace: the draws of its variables, and the data it was fitted to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import as_numbers, require_finite
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.labels import (
    align,
    align_together,
    is_counting,
    labels_of,
    locate,
    match,
    match_columns,
)
from pmdepth.model.table import MISSING_CURE, Frame, as_table, given_names
from pmdepth.readers.pymc.graphs import (
    GraphCopier,
    Node,
    batch_evaluator,
    behind,
    data_inputs,
    evaluator,
    input_names,
    length_name,
    value_of,
)
from pmdepth.readers.pymc.linear import InputRoles
from pmdepth.readers.traces import Trace, select


@dataclass(frozen=True, eq=False)
class Source:
    """A model with its trace and its training data. Every step of reading it starts from these."""

    model: pm.Model
    trace: Trace
    data: TrainingData
    graphs: GraphCopier

    @classmethod
    def of(cls, model: pm.Model, trace: Trace) -> Source:
        data = training_data(model, trace)
        return cls(model, trace, data, GraphCopier(model, _given_deterministics(model, trace)))

    def copied(self, nodes: list[Node], name: str) -> list[Node]:
        """Copy graphs out of the model, and refuse any that draw random numbers of their own."""
        copies = self.graphs.copy(nodes)
        if any(isinstance(x.type, RandomType) for x in graph_inputs(copies)):
            raise ValueError(
                f"{name!r} depends on a random variable that is not the model's, so the trace has "
                "no draws of it. It belongs to another model, or was made with .dist(). Define it "
                "by name in this model, and sample again. If it is a component of a mixture, pass "
                "as predictor= a vector that the model computes, such as its density on a grid."
            )
        return copies

    def free_names(self, nodes: Iterable[Node]) -> list[str]:
        """Name the free variables that some copied graphs depend on."""
        return [name for name in input_names(nodes) if name not in self.data.values]

    def draws(self, nodes: Iterable[Node]) -> xr.Dataset:
        """Return the draws of the free variables that some copied graphs depend on."""
        return variable_draws(self.model, self.trace["posterior"], self.free_names(nodes))

    def values(self, nodes: Iterable[Node]) -> dict[str, Any]:
        """Return the data, and the first draw of the free variables in some copied graphs."""
        first = {str(name): x.values[0, 0] for name, x in self.draws(nodes).items()}
        return {**self.data.values, **first}

    def value(self, node: Node) -> Array:
        """Evaluate a copied graph at the first draw."""
        return value_of(node, self.values([node]))

    def at_draws(self, nodes: list[Node]) -> list[Array]:
        """Evaluate copied graphs of the free variables at every draw, with the chains joined."""
        flat = joined_chains(self.draws(nodes))
        return batch_evaluator(nodes, flat)({**self.data.values, **flat})

    def roles(self, nodes: Iterable[Node], row_shape: tuple[int, ...]) -> InputRoles:
        """Say which inputs of some copied graphs are free variables, and which are data."""
        arrays = [name for name in self.data.dims if self.data.values[name].ndim]
        named = [x.name for x in self.model.deterministics]
        return InputRoles(self.free_names(nodes), named, arrays, row_shape)


def _given_deterministics(model: pm.Model, trace: Trace) -> list[str]:
    """Name the Deterministics that the trace holds without the variables they come from."""
    posterior, free = trace["posterior"], set(model.free_RVs)
    row_axes = {size for x in trace.get("observed_data", {}).values() for size in x.shape}
    return [
        x.name
        for x in model.deterministics
        if x.name in posterior
        and row_axes
        and not row_axes & set(posterior[x.name].shape[2:])
        and any(parent.name not in posterior for parent in free.intersection(ancestors([x])))
    ]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A copy of a model's `pm.Data` and coordinates, as they were in training."""

    #: Each `pm.Data`, and each dimension's length, under the name of its input.
    values: Mapping[str, Any]
    #: The dimensions of each `pm.Data`.
    dims: Mapping[str, tuple[str | None, ...]]
    coords: Mapping[str, pd.Index]
    #: The data that had been changed since sampling, and were taken from the trace.
    restored: frozenset[str]
    #: The data that the trace has no copy of, so that a change would go unseen.
    unrecorded: frozenset[str]
    #: The dimensions of the responses.
    row_dims: frozenset[str]
    #: The other dimensions of the free variables.
    fixed_dims: frozenset[str]

    def updated(self, new: Mapping[Any, Any]) -> tuple[dict[str, Any], pd.Index | None]:
        """Return all the data with some replaced by new values, and the labels of the new rows."""
        values = dict(self.values)
        new, index = self._in_order(new)
        for name, given in new.items():
            values[name] = self._read(name, given)
            for dim, length in zip(self.dims[name], values[name].shape, strict=False):
                values[length_name(str(dim))] = length
        return values, index

    def by_name(self, X: Any, needed: Sequence[str]) -> dict[str, Any]:
        """Split a table among `pm.Data`: a column for a vector, the labelled ones for a matrix."""
        given = given_names(X) if isinstance(X, Mapping | pd.DataFrame) else {}
        new = {name: X[given[name]] for name in self.dims if name in given}
        if not new and len(needed) == 1 and not isinstance(X, Mapping):
            return {needed[0]: X}
        if isinstance(X, pd.DataFrame):
            new |= {x: X for x in needed if x not in new and self.fits(x, X)}
        return new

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
        ordered = {name: self.in_model_order(name, given) for name, given in new.items()}
        by_length: dict[int, list[str]] = {}
        for name in new:
            if self.values[name].ndim and not self.fixed_dims & set(self.dims[name][:1]):
                by_length.setdefault(len(self.values[name]), []).append(name)
        index = None
        for _, names in sorted(by_length.items()):
            aligned, own = align_together({name: ordered[name] for name in names})
            ordered, index = ordered | aligned, index if own is None else own
        return ordered, index

    def in_model_order(self, name: str, given: Any) -> Any:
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
    rows = _dims_of(model, model.observed_RVs)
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
    unrecorded, fixed = frozenset(dims) - set(recorded), _dims_of(model, model.free_RVs) - rows
    return TrainingData(values, dims, coords, frozenset(restored), unrecorded, rows, fixed)


def _dims_of(model: pm.Model, variables: Iterable[Node]) -> frozenset[str]:
    return frozenset(dim for x in variables for dim in model.named_vars_to_dims.get(x.name, ()))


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
    return saved.size == response.size and np.allclose(saved.values.ravel(), response.ravel())


def _recorded(model: pm.Model, trace: Trace) -> dict[str, xr.DataArray]:
    """Return the trace's copy of each `pm.Data`. That of a response is in ``observed_data``."""
    names = {x.name for x in data_inputs(model)}
    found = {str(name): x for name, x in trace.get("constant_data", {}).items() if name in names}
    observed = trace.get("observed_data", xr.Dataset())
    for variable in model.observed_RVs:
        value = behind(model.rvs_to_values[variable], _CONVERSIONS)
        if value.name in names and variable.name in observed:
            found.setdefault(value.name, observed[variable.name])
    return found


def model_order(
    model: pm.Model, saved: xr.Dataset | xr.DataArray, dims: Iterable[Any]
) -> dict[str, list[Any]]:
    """Return the trace's labels in the model's order, for the dimensions where that differs."""
    rows, order = _dims_of(model, model.observed_RVs), {}
    for dim in set(dims) & set(saved.indexes) - set(SAMPLE_DIMS):
        wanted, found = model.coords.get(dim), saved.indexes[dim]
        try:
            positions = match(found, None if wanted is None else list(wanted), dim)
        except ValueError:
            if dim in rows:  # pm.set_data gives the rows new labels.
                continue
            raise ValueError(
                f"The dimension {dim!r} holds {listed(found)} in the trace and {listed(wanted)} "
                "in the model. Is this the trace of another model? If not, give both the same "
                "coordinates."
            ) from None
        if positions is not None and (np.diff(positions) < 0).any():
            order[dim] = list(found[positions])
    return order


def variable_draws(model: pm.Model, posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Return the draws of the model's variables, laid out as the model has them."""
    chosen = select(posterior, names)
    chosen = chosen.sel(model_order(model, chosen, chosen.dims))
    for name in names:
        dims = tuple(model.named_vars_to_dims.get(name, ()))
        if set(dims) == set(chosen[name].dims[2:]):
            chosen[name] = chosen[name].transpose(*SAMPLE_DIMS, *dims)
        have, need = chosen[name].shape[2:], model[name].type.shape
        fits = all(b in (None, a) for a, b in zip(have, need, strict=False))
        if len(have) != len(need) or not fits:
            raise ValueError(
                f"{name!r} has shape {have} in the trace and {need} in the model. Is this the "
                "trace of another model?"
            )
    return chosen


def joined_chains(draws: xr.Dataset) -> dict[str, Array]:
    return {str(name): x.values.reshape(-1, *x.shape[2:]) for name, x in draws.items()}
