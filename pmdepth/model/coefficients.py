"""The names of the coefficients: between the trace's variables and one flat vector."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmdepth.core.arrays import Array

#: The leading dimensions of a variable's draws.
SAMPLE_DIMS = ("chain", "draw")


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The dimensions of each variable, in the vector's order, and their coordinates.

    ``formulas`` gives the variable that each formula stands for, where that has a shorter name.
    A formula serves as a key wherever the name does.
    """

    dims: Mapping[str, tuple[str, ...]]
    coords: Mapping[str, pd.Index]
    formulas: Mapping[str, str] = field(default_factory=dict)

    def key(self, given: Any) -> Any:
        """Put the name in place of a formula in a variable, a label or a dimension."""
        for formula, name in self.formulas.items() if isinstance(given, str) else ():
            for start in ("", "~"):
                rest = given.removeprefix(start + formula)
                if rest != given and (not rest or rest.startswith(("[", "_dim_"))):
                    return start + name + rest
        return given

    def rekeyed(self, given: Any) -> Any:
        """Apply `key` to a name, a list of them, or the labels of a table, a dict or a Dataset."""
        if not self.formulas:
            return given
        if isinstance(given, xr.Dataset):
            names = {x: self.key(x) for x in {*given.variables, *given.dims}}
            return given.rename({old: new for old, new in names.items() if old != new})
        if isinstance(given, dict):
            return {self.key(name): value for name, value in given.items()}
        if isinstance(given, pd.Series):
            return given.rename(index=self.key)
        if any(self.key(x) != x for x in getattr(given, "columns", ())):
            names = {x: self.key(x) for x in given.columns}
            return given.rename(columns=names) if hasattr(given, "index") else given.rename(names)
        return [self.key(x) for x in given] if isinstance(given, list | tuple) else self.key(given)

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
        return [
            f"{name}[{', '.join(map(str, values))}]" if dims else name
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

    def for_user(self, vector: Array) -> xr.Dataset:
        """Label a vector, as a Dataset in which formulas are keys too."""
        plain = self.unpack(vector)
        if not self.formulas:
            return plain
        attrs = {f"formula of {name}": formula for formula, name in self.formulas.items()}
        return _WithFormulas(plain.data_vars, plain.coords, attrs)


class _WithFormulas(xr.Dataset):
    """A Dataset whose variables can also be looked up by the formulas in its attributes."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        keys = [self._name(x) for x in key] if isinstance(key, list) else self._name(key)
        return super().__getitem__(keys)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._name(key))

    def _name(self, key: Any) -> Any:
        found = (name for name, x in self.attrs.items() if isinstance(key, str) and x == key)
        return next((name.removeprefix("formula of ") for name in found), key)
