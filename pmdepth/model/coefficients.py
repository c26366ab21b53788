"""The names of the coefficients, which link the trace's variables with one flat vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array

#: The leading dimensions of a variable's draws.
SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The variables whose values make up the vector of coefficients."""

    #: The dimensions of each variable, in the vector's order.
    dims: Mapping[str, tuple[str, ...]]
    coords: Mapping[str, pd.Index]
    #: {formula: short name} for derived coefficients whose formula is too long to be a name.
    formulas: Mapping[str, str] = field(default_factory=dict)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in self.dims[name])

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Where each variable lies in the vector."""
        ends = np.cumsum([0] + [math.prod(self.shape(name)) for name in self.dims]).tolist()
        return {name: slice(*ends[at : at + 2]) for at, name in enumerate(self.dims)}

    @property
    def positions(self) -> list[Array]:
        """The positions of each variable in the vector, in the variable's own shape."""
        every = np.arange(self.size)
        return [every[part].reshape(self.shape(name)) for name, part in self.slices.items()]

    @property
    def size(self) -> int:
        return sum(part.stop - part.start for part in self.slices.values())

    @cached_property
    def labels(self) -> list[str]:
        """ArviZ's label for each entry of the vector, such as ``beta[age]``."""
        return [
            f"{name}[{', '.join(map(str, values))}]" if dims else name
            for name, dims in self.dims.items()
            for values in product(*(self.coords[dim].values for dim in dims))
        ]

    def split(self, values: Array) -> dict[str, Array]:
        """Cut an array whose last axis is the vector into the variables, each in its shape."""
        leading = values.shape[:-1]
        return {
            x: values[..., at].reshape(leading + self.shape(x)) for x, at in self.slices.items()
        }

    def unpack(self, values: Array, leading: tuple[str, ...] = ()) -> xr.Dataset:
        """Return an array whose last axis is the vector as a Dataset of the variables."""
        variables = {x: (leading + self.dims[x], y.copy()) for x, y in self.split(values).items()}
        return xr.Dataset(variables, coords=dict(self.coords))

    def for_user(self, vector: Array) -> xr.Dataset:
        """Label a vector, with the formula behind each short name among its attributes."""
        attrs = {f"formula of {name}": formula for formula, name in self.formulas.items()}
        return self.unpack(vector).assign_attrs(attrs)
