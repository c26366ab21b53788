"""A predictor's graph on one row of symbols, from which its terms or its formulas are read."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.expressions import Expression, Input, Lookup, NotTranslatableError
from pmdepth.model.terms import Held, Term, Terms
from pmdepth.readers.leaks import with_leaks_marked
from pmdepth.readers.pymc.designs import PredictorGraph
from pmdepth.readers.pymc.fixed import fixed_columns, fixed_names
from pmdepth.readers.pymc.graphs import input_names, length_name, value_of
from pmdepth.readers.pymc.source import TrainingData
from pmdepth.readers.pymc.translation.cells import Cell, inputs_of
from pmdepth.readers.pymc.translation.graph import ROWS, Symbolic, evaluate, filled
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER, Groups, has_names
from pmdepth.readers.pymc.translation.statistics import leak_in_statistics


@dataclass(frozen=True, eq=False)
class SymbolicRow:
    """The cell of each output, and the columns that stand for the `pm.Data` in those cells."""

    graph: PredictorGraph
    outputs: Array
    groups: Groups
    #: The `pm.Data` that have a value for each row.
    row_data: Sequence[str]
    #: For each matrix among them, the names of its columns, and that of their dimension.
    matrices: Mapping[str, tuple[str, ...]]
    matrix_dims: Mapping[str, str]

    @classmethod
    def of(
        cls,
        graph: PredictorGraph,
        arrays: Sequence[str],
        names: Coefficients,
        symbols: Sequence[Cell],
        input_name: Callable[[str], str],
    ) -> SymbolicRow:
        """Evaluate a graph whose rows are in some of the named `pm.Data`.

        ``symbols`` stand for the coefficients, and ``input_name`` gives a variable's name in the
        graph.
        """
        shape, data = graph.row_shape, graph.data
        if math.prod(shape) != max(shape):
            raise NotTranslatableError(
                f"{graph.likelihood.name!r} has shape {shape}, so that a row of its data has "
                "several predictions"
            )
        row_data = _with_rows(data, arrays, max(shape))
        if shared := [name for name in row_data if name in input_names(graph.coefficients)]:
            raise NotTranslatableError(f"the coefficients depend on {listed(shared)}")
        if not row_data:
            raise NotTranslatableError("none of its pm.Data has one value for each row")
        if mixed := listed(name for name in row_data if name in graph.frozen.batch_dependent):
            raise NotTranslatableError(f"a row's predictor depends on the other rows of {mixed}")

        groups = Groups(names, max(shape))
        variables = {
            input_name(name): Symbolic(filled(names.shape(name), symbols[part]))
            for name, part in names.slices.items()
        }
        labels = {name: data.columns(name) for name in row_data if data.values[name].ndim == 2}
        dims = {name: data.dims[name][1] for name in labels if data.dims[name]}
        matrices = _matrix_columns(data, labels)
        result = _evaluated(graph, variables, groups, row_data, matrices)
        # The first result shows which labels belong to groups and columns. The second has them.
        for name, own in labels.items():
            if not has_names(own) and (dim := groups.dimension_of(matrices[name], result.cells)):
                dims[name], labels[name] = dim, names.coords[dim]
        first_matrices, matrices = matrices, _matrix_columns(data, labels)
        numbers = [x.name for cell in result.cells.flat for x in inputs_of(cell)]
        columns = [*row_data, *(x for own in matrices.values() for x in own)]
        if groups.relabel(columns, numbers) or matrices != first_matrices:
            result = _evaluated(graph, variables, groups, row_data, matrices)
        if result.row is None:
            raise NotTranslatableError("its rows are not those of its pm.Data")
        named = {name: str(dim) for name, dim in dims.items() if dim is not None}
        return cls(graph, result.cells.ravel(), groups, row_data, matrices, named)

    @property
    def table(self) -> dict[str, Any]:
        """The training rows."""
        table = {name: self.graph.data.values[name] for name in self.row_data}
        return table | {ROW_NUMBER.name: np.arange(self.groups.n_rows)}

    def terms(self, terms: Sequence[Term], offsets: Sequence[Expression], width: int) -> Terms:
        """Return terms that read these columns."""
        fixed = fixed_names(self.graph, self.row_data)
        found = Terms(tuple(terms), tuple(offsets), width, self.matrices, self.matrix_dims, fixed)
        if not set(found.inputs) - {ROW_NUMBER.name}:
            raise NotTranslatableError(
                f"the predictor uses only the length of {listed(self.row_data)}"
            )
        return found

    def checked(self, terms: Terms, loadings: Any = ()) -> Terms:
        """Add to terms the data that they hold fixed, and mark what would give a row away."""
        graph, values = self.graph, self.graph.data.values
        taken = {*self.row_data, *(x for own in self.matrices.values() for x in own)}
        taken.update(*(x.columns for x in terms.factors))
        fixed = (x for x in fixed_columns(graph, self.row_data) if x.column not in taken)
        held = (x.held(terms.factors, values) for x in fixed)
        terms = replace(terms, held=tuple({_key(x): x for x in held}.values()))
        terms = replace(terms, offset_leak=leak_in_statistics(graph, self.row_data))
        response = graph.likelihood.response
        is_known = response is not None and set(input_names([response])) <= values.keys()
        observed = value_of(response, values) if is_known else None
        return with_leaks_marked(terms, self.table, True, observed, loadings)


def _key(held: Held) -> Hashable:
    """Return a key that is the same wherever the model indexes the same data in the same way."""
    value = held.value
    return held.column, isinstance(value, Lookup) and (value.factor, value.values.tobytes())


def _evaluated(
    graph: PredictorGraph,
    variables: Mapping[str, Symbolic],
    groups: Groups,
    row_data: Sequence[str],
    matrices: Mapping[str, Sequence[str]],
) -> Symbolic:
    """Evaluate the predictor with symbols for the coefficients, a row's data and the row count."""
    data = graph.data
    # Other free variables are among the inputs only where the graph asks for their shapes.
    inputs = {**graph.frozen.others, **data.values, **variables}
    for name in row_data:
        cells = [Input(column) for column in matrices.get(name, [name])]
        inputs[name] = Symbolic(filled((1, *data.values[name].shape[1:]), cells), 0)
    for dim in {*data.row_dims, *(dim for name in row_data for dim in data.dims[name][:1])}:
        if data.values.get(length_name(str(dim))) == groups.n_rows:
            inputs[length_name(str(dim))] = np.array(ROWS)
    coords = {
        name: [data.coords[str(dim)].rename(dim) if dim in data.coords else None for dim in dims]
        for name, dims in data.dims.items()
    }
    with np.errstate(all="ignore"):
        return evaluate(graph.frozen.outputs[0], inputs, groups, coords)


