"""Evaluating a predictor's graph on arrays of cells."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.subtensor import indices_from_subtensor

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Lookup, NotTranslatableError
from pmdepth.readers.pymc.graphs import Node, as_formula, operation
from pmdepth.readers.pymc.translation.cells import (
    CONSTANT_ROWS,
    MIXES_ROWS,
    ROWS,
    Cell,
    Choice,
    Symbolic,
    UnsupportedError,
    accumulated,
    broadcast,
    elementwise,
    filled,
    is_number,
    joined,
    mapped,
    matrix_product,
    parts,
    reduced,
    require_small,
    total,
    zeros,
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


_UNCHANGED = frozenset(
    "Assert CheckAndRaise CheckParameterValue DeepCopyOp ScalarFromTensor SpecifyShape "
    "TensorFromScalar Unbroadcast ViewOp".split()
)

#: Operations on lengths, which may be given the number of rows without making anything that long.
_ON_LENGTHS = _UNCHANGED | {"DimShuffle", "Join", "MakeSlice", "MakeVector", "Shape", "Shape_i"}


def evaluate(
    output: Node,
    inputs: Mapping[str, Any],
    groups: Groups,
    coords: Mapping[str, Sequence[pd.Index | None]],
) -> Symbolic:
    """Evaluate a graph whose inputs are arrays of numbers or of cells.

    ``coords`` has the labels of each axis of the inputs that are data.
    """
    values = {
        x: x.data if isinstance(x, Constant) else inputs[x.name] for x in graph_inputs([output])
    }
    for step in toposort([output]):
        given = [values[x] for x in step.inputs]
        try:
            if any(isinstance(x, Symbolic) for x in given) or _makes_rows(step, given):
                results = _on_cells(step, given, groups, coords)
            else:
                results = _on_numbers(step, given)
        except (UnsupportedError, NotTranslatableError) as error:
            why = error if isinstance(error, UnsupportedError) else f"is too large: {error}"
            raise NotTranslatableError(f"the term {_named(step.outputs[0])} {why}") from None
        values.update(zip(step.outputs, results, strict=True))
    return Symbolic.of(values[output])


def _named(node: Node) -> str:
    return as_formula(node, depth=3).replace("coefficient(", "(")


def _makes_rows(step: Any, given: list[Any]) -> bool:
    """Whether an operation on numbers may use the number of rows as the length of its result."""
    name = operation(step.outputs[0])
    if name in _ON_LENGTHS or "Subtensor" in name or isinstance(step.op, Elemwise | CAReduce):
        return False
    lengths = [x for x in given if np.asarray(x).dtype.kind in "iu" and np.size(x)]
    return (name != "Reshape" or len(lengths) < 2) and any(np.max(x) > ROWS // 2 for x in lengths)


def _on_numbers(step: Any, given: list[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in step.outputs]
    step.op.perform(step, given, storage)
    return [cell[0] for cell in storage]


def _on_cells(
    step: Any, given: list[Any], groups: Groups, coords: Mapping[str, Sequence[pd.Index | None]]
) -> list[Any]:
    """Return the outputs of one operation."""
    op, name = step.op, operation(step.outputs[0])
    if isinstance(op, Elemwise | CAReduce):
        return [_arithmetic(step, by_own_row([Symbolic.of(x) for x in given], groups))]
    if name in _UNCHANGED:
        return given[:1]
    if name == "ARange" and [int(x) for x in given] == [0, ROWS, 1]:
        return [ROW_NUMBERS]
    if name == "AllocEmpty":
        return [zeros(_lengths(given))]
    if name == "Join":
        axis, parts = (op.axis, given) if hasattr(op, "axis") else (given[0], given[1:])
        return [joined([Symbolic.of(x) for x in parts], int(axis))]
    if name == "MakeVector":
        return [joined([Symbolic.of(x).padded(1) for x in given], 0)]
    first = Symbolic.of(given[0])
    if name in ("Dot", "BatchedDot"):
        return [matrix_product(first, Symbolic.of(given[1]))]
    if hasattr(op, "core_op"):
        raise UnsupportedError(f"uses the operation {name} in batches, which has no translation")
    if "IncSubtensor" in name:
        return [
            updated(first, _index(step, given, 2), Symbolic.of(given[1]), op.set_instead_of_inc)
        ]
    if "Subtensor" in name:
        return [indexed(first, _index(step, given, 1), groups, coords.get(step.inputs[0].name, ()))]
    return _rearranged(step, first, given[1:])


def _arithmetic(step: Any, given: list[Symbolic]) -> Symbolic:
    name = type(step.op.scalar_op).__name__.lower()
    function = elementwise(name, step.inputs[0].dtype, step.outputs[0].dtype)
    if isinstance(step.op, Elemwise):
        return mapped(function, *given)
    axes = range(given[0].cells.ndim) if step.op.axis is None else step.op.axis
    combine = total if name == "add" else lambda cells: reduce(function, cells)
    return reduced(combine, given[0], list(axes))


def _rearranged(step: Any, array: Symbolic, others: list[Any]) -> list[Any]:
    """Return the outputs of an operation on the shape of one array, or along one of its axes."""
    op, name = step.op, operation(step.outputs[0])
    if name in ("Shape", "Shape_i"):
        return [np.array(array.shape() if name == "Shape" else array.shape()[op.i], np.int64)]
    if name == "DimShuffle":
        return [array.transposed(op.new_order)]
    if name == "Reshape":
        return [array.reshaped(_lengths(others))]
    if name == "Alloc":
        return [broadcast(array, _lengths(others))]
    if name in ("CumOp", "CumProd"):
        array = array.reshaped([-1]) if op.axis is None else array
        function = elementwise("add" if name == "CumOp" else "mul", "float64", "float64")
        return [accumulated(function, array, (op.axis or 0) % array.cells.ndim)]
    if name == "Split":
        axis = int(op.axis if hasattr(op, "axis") else others[0]) % array.cells.ndim
        if axis == array.row:
            raise UnsupportedError(MIXES_ROWS)
        pieces = np.split(array.cells, np.cumsum(_lengths(others[-1:]))[:-1], axis)
        return [Symbolic(piece, array.row) for piece in pieces]
    if name == "Repeat" and op.axis is not None and op.axis != array.row:
        return [Symbolic(array.cells.repeat(_lengths(others), op.axis), array.row)]
    if name == "ExtractDiag" and array.row is None:
        return [Symbolic(array.cells.diagonal(op.offset, op.axis1, op.axis2))]
    raise UnsupportedError(f"uses the operation {name}, which has no translation")


def _lengths(given: list[Any]) -> list[int]:
    if any(isinstance(x, Symbolic) for x in given):
        raise UnsupportedError("has a shape that depends on the values of the data")
    return [int(n) for x in given for n in np.ravel(x)]


def _index(step: Any, given: list[Any], start: int) -> tuple[Any, ...]:
    """Return an operation's index as NumPy would take it, with arrays of cells for groups."""
    for node, value in zip(step.inputs[start:], given[start:], strict=True):
        if isinstance(value, Symbolic) and (node.dtype == "bool" or value.row is None):
            raise UnsupportedError(MIXES_ROWS)
    if operation(step.outputs[0]).endswith("1") or not hasattr(step.op, "idx_list"):
        return tuple(given[start:])
    return tuple(indices_from_subtensor(given[start:], step.op.idx_list))
