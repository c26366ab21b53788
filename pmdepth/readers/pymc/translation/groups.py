"""Translate indexing by a row's groups, as in ``effect[group]``, into factors with levels."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    Parameter,
    apply,
    walk,
)
from pmdepth.model.labels import is_counting, is_invented
from pmdepth.model.levels import spelt_number
from pmdepth.readers.pymc.translation.cells import (
    Cell,
    Choice,
    Linear,
    UnsupportedError,
    as_expression,
    has_parameters,
    inputs_of,
    is_number,
    parts,
    require_small,
    times,
    total,
    written,
)
from pmdepth.readers.pymc.translation.levels import by_level

#: A column that numbers the training rows, by which each row can be a group of its own.
ROW_NUMBER = Input("the row's place")


class Groups:
    """Makes one factor for each index of the graph, and finds the labels of its levels."""

    def __init__(self, coefficients: Coefficients, n_rows: int) -> None:
        self.coefficients, self.n_rows = coefficients, n_rows
        # The name of the variable that each coefficient belongs to.
        self.variables = [
            name for name, part in coefficients.slices.items() for _ in range(part.start, part.stop)
        ]
        self._factors: dict[Hashable, Factor] = {}
        self._coords: dict[Hashable, pd.Index | None] = {}

    def relabel(self, columns: Collection[str], numbers: Collection[str]) -> bool:
        """Give each factor the labels that were found for it, and return whether any has labels.

        ``columns`` are the names that are already taken. An index that is among ``numbers`` is also
        used in arithmetic, so it keeps its codes.
        """
        found = {
            key: coords
            for key, coords in self._coords.items()
            if coords is not None and self._factors[key].source not in numbers
        }
        uses = Counter([*columns, *(coords.name for coords in found.values())])
        for key, coords in found.items():
            factor = self._factors[key]
            labelled = replace(factor, labels=tuple(coords))
            spelt = [spelt_number(str(x)) for x in labelled.labels]
            if spelt == list(factor.levels) or len(set(labelled.labels)) < len(spelt):
                continue
            numeric = any(x is not None for x in spelt)
            column = str(coords.name) if uses[coords.name] == 1 else f"{factor.source}_label"
            self._factors[key] = replace(labelled, dimension=column, codes_only=numeric)
        return any(factor.labels for factor in self._factors.values())

    def dimension_of(self, columns: Sequence[str], cells: Array) -> str | None:
        """Return the labelled dimension of the coefficients that multiply a matrix's columns."""
        names, place_of = self.coefficients, {name: at for at, name in enumerate(columns)}
        pairs: dict[str, set[tuple[int, int]]] = defaultdict(set)
        for key, value in (item for cell in cells.flat for item in _multiples(cell)):
            used = {place_of[x.name] for x in inputs_of(value) if x.name in place_of}
            if key is None or len(used) != 1:
                continue
            (column,), first = used, key.coefficients.max() if isinstance(key, Choice) else key
            name = self.variables[first]
            places = np.unravel_index(first - names.slices[name].start, names.shape(name) or 1)
            for dim, place in zip(names.dims[name], places, strict=False):
                pairs[dim].add((column, int(place)))
        in_order = {(at, at) for at in range(len(columns))}
        found = [dim for dim, own in pairs.items() if own == in_order]
        found = [x for x in found if len(names.coords[x]) == len(columns)]
        found = [x for x in found if has_names(names.coords[x])]
        return found[0] if len(found) == 1 else None

    def positions(self, index: Expression, size: int, labels: pd.Index | None) -> Lookup:
        """Return the position that an index picks among ``size``, for each level of its factor."""
        if isinstance(index, Lookup):
            if not ((-size <= index.values) & (index.values < size)).all():
                raise UnsupportedError("has a table of indices that are out of range")
            return Lookup(index.factor, index.values.astype(int) % size)
        index, first = _without_shift(index)
        levels, key = range(first, first + size), (_structure(index), first, size)
        is_column = isinstance(index, Input) and index is not ROW_NUMBER
        if is_column and labels is not None and len(labels) == size:
            # If two dimensions give the same codes different labels, neither is used.
            known = self._coords.setdefault(key, labels)
            self._coords[key] = known if known is not None and known.equals(labels) else None
        if key not in self._factors:
            source = index.name if isinstance(index, Input) else index
            self._factors[key] = Factor(written(index), source, tuple(levels), True)
        return Lookup(self._factors[key], np.arange(size))

    def labels(self, line: Sequence[Cell]) -> pd.Index | None:
        """Return the coordinates of the dimension whose coefficients run along a line of cells."""
        names = self.coefficients
        for found, _ in self._slots(_without_common_part(list(map(_used, line)))[1]).values():
            name = self.variables[found[0]]
            if not names.dims[name]:
                continue
            places = np.unravel_index(found - names.slices[name].start, names.shape(name))
            for dim, place in zip(names.dims[name], places, strict=True):
                coords = names.coords[dim]
                if np.array_equal(place, np.arange(len(coords))):
                    return None if is_invented(dim, coords) else coords.rename(dim)
        return None

    def pick(self, factors: tuple[Factor, ...], table: Array) -> Cell:
        """Return the cell of a row's levels, from a table with an axis for each factor."""
        if any(map(has_parameters, table.flat)):
            position = _lookup(factors, np.arange(float(table.size)).reshape(table.shape))
            return by_level(position, list(map(as_expression, table.flat)))
        sums = [parts(cell) for cell in table.flat]
        if any(isinstance(k, Choice) or not is_number(x) for each in sums for k, x in each.items()):
            require_small(table.size**2)
            marks = np.eye(table.size).reshape(-1, *table.shape)
            return total(map(times, (_lookup(factors, x) for x in marks), table.flat))
        offsets = np.reshape([each.get(None, 0.0) for each in sums], table.shape)
        common, own = _without_common_part(sums)
        picked: Linear = common | {
            Choice(factors, found.reshape(table.shape), weights.reshape(table.shape)): 1.0
            for found, weights in self._slots(own).values()
        }
        if not picked:
            return _lookup(factors, offsets) if offsets.any() else 0.0
        if not offsets.any():
            return picked
        same = (offsets == offsets.flat[0]).all()
        return picked | {None: float(offsets.flat[0]) if same else _lookup(factors, offsets)}

    def _slots(self, cells: Any) -> dict[tuple[str, int], tuple[Array, Array]]:
        """Arrange the coefficients of some cells in arrays that have one entry for each cell.

        Under ``(name, k)`` are the position and the weight of each cell's k-th coefficient of that
        variable. The weight is 0 for a cell that has fewer.
        """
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


