"""Evaluate a predictor's graph on arrays of cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import Constant, graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.subtensor import indices_from_subtensor

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Constant as Number
from pmdepth.model.expressions import Lookup, NotTranslatableError, band
from pmdepth.readers.pymc.graphs import Node, as_formula, operation
from pmdepth.readers.pymc.translation.cells import (
    Cell,
    Choice,
    UnsupportedError,
    call,
    elementwise,
    has_parameters,
    is_number,
    parts,
    require_small,
    times,
    total,
)
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER, Groups

#: The number of rows wherever the graph asks for a shape. It is a prime larger than any real
#: length, so an axis of this length can only be that of the rows.
ROWS = 2**31 - 1


MIXES_ROWS = "combines, picks or reorders rows, so that a row's value depends on other rows"


CONSTANT_ROWS = "holds its training rows as constants and not in pm.Data"


@dataclass(frozen=True, eq=False)
class Symbolic:
    """An array of cells. Along the axis ``row``, if any, one entry stands for all the rows."""

    cells: Array
    row: int | None = None

    @classmethod
    def of(cls, value: Any) -> Symbolic:
        if isinstance(value, Symbolic):
            return value
        require_small(np.size(value))
        return cls(np.asarray(value, float).astype(object))

    def shape(self, n_rows: int = ROWS) -> tuple[int, ...]:
        """Return the shape that the array has with some number of rows."""
        return tuple(n_rows if at == self.row else n for at, n in enumerate(self.cells.shape))

    def size(self) -> int:
        """Count the multiples of coefficients, and the other cells."""
        return sum(len(cell) if isinstance(cell, dict) else 1 for cell in self.cells.flat)

    def transposed(self, order: Sequence[Any]) -> Symbolic:
        """Reorder the axes. An "x" adds one, and one that is left out must have length 1."""
        if self.row is not None and self.row not in order:
            raise UnsupportedError(MIXES_ROWS)
        kept = [axis for axis in order if axis != "x"]
        dropped = [axis for axis in range(self.cells.ndim) if axis not in kept]
        shape = [1 if axis == "x" else self.cells.shape[axis] for axis in order]
        row = None if self.row is None else list(order).index(self.row)
        return Symbolic(self.cells.transpose(kept + dropped).reshape(shape), row)

    def padded(self, ndim: int) -> Symbolic:
        """Add leading axes of length 1."""
        return self.transposed(["x"] * (ndim - self.cells.ndim) + list(range(self.cells.ndim)))

    def reshaped(self, shape: Sequence[int]) -> Symbolic:
        """Reshape the array. Its rows must keep an axis to themselves."""
        size = math.prod(self.shape())
        shape = [size // -math.prod(shape) if n == -1 else n for n in shape]
        if self.row is None:
            return Symbolic(self.cells.reshape(shape))
        row = shape.index(ROWS) if ROWS in shape else None
        if row is None or math.prod(shape[:row]) != math.prod(self.cells.shape[: self.row]):
            raise UnsupportedError("makes several rows of each row of its data")
        return Symbolic(self.cells.reshape([1 if n == ROWS else n for n in shape]), row)


def filled(shape: Sequence[int], cells: Sequence[Any]) -> Array:
    """Return an object array of this shape that holds the cells."""
    return np.fromiter(cells, object, len(cells)).reshape(shape)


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
    leaves = graph_inputs([output])
    values = {x: x.data if isinstance(x, Constant) else inputs[x.name] for x in leaves}
    for step in toposort([output]):
        given = [values[x] for x in step.inputs]
        try:
            if any(isinstance(x, Symbolic) for x in given) or _makes_rows(step, given):
                results = _on_cells(step, given, groups, coords)
            else:
                storage: list[list[Any]] = [[None] for _ in step.outputs]
                step.op.perform(step, given, storage)
                results = [each[0] for each in storage]
        except (UnsupportedError, NotTranslatableError) as error:
            why = error if isinstance(error, UnsupportedError) else f"is too large: {error}"
            term = as_formula(step.outputs[0], depth=3).replace("coefficient(", "(")
            raise NotTranslatableError(f"the term {term} {why}") from None
        values.update(zip(step.outputs, results, strict=True))
    return Symbolic.of(values[output])


def _makes_rows(step: Any, given: list[Any]) -> bool:
    """Whether an operation on numbers may use the number of rows as the length of its result."""
    name = operation(step.outputs[0])
    if name in _ON_LENGTHS or "Subtensor" in name or isinstance(step.op, Elemwise | CAReduce):
        return False
    lengths = [x for x in given if np.asarray(x).dtype.kind in "iu" and np.size(x)]
    return (name != "Reshape" or len(lengths) < 2) and any(np.max(x) > ROWS // 2 for x in lengths)


def _on_cells(
    step: Any, given: list[Any], groups: Groups, coords: Mapping[str, Sequence[pd.Index | None]]
) -> list[Any]:
    """Apply one PyTensor operation to arrays of cells, and return its outputs."""
    op, name = step.op, operation(step.outputs[0])
    if isinstance(op, Elemwise | CAReduce):
        return [_arithmetic(step, _by_own_row([Symbolic.of(x) for x in given], groups))]
    if name in _UNCHANGED:
        return given[:1]
    if name == "ARange" and [int(x) for x in given] == [0, ROWS, 1]:
        return [ROW_NUMBERS]
    if name == "AllocEmpty":
        return [_zeros(_lengths(given))]
    if name == "Join":
        axis, arrays = (op.axis, given) if hasattr(op, "axis") else (given[0], given[1:])
        return [_joined([Symbolic.of(x) for x in arrays], int(axis))]
    if name == "MakeVector":
        return [_joined([Symbolic.of(x).padded(1) for x in given], 0)]
    if name == "SearchsortedOp":
        return [_bands(getattr(op, "core_op", op).side, *given)]
    first = Symbolic.of(given[0])
    if name in ("Dot", "BatchedDot"):
        return [_matrix_product(first, Symbolic.of(given[1]))]
    if hasattr(op, "core_op"):
        raise UnsupportedError(f"uses the operation {name} in batches, which has no translation")
    if "IncSubtensor" in name:
        new = Symbolic.of(given[1])
        return [_updated(first, _index(step, given, 2), new, op.set_instead_of_inc)]
    if "Subtensor" in name:
        return [
            _indexed(first, _index(step, given, 1), groups, coords.get(step.inputs[0].name, ()))
        ]
    return _rearranged(step, first, given[1:])


def _arithmetic(step: Any, given: list[Symbolic]) -> Symbolic:
    name = type(step.op.scalar_op).__name__.lower()
    function = elementwise(name, step.inputs[0].dtype, step.outputs[0].dtype)
    if isinstance(step.op, Elemwise):
        return _mapped(function, *given)
    axes = range(given[0].cells.ndim) if step.op.axis is None else step.op.axis
    combine = total if name == "add" else lambda cells: reduce(function, cells)
    return _reduced(combine, given[0], list(axes))


def _bands(side: str, edges: Any, values: Any, sorter: Any = slice(None)) -> Symbolic:
    """Return ``searchsorted(edges, values)``, for edges that are the same for all rows."""
    if isinstance(edges, Symbolic) or isinstance(sorter, Symbolic):
        raise UnsupportedError(MIXES_ROWS)
    edges = edges[sorter]
    if not (edges[:-1] <= edges[1:]).all():
        raise UnsupportedError("has edges that are not in rising order")

    def position(cell: Any) -> Cell:
        if isinstance(cell, Lookup):
            return Lookup(cell.factor, np.searchsorted(edges, cell.values, side) * 1.0)  # type: ignore[call-overload]
        found = band(Number(cell) if is_number(cell) else cell, edges, side)
        return found.value if isinstance(found, Number) else found

    return _mapped(position, values)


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
        return [_broadcast(array, _lengths(others))]
    if name in ("CumOp", "CumProd"):
        array = array.reshaped([-1]) if op.axis is None else array
        function = elementwise("add" if name == "CumOp" else "mul", "float64", "float64")
        axis = _not_of_rows(array, op.axis or 0)
        require_small(array.size() * array.cells.shape[axis] // 2)
        return [Symbolic(np.frompyfunc(function, 2, 1).accumulate(array.cells, axis), array.row)]
    if name in ("Softmax", "LogSoftmax"):
        return [_softmax(array, op.axis, name == "LogSoftmax")]
    if name == "Split":
        axis = _not_of_rows(array, int(op.axis if hasattr(op, "axis") else others[0]))
        pieces = np.split(array.cells, np.cumsum(_lengths(others[-1:]))[:-1], axis)
        return [Symbolic(piece, array.row) for piece in pieces]
    if name == "Repeat" and op.axis is not None and op.axis != array.row:
        return [Symbolic(array.cells.repeat(_lengths(others), op.axis), array.row)]
    if name == "ExtractDiag" and array.row is None:
        return [Symbolic(array.cells.diagonal(op.offset, op.axis1, op.axis2))]
    raise UnsupportedError(f"uses the operation {name}, which has no translation")


def _softmax(array: Symbolic, axis: Any, logarithm: bool) -> Symbolic:
    every = range(array.cells.ndim)
    axes = [every[at] for at in (every if axis is None else np.atleast_1d(axis))]
    kept = iter(every)
    order = ["x" if at in axes else next(kept) for at in every]
    largest = _reduced(lambda cells: reduce(partial(call, "maximum"), cells), array, axes)
    shifted = _mapped(partial(call, "subtract"), array, largest.transposed(order))
    odds = _mapped(partial(call, "exp"), shifted)
    whole = _reduced(total, odds, axes).transposed(order)
    if logarithm:
        return _mapped(partial(call, "subtract"), shifted, _mapped(partial(call, "log"), whole))
    return _mapped(partial(call, "divide"), odds, whole)


def _not_of_rows(array: Symbolic, axis: int) -> int:
    if axis % array.cells.ndim == array.row:
        raise UnsupportedError(MIXES_ROWS)
    return axis


def _lengths(given: list[Any]) -> list[int]:
    if any(isinstance(x, Symbolic) for x in given):
        raise UnsupportedError("has a shape that depends on the values of the data")
    return [int(n) for x in given for n in np.ravel(x)]


def _index(step: Any, given: list[Any], start: int) -> tuple[Any, ...]:
    """Return an operation's index as NumPy would take it, with arrays of cells for groups."""
    for node, value in zip(step.inputs[start:], given[start:], strict=True):
        if isinstance(value, Symbolic) and any(map(has_parameters, value.cells.flat)):
            raise UnsupportedError("picks an entry by a parameter. Choose with pt.switch instead")
        if isinstance(value, Symbolic) and (node.dtype == "bool" or value.row is None):
            raise UnsupportedError(MIXES_ROWS)
    if operation(step.outputs[0]).endswith("1") or not hasattr(step.op, "idx_list"):
        return tuple(given[start:])
    return tuple(indices_from_subtensor(given[start:], step.op.idx_list))


