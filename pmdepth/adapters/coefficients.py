"""The names of the coefficients: between the trace's variables and one flat vector."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.adapters.checks import as_numbers, listed, require_finite, require_size
from pmdepth.adapters.traces import SAMPLE_DIMS
from pmdepth.core.rows import Array


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The dimensions of each variable, in the vector's order, and their coordinates."""

    dims: Mapping[str, tuple[str, ...]]
    coords: Mapping[str, pd.Index]

    @classmethod
    def of(cls, posterior: xr.Dataset) -> tuple[Coefficients, Array]:
        """Name the variables of a posterior, and flatten them to (chain, draw, coefficient)."""
        dims = {str(name): tuple(map(str, var.dims[2:])) for name, var in posterior.items()}
        coords = {dim: posterior.get_index(dim) for each in dims.values() for dim in each}
        for dim, index in coords.items():
            if not index.is_unique:
                raise ValueError(
                    f"The dimension {dim!r} repeats {listed(index[index.duplicated()])}. Give "
                    "each coefficient its own name."
                )
        names = cls(dims, coords)
        leading = [posterior.sizes.get(dim, 0) for dim in SAMPLE_DIMS]
        require_size(math.prod(leading), names.size)
        flat = [posterior[name].values.reshape(*leading, -1) for name in dims]
        # One memory order for every trace, so that sums round alike.
        return names, np.ascontiguousarray(np.concatenate(flat, axis=-1))

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one variable."""
        return tuple(len(self.coords[dim]) for dim in self.dims[name])

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each variable lies in the vector."""
        ends = np.cumsum([0] + [math.prod(self.shape(name)) for name in self.dims]).tolist()
        return {name: slice(*ends[at : at + 2]) for at, name in enumerate(self.dims)}

    @property
    def size(self) -> int:
        """The length of the vector."""
        return sum(part.stop - part.start for part in self.slices.values())

    @cached_property
    def labels(self) -> list[str]:
        """ArviZ's label for each entry of the vector, such as ``beta[age]``."""
        from arviz_base.labels import BaseLabeller

        label = BaseLabeller().make_label_flat
        return [
            label(name, dict(zip(dims, values, strict=True)), dict.fromkeys(dims, 0))
            for name, dims in self.dims.items()
            for values in product(*(self.coords[dim].values for dim in dims))
        ]

    def unpack(self, values: Array, leading: tuple[str, ...] = ()) -> xr.Dataset:
        """Label an array whose last axis is the vector."""
        variables = {
            name: (
                leading + dims,
                values[..., self.slices[name]].reshape(values.shape[:-1] + self.shape(name)).copy(),
            )
            for name, dims in self.dims.items()
        }
        return xr.Dataset(variables, coords=dict(self.coords))

    def pack(self, point: Any, what: str) -> Array:
        """Read one point: a vector, a Series by label, or values by variable."""
        if isinstance(point, pd.Series) and not pd.api.types.is_integer_dtype(point.index):
            point = point.to_dict()
        if not isinstance(point, Mapping):
            vector = np.atleast_1d(as_numbers(point, what))
        elif all(name in point for name in self.dims):
            vector = np.concatenate([self._flat(name, point[name], what) for name in self.dims])
        elif all(label in point for label in self.labels):
            vector = as_numbers([point[label] for label in self.labels], what)
        else:
            missing = listed(name for name in self.dims if name not in point)
            raise ValueError(f"{what} has no value for {missing}. Give one for each variable.")
        if vector.shape != (self.size,):
            raise ValueError(
                f"{what} has shape {vector.shape}, but the model has {self.size} coefficients: "
                f"{listed(self.labels)}. Pass them in that order, or a dict by variable."
            )
        require_finite(vector, what, [("coefficient", self.labels)], "A point must be finite.")
        return vector.copy()

    def _flat(self, name: str, value: Any, what: str) -> Array:
        dims = self.dims[name]
        if isinstance(value, pd.Series) and len(dims) == 1:
            own = self.coords[dims[0]]
            named = not pd.api.types.is_integer_dtype(value.index) or (
                set(value.index) == set(own) and list(own) != list(range(len(own)))
            )
            value = xr.DataArray(value.rename_axis(dims[0])) if named else value.to_numpy()
        if isinstance(value, xr.DataArray):
            value = value.squeeze([dim for dim in SAMPLE_DIMS if value.sizes.get(dim) == 1])
            if set(value.dims) == set(dims):
                wanted = {dim: self.coords[dim] for dim in dims if dim in value.indexes}
                for dim, index in wanted.items():
                    if value.indexes[dim].inferred_type == "string":  # A saved date is text.
                        wanted[dim] = index = index.map(str)
                    if len(missing := index.difference(value.indexes[dim])):
                        raise ValueError(f"{what} has no value of {name!r} for {listed(missing)}.")
                value = value.sel(wanted).transpose(*dims)
        array = as_numbers(value, f"{name!r} in {what}")
        if array.squeeze().shape != np.empty(self.shape(name)).squeeze().shape:
            raise ValueError(
                f"{name!r} in {what} has shape {array.shape}, and {self.shape(name)} in the trace."
            )
        return array.ravel()
