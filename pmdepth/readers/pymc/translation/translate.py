"""Turning a linear predictor into terms over its design columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import Coefficients
from pmdepth.model.designs import Design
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
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.agreement import require_same_design
from pmdepth.readers.pymc.batch import Frozen
from pmdepth.readers.pymc.data import TrainingData
from pmdepth.readers.pymc.graphs import length_name
from pmdepth.readers.pymc.linear import placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.translation.cells import (
    CONSTANT_ROWS,
    MAX_SIZE,
    ROWS,
    Cell,
    Choice,
    Known,
    Symbolic,
    filled,
    inputs_of,
    parts,
    written,
)
from pmdepth.readers.pymc.translation.flat_table import has_names, matrix_columns
from pmdepth.readers.pymc.translation.graph import evaluate
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER, Groups

#: The most terms that one product of sums is multiplied out into.
MAX_EXPANDED = 1000


def translate(
    frozen: Frozen,
    reader: DesignReader,
    data: TrainingData,
    row_data: Sequence[str],
    fixed: Sequence[str],
    design: Design,
) -> Terms:
    """Return the terms of a predictor whose statistics of the rows are frozen.

    They are checked against the model's own ``design`` of the training rows.
    """
    groups = Groups(reader.probe.coefficients, len(design))
    of_matrices = {name: data.columns(name) for name in row_data if data.values[name].ndim == 2}
    dims = {name: data.dims[name][1] for name in of_matrices if data.dims[name]}
    matrices = matrix_columns(data, of_matrices)
    result = _evaluated(frozen, groups, data, row_data, matrices)
    for name, own in of_matrices.items():
        if not has_names(own) and (dim := groups.dimension_of(matrices[name], result.cells)):
            dims[name], of_matrices[name] = dim, groups.coefficients.coords[dim]
    first_matrices, matrices = matrices, matrix_columns(data, of_matrices)
    numbers = [x.name for cell in result.cells.flat for x in inputs_of(cell)]
    if (
        groups.relabel([*row_data, *(x for own in matrices.values() for x in own)], numbers)
        or matrices != first_matrices
    ):
        result = _evaluated(frozen, groups, data, row_data, matrices)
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
        tuple(
            column
            for name in row_data
            if data.values[name].dtype == bool
            for column in matrices.get(name, [name])
        ),
        tuple(fixed),
    )
    if not set(translated.inputs) - {ROW_NUMBER.name}:
        raise NotTranslatableError(f"the predictor uses only the length of {listed(row_data)}")
    rows = {name: data.values[name] for name in row_data}
    require_same_design(translated, rows | {ROW_NUMBER.name: np.arange(len(design))}, design)
    return _for_new_rows(translated)


def _evaluated(
    frozen: Frozen,
    groups: Groups,
    data: TrainingData,
    row_data: Sequence[str],
    matrices: Mapping[str, Sequence[str]],
) -> Symbolic:
    inputs = {
        **data.values,
        **_coefficients(groups.coefficients),
        **_rows(data, row_data, matrices),
    }
    coords = {
        name: [data.coords[str(dim)].rename(dim) if dim in data.coords else None for dim in dims]
        for name, dims in data.dims.items()
    }
    # The free variables are among the inputs only where the graph asks for their shapes.
    with np.errstate(all="ignore"):
        return evaluate(frozen.outputs[0], frozen.others | inputs, groups, coords)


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


def _coefficients(names: Coefficients) -> dict[str, Symbolic]:
    return {
        placeholder_name(name): Symbolic(
            filled(names.shape(name), [{at: 1.0} for at in range(part.start, part.stop)])
        )
        for name, part in names.slices.items()
    }


def _rows(
    data: TrainingData, row_data: Sequence[str], matrices: Mapping[str, Sequence[str]]
) -> dict[str, Any]:
    """Return symbols for the data that have rows, and for the number of rows."""
    dims = {*data.row_dims, *(dim for name in row_data for dim in data.dims[name][:1])}
    n_rows = len(data.values[row_data[0]])
    lengths = (length_name(str(dim)) for dim in dims)
    inputs: dict[str, Any] = {x: np.array(ROWS) for x in lengths if data.values.get(x) == n_rows}
    for name in row_data:
        cells = [Input(column) for column in matrices.get(name, [name])]
        inputs[name] = Symbolic(filled((1, *data.values[name].shape[1:]), cells), 0)
    return inputs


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
    """Return a term, with the constants of groups among its weights so that they are averaged."""
    rest: list[Expression | float] = []
    for part in product:
        if not (
            isinstance(part, Lookup) and part.factor.is_group and np.isfinite(part.values).all()
        ):
            rest.append(part)
            continue
        if part.factor not in factors:
            if weights.size * part.values.size > MAX_SIZE:
                rest.append(part)
                continue
            factors, weights, places = (
                (*factors, part.factor),
                weights[..., None],
                places[..., None],
            )
        weights = weights * part.values.reshape([-1 if x is part.factor else 1 for x in factors])
    if not factors:
        rest, weights = [*rest, float(weights)], np.ones(())
    places = np.broadcast_to(places, weights.shape).copy()
    value = apply("multiply", *rest, 1.0)
    return Term(name, value, places, factors, None if (weights == 1).all() else weights)


def _multiplied_out(value: Expression) -> list[list[Expression]]:
    """Write an expression as a sum of products, as far as that sets group constants apart."""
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
