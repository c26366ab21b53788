"""Turn a linear predictor into terms over one flat table of the model's `pm.Data`."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Input,
    Lookup,
    NotTranslatableError,
    apply,
    walk,
)
from pmdepth.model.terms import Held, Term, Terms
from pmdepth.readers.agreement import require_same_design
from pmdepth.readers.leaks import with_leaks_marked
from pmdepth.readers.pymc.designs import GraphDesigns
from pmdepth.readers.pymc.fixed import fixed_columns, fixed_names
from pmdepth.readers.pymc.graphs import input_names, length_name, value_of
from pmdepth.readers.pymc.linear import placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.source import TrainingData
from pmdepth.readers.pymc.translation.cells import (
    MAX_SIZE,
    Cell,
    Choice,
    Known,
    inputs_of,
    parts,
    written,
)
from pmdepth.readers.pymc.translation.graph import CONSTANT_ROWS, ROWS, Symbolic, evaluate, filled
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER, Groups, has_names
from pmdepth.readers.pymc.translation.statistics import leak_in_statistics

#: The most terms that one product of sums is multiplied out into.
MAX_EXPANDED = 1000


def translate(model: GraphDesigns, arrays: Sequence[str]) -> Terms:
    """Return the terms of a model's predictor, whose rows are in some of the named `pm.Data`.

    The terms are checked against the model's own design of the training rows.
    """
    shape = model.roles.row_shape
    reader, data, design = model.reader, model.data, model.training_design
    if math.prod(shape) != max(shape):
        raise NotTranslatableError(
            f"{model.likelihood.name!r} has shape {shape}, so that a row of its data has several "
            "predictions"
        )
    row_data = _with_rows(data, arrays, max(shape))
    in_coefficients = input_names(model.linear.coefficients.values())
    if shared := [name for name in row_data if name in in_coefficients]:
        raise NotTranslatableError(f"the coefficients depend on {listed(shared)}")
    if not row_data:
        raise NotTranslatableError("none of its pm.Data has one value for each row")
    if mixed := listed(name for name in row_data if name in model.frozen.batch_dependent):
        raise NotTranslatableError(f"a row's predictor depends on the other rows of {mixed}")

    groups = Groups(reader.probe.coefficients, len(design))
    of_matrices = {name: data.columns(name) for name in row_data if data.values[name].ndim == 2}
    dims = {name: data.dims[name][1] for name in of_matrices if data.dims[name]}
    matrices = _matrix_columns(data, of_matrices)
    result = _evaluated(model, groups, row_data, matrices)
    # The first result shows which labels belong to groups and columns. The second has those labels.
    for name, own in of_matrices.items():
        if not has_names(own) and (dim := groups.dimension_of(matrices[name], result.cells)):
            dims[name], of_matrices[name] = dim, groups.coefficients.coords[dim]
    first_matrices, matrices = matrices, _matrix_columns(data, of_matrices)
    numbers = [x.name for cell in result.cells.flat for x in inputs_of(cell)]
    columns = [*row_data, *(x for own in matrices.values() for x in own)]
    if groups.relabel(columns, numbers) or matrices != first_matrices:
        result = _evaluated(model, groups, row_data, matrices)
    outputs = result.cells.ravel()
    if result.row is None or len(outputs) != reader.layout.outputs:
        raise NotTranslatableError("its rows are not those of its pm.Data")
    terms = [Term("intercept", Constant(1.0), np.array(0))] * reader.constant
    for output, cell in enumerate(outputs):
        terms += _terms(cell, output, reader, groups.variables)
    translated = Terms(
        tuple(terms),
        tuple(_expression(parts(cell).get(None, 0.0)) for cell in outputs),
        len(reader.columns) + reader.constant,
        matrices,
        {name: str(dim) for name, dim in dims.items() if dim is not None},
        fixed_names(model, row_data),
    )
    if not set(translated.inputs) - {ROW_NUMBER.name}:
        raise NotTranslatableError(f"the predictor uses only the length of {listed(row_data)}")
    table = {name: data.values[name] for name in row_data}
    table[ROW_NUMBER.name] = np.arange(len(design))
    require_same_design(translated, table, design)
    taken = {*columns, *(name for x in translated.factors for name in x.columns)}
    fixed = (x for x in fixed_columns(model, row_data) if x.column not in taken)
    held = (x.held(translated.factors, data.values) for x in fixed)
    translated = replace(translated, held=tuple({_key(x): x for x in held}.values()))
    translated = replace(translated, offset_leak=leak_in_statistics(model, row_data))
    response = model.likelihood.response
    is_known = response is not None and set(input_names([response])) <= data.values.keys()
    observed = value_of(response, data.values) if is_known else None
    marked = with_leaks_marked(translated, table, True, observed, reader.layout.loadings)
    return _for_new_rows(marked)


def _key(held: Held) -> Hashable:
    """Return a key that is the same wherever the model indexes the same data in the same way."""
    value = held.value
    return held.column, isinstance(value, Lookup) and (value.factor, value.values.tobytes())


def _evaluated(
    model: GraphDesigns,
    groups: Groups,
    row_data: Sequence[str],
    matrices: Mapping[str, Sequence[str]],
) -> Symbolic:
    """Evaluate the predictor with symbols for the coefficients, a row's data and the row count."""
    data, names = model.data, groups.coefficients
    # The free variables are among the inputs only where the graph asks for their shapes.
    inputs = {**model.frozen.others, **data.values}
    for name, part in names.slices.items():
        units = [{at: 1.0} for at in range(part.start, part.stop)]
        inputs[placeholder_name(name)] = Symbolic(filled(names.shape(name), units))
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
        return evaluate(model.frozen.outputs[0], inputs, groups, coords)


