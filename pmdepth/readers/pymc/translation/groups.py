"""Picking a cell from a table by each row's groups."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.expressions import Apply, Constant, Expression, Factor, Input, Lookup, apply
from pmdepth.readers.pymc.translation.arrays import require_small
from pmdepth.readers.pymc.translation.cells import (
    Cell,
    Choice,
    Known,
    Linear,
    UnsupportedError,
    is_number,
    parts,
    times,
    total,
    written,
)


class Groups:
    """Makes one factor for each index, and finds the labels of its levels.

    Attributes
    ----------
    coefficients
    variables
        The name of the variable that each coefficient belongs to.
    """

    def __init__(self, coefficients: Coefficients) -> None:
        self.coefficients = coefficients
        self.variables = [
            name for name, part in coefficients.slices.items() for _ in range(part.start, part.stop)
        ]
        self._factors: dict[Hashable, Factor] = {}
        self._labels: dict[Hashable, tuple[Any, ...]] = {}

    def relabel(self) -> bool:
        """Forget the factors if a later table changed the labels of any, and tell whether so."""
        stale = any(x.labels != self._labels.get(key, ()) for key, x in self._factors.items())
        if stale:
            self._factors.clear()
        return stale

    def positions(self, index: Expression, size: int, labels: pd.Index | None) -> Lookup:
        """Return the position that an index picks among ``size``, for each level of its factor."""
        if isinstance(index, Lookup):
            if not ((-size <= index.values) & (index.values < size)).all():
                raise UnsupportedError("has a table of indices that are out of range")
            return Lookup(index.factor, index.values.astype(int) % size)
        index, first = _without_shift(index)
        levels, key = range(first, first + size), (_structure(index), first, size)
        if isinstance(index, Input) and labels is not None and (own := _usable(labels, levels)):
            # Two dimensions that label the same codes differently leave only the codes certain.
            self._labels[key] = own if self._labels.get(key, own) == own else ()
        if key not in self._factors:
            source = index.name if isinstance(index, Input) else index
            known = self._labels.get(key, ())
            self._factors[key] = Factor(written(index), source, tuple(levels), True, known)
        return Lookup(self._factors[key], np.arange(size))

    def labels(self, line: Sequence[Cell]) -> pd.Index | None:
        """Return the coordinates of the dimension whose coefficients run along a line of cells."""
        names = self.coefficients
        for found, _ in self._slots(line).values():
            name = self.variables[found[0]]
            if not names.dims[name]:
                continue
            places = np.unravel_index(found - names.slices[name].start, names.shape(name))
            for dim, place in zip(names.dims[name], places, strict=True):
                if np.array_equal(place, np.arange(len(names.coords[dim]))):
                    return names.coords[dim]
        return None

    def pick(self, factors: tuple[Factor, ...], table: Array) -> Cell:
        """Return the cell of a row's levels, from a table with an axis for each factor."""
        sums = [parts(cell) for cell in table.flat]
        if any(isinstance(k, Choice) or not is_number(x) for each in sums for k, x in each.items()):
            require_small(table.size**2)
            marks = np.eye(table.size).reshape(-1, *table.shape)
            return total(map(times, (_lookup(factors, x) for x in marks), table.flat))
        offsets = np.reshape([each.get(None, 0.0) for each in sums], table.shape)
        picked: Linear = {
            Choice(factors, found.reshape(table.shape), weights.reshape(table.shape)): 1.0
            for found, weights in self._slots(table.ravel()).values()
        }
        if not picked:
            return _lookup(factors, offsets)
        same = (offsets == offsets.flat[0]).all()
        return picked | {None: float(offsets.flat[0]) if same else _lookup(factors, offsets)}

    def _slots(self, cells: Any) -> dict[tuple[str, int], tuple[Array, Array]]:
        """Line up the cells' first coefficients of each variable, then their second, and so on."""
        slots: dict[tuple[str, int], tuple[Array, Array]] = {}
        for at, cell in enumerate(cells):
            seen: dict[str, int] = {}
            for key, weight in parts(cell).items():
                if isinstance(key, int) and is_number(weight):
                    name = self.variables[key]
                    slot = name, seen.setdefault(name, 0)
                    seen[name] += 1
                    if slot not in slots:
                        require_small(len(cells) * len(slots))
                        slots[slot] = np.full(len(cells), key), np.zeros(len(cells))
                    slots[slot][0][at], slots[slot][1][at] = key, weight
        return slots


def _lookup(factors: tuple[Factor, ...], values: Array) -> Known:
    """Return the number for a row's levels, from a table with an axis for each factor."""
    if len(factors) == 1:
        return Lookup(factors[0], values)
    places = np.arange(values.size, dtype=float).reshape(values.shape)
    steps = (np.moveaxis(places, axis, -1)[(0,) * (values.ndim - 1)] for axis in range(values.ndim))
    source = apply("add", *map(Lookup, factors, steps))
    name = ", ".join(factor.name for factor in factors)
    return Lookup(Factor(name, source, tuple(range(values.size))), values.ravel())


def _without_shift(index: Expression) -> tuple[Expression, int]:
    """Split an index such as ``g - 1`` into ``g`` and its value for the first group."""
    if isinstance(index, Apply) and index.function in ("add", "subtract"):
        match index.arguments:
            case (inner, Constant(value=shift)) if shift.is_integer():
                return inner, int(shift if index.function == "subtract" else -shift)
    return index, 0


def _structure(expression: Expression) -> Hashable:
    """Return a key that is equal for expressions that are written alike."""
    if isinstance(expression, Apply):
        return expression.function, *map(_structure, expression.arguments)
    if isinstance(expression, Lookup):
        return expression.factor, expression.values.tobytes()
    return repr(expression)


def _usable(labels: pd.Index, levels: range) -> tuple[Any, ...]:
    """Return labels that can be saved, and that cannot be mistaken for codes or each other."""
    own = labels.tolist()
    if len(own) != len(levels) or not labels.is_unique or not set(own).isdisjoint(levels):
        return ()
    return tuple(own)
