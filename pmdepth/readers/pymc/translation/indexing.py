"""Indexing an array of cells, by constants and by each row's groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Lookup
from pmdepth.readers.pymc.translation.arrays import (
    CONSTANT_ROWS,
    MIXES_ROWS,
    ROWS,
    Symbolic,
    broadcast,
    filled,
    require_small,
)
from pmdepth.readers.pymc.translation.cells import (
    Cell,
    Choice,
    UnsupportedError,
    is_number,
    parts,
    total,
)
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER, Groups

#: ``arange(n_rows)``, which has a translation only as an index into the rows themselves.
ROW_NUMBERS = Symbolic(np.array([np.nan], object), 0)


def indexed(
    array: Symbolic, index: Sequence[Any], groups: Groups, coords: Sequence[pd.Index | None] = ()
) -> Symbolic:
    """Return ``array[index]``. ``coords`` has the labels of the array's axes, if they are known."""
    entries = _by_axis(array, index)
    starts, row = _selection(array, entries)
    by_group = [
        (at, axis, entry)
        for at, (axis, entry) in enumerate(entries)
        if isinstance(entry, Symbolic) and axis != array.row
    ]
    flat, shape = array.cells.ravel(), array.cells.shape
    if not by_group:
        return Symbolic(flat[starts.ravel()].reshape(starts.shape), row)
    steps = []
    for at, axis, entry in by_group:
        stride = int(np.prod(shape[axis + 1 :]))
        labels = coords[axis] if axis < len(coords) else None
        if labels is None:
            labels = groups.labels(flat[starts.flat[0] + stride * np.arange(shape[axis])])
        own = [
            x if is_number(x) else groups.positions(x, shape[axis], labels)
            for x in entry.cells.flat
        ]
        moves = [
            int(x) % shape[axis] * stride
            if isinstance(x, float)
            else Lookup(x.factor, x.values * stride)
            for x in own
        ]
        steps.append([moves[k] for k in _which_entry(shape, entries, at).flat])
    cells = [
        _picked(flat, start, own, groups) for start, *own in zip(starts.flat, *steps, strict=True)
    ]
    return Symbolic(filled(starts.shape, cells), row)


def by_own_row(operands: list[Symbolic], groups: Groups) -> list[Symbolic]:
    """Index by a row's place those operands that hold a coefficient for each training row."""
    row = next((x.row for x in operands if x.row is not None), None)
    if row is None:
        return operands
    changed = list(operands)
    for at, array in enumerate(operands):
        if array.row is None and array.cells.shape[row] == groups.n_rows > 1:
            place = Symbolic(filled((1,), [ROW_NUMBER]), 0)
            changed[at] = indexed(array, [*[slice(None)] * row, place], groups)
            if not all(map(_is_own_effect, changed[at].cells.flat)):
                raise UnsupportedError(CONSTANT_ROWS)
    return changed


def _is_own_effect(cell: Cell) -> bool:
    """Whether the rows differ only in that each has other coefficients than all the rest."""
    return all(
        is_number(value)
        and (
            not isinstance(key, Choice)
            or (np.ptp(key.weights) == 0 and len(np.unique(key.coefficients)) == key.weights.size)
        )
        for key, value in parts(cell).items()
    )


def updated(array: Symbolic, index: Sequence[Any], new: Symbolic, replaces: bool) -> Symbolic:
    """Return an array with ``new`` put in place of ``array[index]``, or added to it."""
    if any(isinstance(entry, Symbolic) for entry in index):
        raise UnsupportedError("assigns to entries that the data pick")
    places, row = _selection(array, _by_axis(array, index))
    new = broadcast(new, Symbolic(places, row).shape())
    if new.row != row:
        raise UnsupportedError(MIXES_ROWS)
    cells = array.cells.flatten()
    for at, cell in zip(places.flat, new.cells.flat, strict=True):
        cells[at] = cell if replaces else total([cells[at], cell])
    return Symbolic(cells.reshape(array.cells.shape), array.row)


def _by_axis(array: Symbolic, index: Sequence[Any]) -> list[tuple[int, Any]]:
    """Pair each entry of an index with its axis, and check that all rows are kept in order."""
    entries: list[tuple[int, Any]] = []
    axis = 0
    for given in index:
        is_mask = isinstance(given, np.ndarray) and given.dtype == bool
        for entry in given.nonzero() if is_mask else [given]:
            numbers_rows = isinstance(entry, Symbolic) and any(
                is_number(x) and np.isnan(x) for x in entry.cells.flat
            )
            whole = isinstance(entry, slice) and entry.indices(ROWS) == (0, ROWS, 1)
            if entry is not None and (
                not (whole or numbers_rows) if axis == array.row else numbers_rows
            ):
                raise UnsupportedError(MIXES_ROWS)
            entries.append((axis, entry))
            axis += entry is not None
    return entries


def _first_groups(entries: list[tuple[int, Any]], n_rows: int) -> list[Any]:
    """Return the index that puts all of some number of rows in the first group."""
    return [np.zeros(x.shape(n_rows), int) if isinstance(x, Symbolic) else x for _, x in entries]


def _selection(array: Symbolic, entries: list[tuple[int, Any]]) -> tuple[Array, int | None]:
    """Return the flat positions that are picked for the first groups, and their axis of rows."""
    places = np.arange(array.cells.size).reshape(array.cells.shape)
    one, two = (
        np.asarray(np.broadcast_to(places, array.shape(n))[tuple(_first_groups(entries, n))])
        for n in (1, 2)
    )
    rows = np.flatnonzero(np.not_equal(one.shape, two.shape))
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    return one, int(rows[0]) if len(rows) else None


def _which_entry(shape: tuple[int, ...], entries: list[tuple[int, Any]], at: int) -> Array:
    """Return, for each cell of the result, which cell of one index array has picked it."""
    (axis, entry), index = entries[at], _first_groups(entries, 1)
    numbers = np.arange(entry.cells.size)
    index[at] = numbers.reshape(entry.cells.shape)
    along = numbers.reshape(-1, *[1] * (len(shape) - axis - 1))
    return np.broadcast_to(along, (*shape[:axis], len(numbers), *shape[axis + 1 :]))[tuple(index)]


def _picked(flat: Array, start: int, moves: Sequence[Any], groups: Groups) -> Cell:
    """Return the cell at ``start`` plus the moves, each a number or one for each level."""
    by_factor: dict[Any, Array] = {}
    for move in moves:
        if isinstance(move, Lookup):
            by_factor[move.factor] = by_factor.get(move.factor, 0) + move.values
        else:
            start += move
    if not by_factor:
        return flat[start]
    require_small(int(np.prod([len(x) for x in by_factor.values()])))
    return groups.pick(tuple(by_factor), flat[start + sum(np.ix_(*by_factor.values()))])