def _for_new_rows(terms: Terms) -> Terms:
    """Make every row an unseen group of the terms that give each training row its own effect."""
    numbered = (x for x in terms.factors if x.source == ROW_NUMBER.name)
    new = {factor: replace(factor, source=Constant(-1.0)) for factor in numbered}
    if not new:
        return terms
    changed = (replace(x, factors=tuple(new.get(y, y) for y in x.factors)) for x in terms.terms)
    terms = replace(terms, terms=tuple(changed))
    if ROW_NUMBER.name in terms.inputs:
        raise NotTranslatableError(f"the predictor {CONSTANT_ROWS}")
    return terms


def _terms(
    cell: Cell, output: int, reader: DesignReader, variables: Sequence[str]
) -> Iterator[Term]:
    """Yield the terms of the design columns that are read from one output."""
    loadings = np.full(len(variables), np.inf)
    own_places = np.zeros(len(variables), int)
    for place, column in enumerate(reader.columns, reader.constant):
        if column.output == output:
            loadings[column.coefficient], own_places[column.coefficient] = column.loading, place
    for key, value in parts(cell).items():
        if key is None:
            continue
        choice = key if isinstance(key, Choice) else Choice((), np.array(key), np.array(1.0))
        scaled = choice.weights / loadings[choice.coefficients]
        if not scaled.any():
            continue
        first = choice.coefficients[scaled != 0].flat[0]
        places = own_places[np.where(scaled != 0, choice.coefficients, first)]
        name = variables[first]
        name += f"[{', '.join(x.name for x in choice.factors)}]" if choice.factors else ""
        name += "" if value == 1 else f"*{written(value)}"
        for factors in _multiplied_out(_expression(value)):
            yield _term(name, factors, choice.factors, np.asarray(places), np.asarray(scaled))


def _term(
    name: str, product: list[Expression], factors: tuple[Factor, ...], places: Array, weights: Array
) -> Term:
    """Return the term for a product of expressions.

    A number that is looked up by group goes into the weights and not the value, so that an unseen
    group gets the average of that number times the coefficient.
    """
    rest: list[Expression | float] = []
    for part in product:
        if not (isinstance(part, Lookup) and part.factor.is_group):
            rest.append(part)
            continue
        is_new = part.factor not in factors
        too_large = is_new and weights.size * part.values.size > MAX_SIZE
        if too_large or not np.isfinite(part.values).all():
            rest.append(part)
            continue
        if is_new:
            factors = (*factors, part.factor)
            weights, places = weights[..., None], places[..., None]
        weights = weights * part.values.reshape([-1 if x is part.factor else 1 for x in factors])
    if not factors:
        rest, weights = [*rest, float(weights)], np.ones(())
    places = np.broadcast_to(places, weights.shape).copy()
    value = apply("multiply", *rest, 1.0)
    return Term(name, value, places, factors, None if (weights == 1).all() else weights)


def _multiplied_out(value: Expression) -> list[list[Expression]]:
    """Write an expression as a sum of products, so that constants of groups become factors."""
    if not isinstance(value, Apply) or not any(isinstance(x, Lookup) for x in walk(value)):
        return [[value]]
    first, last = value.arguments[0], value.arguments[-1]
    if value.function == "add":
        return [product for x in value.arguments for product in _multiplied_out(x)]
    if value.function == "subtract":
        return _multiplied_out(first) + [[*x, Constant(-1.0)] for x in _multiplied_out(last)]
    if value.function == "negative":
        return [[*x, Constant(-1.0)] for x in _multiplied_out(first)]
    if value.function == "divide":
        is_table = isinstance(last, Lookup) and last.values.all()
        inverse = Lookup(last.factor, 1 / last.values) if is_table else apply("divide", 1.0, last)  # type: ignore[union-attr]
        return [[*x, inverse] for x in _multiplied_out(first)]
    if value.function == "multiply":
        sums = [_multiplied_out(x) for x in value.arguments]
        if math.prod(map(len, sums)) <= MAX_EXPANDED:
            return [[x for each in chosen for x in each] for chosen in itertools.product(*sums)]
    return [[value]]


def _expression(value: Known) -> Expression:
    return Constant(value) if isinstance(value, float) else value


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