def _used(cell: Cell) -> Linear:
    """Return a cell's coefficients, or for a formula its parameters, each with a weight of 1."""
    if not has_parameters(cell):
        return parts(cell)
    used = (x for x in walk(cast(Expression, cell)) if isinstance(x, Parameter))
    return {int(x.positions): 1.0 for x in used if x.factor is None}


def _multiples(cell: Cell) -> Iterator[tuple[int | Choice | None, Cell]]:
    """Yield each coefficient of a cell with what it multiplies, even within a formula."""
    if not has_parameters(cell):
        yield from parts(cell).items()
        return
    for part in walk(cast(Expression, cell)):
        if isinstance(part, Apply) and part.function == "multiply":
            own = [x for x in part.arguments if isinstance(x, Parameter)]
            others = [x for x in part.arguments if not x.has_parameters]
            yield from ((int(x.positions.max()), y) for x in own for y in others)


def _without_common_part(sums: list[Linear]) -> tuple[Linear, list[Linear]]:
    """Split cells into what they all share, such as the mean of centred effects, and the rest."""
    common: Linear = {}
    for key in sums[0] if len(sums) > 1 else ():
        if isinstance(key, int) and all(is_number(each.get(key)) for each in sums):
            counts = Counter(cast(float, each[key]) for each in sums)
            common[key] = max(sorted(counts), key=counts.__getitem__)
    own = [
        {
            key: total([x, times(common[key], -1.0)]) if key in common else x
            for key, x in each.items()
            if x != common.get(key)
        }
        for each in sums
    ]
    return common, cast(list[Linear], own)


def _lookup(factors: tuple[Factor, ...], values: Array) -> Lookup:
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


def has_names(coords: pd.Index) -> bool:
    """Whether coordinates are distinct labels, and not just 0, 1, 2 and so on."""
    return len(set(map(str, coords))) == len(coords) > 0 and not is_counting(coords)
