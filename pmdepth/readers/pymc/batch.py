"""Keep a new row's predictor independent of the rows that come with it.

A statistic of the rows, such as ``x.mean()``, is frozen at its training value. It is recognised by
giving the graph every training row twice: a value for each row then doubles in length, and a
statistic does not. What remains is tested on shuffled rows, which detects ``x.cumsum()``.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pmdepth.core.arrays import Array
from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    SHAPE_ERRORS,
    SUMS,
    Node,
    dependents,
    evaluator,
    input_names,
    length_name,
    operation,
    rebuilt,
    value_of,
    valued_inputs,
)
from pmdepth.readers.pymc.source import TrainingData

#: How far rounding may move a row's predictor in another batch, relative to the largest one.
BATCH_TOLERANCE = {"float64": 1e-10, "float32": 1e-5}


#: Operations that `_may_mix_rows` takes not to combine different rows.
_WITHIN_ROWS = (
    REARRANGING | PRODUCTS | set(SUMS) | {"ScalarFromTensor", "Shape", "Shape_i", "Split"}
)


class Frozen(NamedTuple):
    """Graphs in which statistics of the rows are fixed at their training values."""

    outputs: list[Node]
    #: A value for every input that is not data.
    others: dict[str, Any]
    #: The data through which a row's predictor still depends on other rows.
    batch_dependent: frozenset[str]
    #: Whether rows with the same data differ in their predictor, as they do if it holds constants
    #: or coefficients for each training row.
    depends_on_place: bool


class _Rows(NamedTuple):
    """A guess at the number of rows.

    ``axes`` has the axis of that length in each `pm.Data`. ``counts`` names the graph's inputs that
    hold the length of such a dimension.
    """

    length: int
    axes: dict[str, int]
    counts: frozenset[str]

    def take(self, values: Mapping[str, Any], which: Array) -> dict[str, Any]:
        taken = {name: values[name].take(which, axis) for name, axis in self.axes.items()}
        return {**values, **taken, **dict.fromkeys(self.counts, len(which))}

    def twice(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return self.take(values, np.tile(np.arange(self.length), 2))


def freeze_statistics(
    outputs: Sequence[Node], data: TrainingData, others: Mapping[str, Any]
) -> Frozen:
    """Freeze the statistics in a predictor, ``outputs[0]``, and in other graphs of the same rows.

    ``others`` has a value for every input that is not data.
    """
    values, outputs = {**data.values, **others}, list(outputs)
    unchecked = {name for name in input_names(outputs[:1]) if np.ndim(data.values.get(name, 0))}
    batch_dependent: set[str] = set()
    for rows in _candidates(sorted(unchecked), data):
        if unchecked.isdisjoint(rows.axes):  # These are columns, such as one for each class.
            continue
        try:
            frozen = _freeze(outputs, rows, values, others)
            independent = frozen and _independent(frozen[0], rows, values)
        except SHAPE_ERRORS:
            continue
        if frozen:
            outputs, unchecked = frozen, unchecked - set(rows.axes)
            batch_dependent |= set() if independent else set(rows.axes)
    batch_dependent |= {name for name in unchecked if _may_mix_rows(outputs[0], name)}
    by_place = _depends_on_place(outputs[0], data, values)
    return Frozen(outputs, dict(others), frozenset(batch_dependent), by_place)


def _depends_on_place(predictor: Node, data: TrainingData, values: Mapping[str, Any]) -> bool:
    """Whether the predictor differs between rows when all are given the first row's data."""
    evaluate = evaluator([predictor])
    shape = evaluate(values)[0].shape
    arrays = {x: data.values[x] for x in input_names([predictor]) if np.ndim(data.values.get(x, 0))}
    axis = next((at for at, n in enumerate(shape) for x in arrays.values() if n in x.shape), 0)
    alike = {}
    for name, x in arrays.items() if shape else ():
        along = x.shape.index(shape[axis]) if shape[axis] in x.shape else 0
        alike[name] = x.take([0] * x.shape[along], along)
    try:
        (same,) = evaluate({**values, **alike})
    except SHAPE_ERRORS:
        return True
    return bool(shape) and not np.allclose(same, same.take([0], axis), equal_nan=True)


def _candidates(names: list[str], data: TrainingData) -> Iterator[_Rows]:
    """Yield each length of an axis of the data, longest first, as a possible number of rows."""
    shapes = {name: data.values[name].shape for name in names}
    for length in sorted({n for shape in shapes.values() for n in shape}, reverse=True):
        axes = {name: shape.index(length) for name, shape in shapes.items() if length in shape}
        dims = {data.dims[name][axis] for name, axis in axes.items() if data.dims[name]}
        yield _Rows(length, axes, frozenset(length_name(str(dim)) for dim in dims))