def _zeros(shape: Sequence[int]) -> Symbolic:
    """Return zeros of a shape in which `ROWS` is the number of rows."""
    rows = [at for at, n in enumerate(shape) if n == ROWS]
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    own = [1 if n == ROWS else n for n in shape]
    return Symbolic(Symbolic.of(np.broadcast_to(0.0, own)).cells, rows[0] if rows else None)


def _mapped(function: Callable[..., Cell], *arrays: Symbolic) -> Symbolic:
    """Apply a function of cells to arrays that broadcast together."""
    ndim = max(x.cells.ndim for x in arrays)
    arrays = tuple(x.padded(ndim) for x in arrays)
    row = _shared_row(arrays)
    together = np.broadcast_shapes(*(x.cells.shape for x in arrays))
    require_small(max(x.size() * math.prod(together) // max(x.cells.size, 1) for x in arrays))
    spread = (np.broadcast_to(x.cells, together).flat for x in arrays)
    return Symbolic(filled(together, list(map(function, *spread))), row)


def _broadcast(array: Symbolic, shape: Sequence[int]) -> Symbolic:
    """Repeat an array to fill a shape in which `ROWS` is the number of rows."""
    return _mapped(lambda cell, _: cell, array, _zeros(shape))


def _reduced(function: Callable[[Any], Cell], array: Symbolic, axes: Sequence[int]) -> Symbolic:
    """Replace the cells along some axes by a function of them all."""
    if array.row in axes:
        raise UnsupportedError(MIXES_ROWS)
    kept = [axis for axis in range(array.cells.ndim) if axis not in axes]
    moved = array.transposed([*kept, *axes])
    shape = moved.cells.shape[: len(kept)]
    lines = moved.cells.reshape(math.prod(shape), -1)
    return Symbolic(filled(shape, [function(line) for line in lines]), moved.row)


def _matrix_product(left: Symbolic, right: Symbolic) -> Symbolic:
    n_left, n_right = left.cells.ndim, right.cells.ndim
    if n_right > 1:
        left = left.transposed([*range(n_left), "x"])
        if n_left > 1:
            right = right.transposed([*range(n_right - 2), "x", n_right - 2, n_right - 1])
    products = _mapped(times, left, right)
    return _reduced(total, products, [products.cells.ndim - 1 - (n_right > 1)])


def _joined(arrays: Sequence[Symbolic], axis: int) -> Symbolic:
    row = _shared_row(arrays)
    if row == axis % arrays[0].cells.ndim:
        raise UnsupportedError(MIXES_ROWS)
    return Symbolic(np.concatenate([x.cells for x in arrays], axis), row)


def _shared_row(arrays: Sequence[Symbolic]) -> int | None:
    rows = {x.row for x in arrays if x.row is not None}
    if len(rows) > 1:
        raise UnsupportedError(MIXES_ROWS)
    row = next(iter(rows), None)
    if row is not None and any(x.cells.shape[row] != 1 for x in arrays):
        raise UnsupportedError(CONSTANT_ROWS)
    return row


#: ``arange(n_rows)``, marked by NaN. It has a translation only as an index of the rows themselves.
ROW_NUMBERS = Symbolic(np.array([np.nan], object), 0)


def _indexed(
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
        size, stride = shape[axis], math.prod(shape[axis + 1 :])
        labels = coords[axis] if axis < len(coords) else None
        if labels is None:
            labels = groups.labels(flat[starts.flat[0] + stride * np.arange(size)])
        moves: list[int | Lookup] = []
        for cell in entry.cells.flat:
            if is_number(cell):
                moves.append(int(cell) % size * stride)
            else:
                found = groups.positions(cell, size, labels)
                moves.append(Lookup(found.factor, found.values * stride))
        steps.append([moves[k] for k in _which_entry(shape, entries, at).flat])
    cells = [_picked(flat, at, own, groups) for at, *own in zip(starts.flat, *steps, strict=True)]
    return Symbolic(filled(starts.shape, cells), row)


def _by_own_row(operands: list[Symbolic], groups: Groups) -> list[Symbolic]:
    """Turn any operand that has a coefficient for each training row into an effect of that row."""
    row = next((x.row for x in operands if x.row is not None), None)
    changed = list(operands)
    for at, array in enumerate(operands):
        if row is not None and array.row is None and array.cells.shape[row] == groups.n_rows > 1:
            place = Symbolic(filled((1,), [ROW_NUMBER]), 0)
            changed[at] = _indexed(array, [*[slice(None)] * row, place], groups)
            if not all(map(_is_own_effect, changed[at].cells.flat)):
                raise UnsupportedError(CONSTANT_ROWS)
    return changed


def _is_own_effect(cell: Cell) -> bool:
    """Whether a cell is a fixed multiple of coefficients that no two rows share."""
    return all(map(is_number, parts(cell).values())) and all(
        np.ptp(key.weights) == 0 and len(np.unique(key.coefficients)) == key.weights.size
        for key in parts(cell)
        if isinstance(key, Choice)
    )


def _updated(array: Symbolic, index: Sequence[Any], new: Symbolic, replaces: bool) -> Symbolic:
    """Return an array with ``new`` put in place of ``array[index]``, or added to it."""
    if any(isinstance(entry, Symbolic) for entry in index):
        raise UnsupportedError("assigns to entries that the data pick")
    places, row = _selection(array, _by_axis(array, index))
    new = _broadcast(new, Symbolic(places, row).shape())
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
            cells = entry.cells.flat if isinstance(entry, Symbolic) else ()
            numbers_rows = any(is_number(x) and np.isnan(x) for x in cells)
            whole = isinstance(entry, slice) and entry.indices(ROWS) == (0, ROWS, 1)
            keeps_rows = whole or numbers_rows if axis == array.row else not numbers_rows
            if entry is not None and not keeps_rows:
                raise UnsupportedError(MIXES_ROWS)
            entries.append((axis, entry))
            axis += entry is not None
    return entries


def _first_groups(entries: list[tuple[int, Any]], n_rows: int) -> list[Any]:
    """Return the index as NumPy takes it, for ``n_rows`` rows that are all in the first group."""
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
    """Return the cell at ``start`` plus some distances, each a number or a table by group."""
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