def _with_rows(data: TrainingData, names: Sequence[str], n_rows: int) -> list[str]:
    """Return those of the named data that have a value for each row, and not for each group."""
    found = []
    for name in names:
        shape, dims = data.values[name].shape, data.dims[name] or [None] * data.values[name].ndim
        others = data.fixed_dims - data.row_dims
        axes = [at for at, n in enumerate(shape) if n == n_rows and dims[at] not in others]
        axes = [at for at in axes if dims[at] in data.row_dims] or axes
        if axes and (axes[0] or len(shape) > 2):
            raise NotTranslatableError(
                f"{name!r} has shape {shape}, and only a vector, or a matrix with the rows first, "
                "can be columns of a table"
            )
        found += [name] * bool(axes)
    return found


def _matrix_columns(
    data: TrainingData, coords: Mapping[str, pd.Index]
) -> dict[str, tuple[str, ...]]:
    """Name the columns of matrices by their labels, or as ``X[label]`` where those would clash."""
    labels = {x: tuple(map(str, own)) if has_names(own) else () for x, own in coords.items()}
    uses = Counter([*data.dims, *(label for own in labels.values() for label in own)])
    columns = {}
    for name, own in labels.items():
        plain = own and all(uses[label] == 1 for label in own)
        within = own or range(data.values[name].shape[1])
        columns[name] = own if plain else tuple(f"{name}[{label}]" for label in within)
    return columns
