"""The `pm.Data` that a prediction depends on but that rows do not give, such as a group's price.

A table of rows may still have a column of that name. It is then compared with the training values,
so this module works out which entry of such data belongs to a row.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph import graph_inputs

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import Constant, Expression, Factor, Lookup
from pmdepth.model.terms import Held
from pmdepth.readers.pymc.designs import PredictorGraph
from pmdepth.readers.pymc.graphs import (
    SHAPE_ERRORS,
    GraphCopier,
    Node,
    computed_nodes,
    input_names,
    operation,
    value_of,
)
from pmdepth.readers.pymc.translation.groups import has_names


class FixedColumn(NamedTuple):
    """A number, a vector or a matrix's column in the `pm.Data` called ``name``."""

    name: str
    #: What a table of rows would call it.
    column: str
    values: Array
    #: The graph of the rows' positions, as ``g`` in ``price[g]``. A number has none.
    positions: Node | None = None

    def of_rows(self, data: Mapping[str, Any]) -> Any:
        """Return each row's value, or NaN if the index does not fit the values."""
        if self.positions is None:
            return self.values
        try:
            return self.values[value_of(self.positions, data)]
        except SHAPE_ERRORS:
            return np.nan

    def held(self, factors: Collection[Factor], data: Mapping[str, Any]) -> Held:
        """Write a row's value as an expression: a constant, or a lookup by one of the factors."""
        value: Expression = Constant(float(self.values) if self.positions is None else np.nan)
        sources = [] if self.positions is None else input_names([self.positions])
        for factor in (x for x in factors if x.source in sources):
            levels = np.array(factor.levels, data[str(factor.source)].dtype)
            others = {x: y for x, y in data.items() if x not in {z.source for z in factors}}
            with_levels = others | {str(factor.source): levels}
            if with_levels.keys() >= set(sources):
                found = self.of_rows(with_levels)
                value = Lookup(factor, found) if np.shape(found) == levels.shape else value
        return Held(self.name, self.column, value)


def fixed_names(graph: PredictorGraph, row_data: Collection[str]) -> tuple[str, ...]:
    """Name the data besides ``row_data`` in the predictor, its priors and the other parameters."""
    data, likelihood, built = graph.data, graph.likelihood, graph.model
    direct = input_names([graph.predictor, *graph.coefficients])
    others = input_names([likelihood.mean, *likelihood.auxiliary.values()])
    variables = [built[x] for x in others if x not in data.values and x in built.named_vars]
    trials = input_names([] if likelihood.trials is None else [likelihood.trials])
    n_rows, of_groups = math.prod(graph.row_shape), data.fixed_dims - data.row_dims
    # A prior that is scaled by the training rows does not change with new ones.
    indirect = [
        name
        for name in {*others, *(x.name for x in graph_inputs(variables))} & data.dims.keys()
        if of_groups & set(data.dims[name][:1])
        or not {n_rows, max(graph.row_shape, default=1)} & set(data.values[name].shape[:1])
    ]
    used = {*direct, *(set(indirect) - set(trials))} - set(row_data)
    return tuple(name for name in data.dims if name in used)


def fixed_columns(graph: PredictorGraph, row_data: Collection[str]) -> Iterator[FixedColumn]:
    """Yield the fixed data that have a value for each row: numbers, and whatever rows index.

    In ``(a + b * tax[region])[shop]``, `tax` is yielded with an entry for each shop.
    """
    data, names = graph.data, fixed_names(graph, row_data)
    yield from (FixedColumn(x, x, data.values[x] * 1.0) for x in names if not data.values[x].ndim)
    arrays = [x for x in names if data.values[x].ndim in (1, 2)]
    places = {name: [np.arange(len(data.values[name]))] for name in arrays}
    for sources, index in _indexings(graph, set(arrays)) if arrays else ():
        by_row = not set(row_data).isdisjoint(input_names([index]))
        picked = value_of(index, data.values)
        for name in (x for x in arrays if x in sources):
            fitting = [x for x in places[name] if picked.max(initial=0) < len(x)]
            if fitting and by_row:
                values = data.values[name][min(fitting, key=len)] * 1.0
                yield from (FixedColumn(name, *x, index) for x in _columns(graph, name, values))
            elif fitting:
                places[name].append(min(fitting, key=len)[picked])


def _indexings(graph: PredictorGraph, names: set[str]) -> Iterator[tuple[set[Any], Node]]:
    """Yield the ``names`` that each indexed array depends on, with its index if that is data."""
    built = graph.model
    copier = GraphCopier(built)
    for node in computed_nodes([*built.basic_RVs, *built.potentials]):
        if operation(node) in ("AdvancedSubtensor", "AdvancedSubtensor1", "Index"):
            array, *indices = node.owner.inputs
            vectors = [x for x in indices if "int" in getattr(x, "dtype", "") and x.ndim == 1]
            sources = names & {x.name for x in graph_inputs([array])}
            for index in copier.copy(vectors) if sources else ():
                if set(input_names([index])) <= graph.data.values.keys():
                    yield sources, index


def _columns(graph: PredictorGraph, name: str, values: Array) -> Iterator[tuple[str, Array]]:
    """Yield a vector under its name, or each column of a matrix under its label."""
    if values.ndim == 1:
        yield name, values
        return
    labels = graph.data.columns(name)
    for at, column in enumerate(values.T):
        yield str(labels[at]) if has_names(labels) else f"{name}[{at}]", column
