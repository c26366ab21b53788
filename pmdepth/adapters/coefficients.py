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
from pmdepth.adapters.labels import align, as_index, is_default, labels_of, locate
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
        if isinstance(point, pd.Series | xr.DataArray):
            point = self._keyed(point, what)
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

    def _keyed(self, point: pd.Series | xr.DataArray, what: str) -> Any:
        """Turn a labelled array into values by variable or by label, or else into a vector."""
        if isinstance(point, xr.DataArray):
            point = point.squeeze([dim for dim in SAMPLE_DIMS if point.sizes.get(dim) == 1])
        own, (name, *others) = labels_of(point), self.dims
        if point.ndim == 1 and own is not None and {*self.labels} <= {*own}:
            return dict(zip(own, np.asarray(point), strict=True))
        if not others and point.ndim == len(self.dims[name]):
            return {name: point}
        if point.ndim != 1 or own is None:
            return point
        if pd.api.types.is_integer_dtype(own):
            return align(point, range(self.size), what, "the coefficients")
        return dict(zip(own, np.asarray(point), strict=True))

    def _in_order(self, name: str, value: Any, what: str) -> Any:
        """Give a labelled value the order of a variable's dimensions, and of their coordinates."""
        dims = self.dims[name]
        if isinstance(value, xr.DataArray):
            value = value.squeeze([dim for dim in SAMPLE_DIMS if value.sizes.get(dim) == 1])
        if value.ndim != len(dims):
            return value
        if isinstance(value, xr.DataArray) and set(value.dims) == set(dims):
            value = value.transpose(*dims)
        elif len(dims) == 2 and (
            not self._labels_dim(value, 0, dims[0]) and self._labels_dim(value, 1, dims[0])
        ):
            value = value.T
        for axis, dim in enumerate(dims):
            own, wanted = labels_of(value, axis), self.coords[dim]
            if own is None:
                continue
            # Names say that the order matters, even if the trace has none to match them with.
            strict = not pd.api.types.is_integer_dtype(as_index(own))
            strict |= isinstance(value, xr.DataArray) and not is_default(own)
            if strict and len(missing := wanted[locate(own.unique(), wanted) < 0]):
                raise ValueError(
                    f"{what} has no value of {name!r} for {listed(missing)}. Label it as fit.coef "
                    "is, or pass a plain array to match by position."
                )
            of = f"the trace's {dim!r}"
            extra = not is_default(wanted)
            value = align(value, wanted, f"{name!r} in {what}", of, axis=axis, extra=extra)
        return value

    def _labels_dim(self, value: Any, axis: int, dim: str) -> bool:
        own = labels_of(value, axis)
        named = own is not None and not is_default(own)
        return named and bool((locate(own, self.coords[dim]) >= 0).all())

    def _flat(self, name: str, value: Any, what: str) -> Array:
        if isinstance(value, pd.Series | pd.DataFrame | xr.DataArray):
            value = self._in_order(name, value, what)
        array = as_numbers(value, f"{name!r} in {what}")
        if array.squeeze().shape != np.empty(self.shape(name)).squeeze().shape:
            raise ValueError(
                f"{name!r} in {what} has shape {array.shape}, and {self.shape(name)} in the trace."
            )
        return array.ravel()
