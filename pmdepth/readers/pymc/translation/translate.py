"""Turn a linear predictor into terms over one flat table of the model's `pm.Data`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.model.expressions import (
    Apply,
    Constant,
    Expression,
    Factor,
    Lookup,
    NotTranslatableError,
    apply,
    walk,
)
from pmdepth.model.terms import Term, Terms
from pmdepth.readers.agreement import require_same_design
from pmdepth.readers.pymc.designs import GraphDesigns
from pmdepth.readers.pymc.linear import placeholder_name
from pmdepth.readers.pymc.matrix import DesignReader
from pmdepth.readers.pymc.translation.cells import (
    MAX_SIZE,
    Cell,
    Choice,
    as_expression,
    parts,
    written,
)
from pmdepth.readers.pymc.translation.graph import CONSTANT_ROWS
from pmdepth.readers.pymc.translation.groups import ROW_NUMBER
from pmdepth.readers.pymc.translation.row import SymbolicRow

#: The most terms that one product of sums is multiplied out into.
MAX_EXPANDED = 1000


def translate(model: GraphDesigns, arrays: Sequence[str]) -> Terms:
    """Return the terms of a model's predictor, whose rows are in some of the named `pm.Data`.

    The terms are checked against the model's own design of the training rows.
    """
    reader = model.reader
    names = reader.probe.coefficients
    units: list[Cell] = [{at: 1.0} for at in range(names.size)]
    row = SymbolicRow.of(model.graph, arrays, names, units, placeholder_name)
    if len(row.outputs) != reader.layout.outputs:
        raise NotTranslatableError("its rows are not those of its pm.Data")
    terms = [Term("intercept", Constant(1.0), np.array(0))] * reader.constant
    for output, cell in enumerate(row.outputs):
        terms += _terms(cell, output, reader, row.groups.variables)
    offsets = [as_expression(parts(cell).get(None, 0.0)) for cell in row.outputs]
    translated = row.terms(terms, offsets, len(reader.columns) + reader.constant)
    require_same_design(translated, row.table, model.training_design)
    return _with_one_grouping(_for_new_rows(row.checked(translated, reader.layout.loadings)))


def _with_one_grouping(terms: Terms) -> Terms:
    """Where a term has several indices, as ``a[site, arm]`` has, only the longest is of groups.

    A new site then has an effect for each known arm. An unseen value of the others is refused.
    """
    by_length = (sorted(x.factors[::-1], key=lambda y: len(y.levels)) for x in terms.terms)
    levels = {factor for each in by_length for factor in each[:-1]}
    ordered = []
    for term in terms.terms:
        axes = sorted(range(len(term.factors)), key=lambda at: term.factors[at] not in levels)
        weights = None if term.weights is None else term.weights.transpose(axes)
        factors, columns = tuple(term.factors[at] for at in axes), term.columns.transpose(axes)
        ordered.append(replace(term, columns=columns, factors=factors, weights=weights))
    closed = {x: replace(x, is_group=False) for x in levels}
    return replace(terms, terms=tuple(ordered)).with_factors(closed) if levels else terms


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
        for factors in _multiplied_out(as_expression(value)):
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
        inverse = apply("divide", 1.0, last)
        if isinstance(last, Lookup) and last.values.all():
            inverse = Lookup(last.factor, 1 / last.values)
        return [[*x, inverse] for x in _multiplied_out(first)]
    if value.function == "multiply":
        sums = [_multiplied_out(x) for x in value.arguments]
        if math.prod(map(len, sums)) <= MAX_EXPANDED:
            return [[x for each in chosen for x in each] for chosen in itertools.product(*sums)]
    return [[value]]
