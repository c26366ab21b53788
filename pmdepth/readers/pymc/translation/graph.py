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

from pmdepth.model.expressions import NotTranslatableError
from pmdepth.readers.pymc.graphs import Node
from pmdepth.readers.pymc.operations import as_formula, operation
from pmdepth.readers.pymc.translation import arrays
from pmdepth.readers.pymc.translation.arrays import MIXES_ROWS, ROWS, Symbolic
from pmdepth.readers.pymc.translation.cells import UnsupportedError, elementwise, total
from pmdepth.readers.pymc.translation.groups import Groups
from pmdepth.readers.pymc.translation.indexing import ROW_NUMBERS, by_own_row, indexed, updated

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
        return [arrays.zeros(_lengths(given))]
    if name == "Join":
        axis, parts = (op.axis, given) if hasattr(op, "axis") else (given[0], given[1:])
        return [arrays.joined([Symbolic.of(x) for x in parts], int(axis))]
    if name == "MakeVector":
        return [arrays.joined([Symbolic.of(x).padded(1) for x in given], 0)]
    first = Symbolic.of(given[0])
    if name in ("Dot", "BatchedDot"):
        return [arrays.matrix_product(first, Symbolic.of(given[1]))]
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
        return arrays.mapped(function, *given)
    axes = range(given[0].cells.ndim) if step.op.axis is None else step.op.axis
    combine = total if name == "add" else lambda cells: reduce(function, cells)
    return arrays.reduced(combine, given[0], list(axes))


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
        return [arrays.broadcast(array, _lengths(others))]
    if name in ("CumOp", "CumProd"):
        array = array.reshaped([-1]) if op.axis is None else array
        function = elementwise("add" if name == "CumOp" else "mul", "float64", "float64")
        return [arrays.accumulated(function, array, (op.axis or 0) % array.cells.ndim)]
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