def _freeze(
    outputs: list[Node], rows: _Rows, values: Mapping[str, Any], others: Mapping[str, Any]
) -> list[Node]:
    """Return the outputs with statistics of the rows fixed at their training values.

    The list is empty if doubling ``rows`` leaves the predictor's shape as it is: a wrong guess.
    """
    sources = {x for x in graph_inputs(outputs) if x.name in rows.axes or x.name in rows.counts}
    by_value = dependents(outputs, (x for x in sources if x.name in rows.axes))
    reached = dependents(outputs, sources, by_shape=True)
    tensors = [x for x in reached if isinstance(x.type, pt.TensorType)]
    shapes = evaluator([x.shape for x in tensors])
    pairs = zip(tensors, shapes(values), shapes(rows.twice(values)), strict=True)
    fixed = {x for x, once, twice in pairs if not np.any(once != twice)}
    if outputs[0] in fixed or outputs[0] not in reached:
        return []

    def is_statistic(node: Node, step: Any) -> bool:
        # The number of rows is a statistic in arithmetic, but not where it gives a shape.
        arithmetic = isinstance(step.op, Elemwise) and not (
            step.outputs[0] in fixed and "int" in step.outputs[0].dtype
        )
        return node in fixed and (node in by_value or "float" in node.dtype or arithmetic)

    trained = {x: pt.constant(np.asarray(values[x.name], x.dtype)) for x in sources}
    frozen: dict[Node, Node] = {}
    for step in toposort(outputs):
        if step.outputs[0] not in reached:
            continue
        inputs = [trained.get(x, x) for x in step.inputs]
        trained.update(zip(step.outputs, rebuilt(step, inputs), strict=True))
        if step.outputs[0] in fixed and step.outputs[0] in by_value:
            continue
        inputs = [
            _folded(trained[x], others) if is_statistic(x, step) else frozen.get(x, x)
            for x in step.inputs
        ]
        if inputs != step.inputs:
            frozen.update(zip(step.outputs, rebuilt(step, inputs), strict=True))
    return [frozen.get(x, x) for x in outputs]


def _folded(node: Node, others: Mapping[str, Any]) -> Node:
    """Replace a statistic by its value, unless it needs other data, or more than shapes."""
    inputs = [x for x in graph_inputs([node]) if x.name in others]
    if node in dependents([node], inputs) or not set(input_names([node])) <= set(others):
        return node
    return pt.constant(value_of(node, others))


def _independent(predictor: Node, rows: _Rows, values: Mapping[str, Any]) -> bool:
    """Whether each row keeps its predictor when the rows are resampled with replacement."""
    evaluate, rng = evaluator([predictor]), np.random.default_rng(0)
    single = any(getattr(x, "dtype", "") == "float32" for x in graph_inputs([predictor]))
    (whole,) = evaluate(values)
    size = np.abs(whole[np.isfinite(whole)]).max(initial=0)
    slack = BATCH_TOLERANCE["float32" if single else "float64"] * size

    order = rng.integers(rows.length, size=rows.length + 7)
    (shuffled,) = evaluate(rows.take(values, order))
    for axis in range(whole.ndim):
        if (whole.shape[axis], shuffled.shape[axis]) == (rows.length, len(order)):
            return np.allclose(shuffled, whole.take(order, axis), 0, slack, equal_nan=True)
    # The predictor drops or joins rows, as x[:-1] does, so only its set of values can be compared.
    known = np.sort(evaluate(rows.twice(values))[0], axis=None)
    nearest = known[np.searchsorted(known, shuffled.ravel() - slack).clip(max=len(known) - 1)]
    return np.allclose(shuffled.ravel(), nearest, 0, slack, equal_nan=True)


def _may_mix_rows(predictor: Node, name: str) -> bool:
    """Whether some operation may combine rows of a `pm.Data` that cannot be shuffled to test it."""
    sources = {x for x in graph_inputs([predictor]) if x.name == name}
    reached = dependents([predictor], sources, by_shape=True)
    by_value = dependents([predictor], sources)
    for node in reached - sources:
        op = node.owner.op
        if node not in by_value:
            counts = any(x in reached and "int" in x.dtype for x in valued_inputs(node))
            if counts and isinstance(op, Elemwise) and "float" in node.dtype:
                return True  # It does arithmetic with the number of rows.
        elif not isinstance(op, Elemwise) and operation(node) not in _WITHIN_ROWS:
            axes = getattr(op, "axis", None)
            if axes is None or 0 in np.ravel(axes):
                return True
    return False
