"""Find the statistics that a predictor's graph computes from the rows, and test each for a leak."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from pytensor.graph import graph_inputs
from pytensor.tensor.elemwise import CAReduce

from pmdepth.readers.leaks import in_statistic
from pmdepth.readers.pymc.graphs import (
    Node,
    as_formula,
    computed_nodes,
    dependents,
    evaluator,
    operation,
)

if TYPE_CHECKING:
    from pmdepth.readers.pymc.designs import PredictorGraph


def leak_in_statistics(model: PredictorGraph, row_data: Collection[str]) -> str | None:
    """Say which statistic, such as ``x.max()`` or ``x[0]``, gives a row away, if any does.

    Whatever the graph then does with it can be undone, so the statistic itself is tested.
    """
    graph, values, n_rows = [model.predictor], model.data.values, max(model.row_shape)
    if model.frozen.outputs[0] is graph[0]:
        return None
    inputs = [x for x in graph_inputs(graph) if x.name]
    known = dependents(graph, (x for x in inputs if x.name in row_data))
    known -= dependents(graph, (x for x in inputs if x.name not in values), by_shape=True)
    nodes = [
        x
        for x in computed_nodes(graph)
        if x in known and (isinstance(x.owner.op, CAReduce) or "Subtensor" in operation(x))
    ]
    found = evaluator([y for x in nodes for y in (x, x.owner.inputs[0])])(values) if nodes else []
    statistics = list[Node]()
    for node, result, argument in zip(nodes, found[::2], found[1::2], strict=True):
        if argument.shape[:1] != (n_rows,) or n_rows in result.shape:
            continue
        # The squares in a standard deviation are more extreme than the rows, whose mean is tested.
        if operation(node) == "Sum" and node in dependents(graph, statistics):
            continue
        statistics.append(node)
        by_column = result.size == argument.size // n_rows
        columns = argument.reshape(n_rows, -1).T if by_column else [argument] * result.size
        for pair in zip(result.flat, columns, strict=True):
            if reason := in_statistic(*pair):
                return f"the term {as_formula(node, depth=3)} {reason}"
    return None
