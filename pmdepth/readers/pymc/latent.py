"""Tell coefficients from variables with one value a row: fitted values and latent variables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, graph_inputs

from pmdepth.model.families import Family
from pmdepth.model.registry import GENERIC
from pmdepth.readers.pymc.density import is_imputed
from pmdepth.readers.pymc.graphs import (
    REARRANGING,
    Evaluate,
    Node,
    evaluator,
    input_names,
    operation,
)
from pmdepth.readers.pymc.likelihood import Likelihood, distribution_of
from pmdepth.readers.pymc.linear import InputRoles, LinearPredictor, placeholder_name
from pmdepth.readers.pymc.links import find_predictor

_LATENT = "is a latent variable with one value a row"


class LatentRowsError(ValueError):
    """What would be taken for coefficients is a latent variable with one value a row."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name!r} {why}")
        self.name = name


def find_coefficients(
    model: pm.Model, likelihood: Likelihood, roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, LinearPredictor, InputRoles]:
    """Return the family and the predictor, and the roles with every covariate that was found.

    A constant is first taken for a covariate only if it is as long as the response. Where fitted
    values are masked, sliced or reshaped it is not, and they would pass for coefficients. So the
    constants behind them are marked as covariates too, and the predictor is read again.
    """
    mean = likelihood.mean
    families = likelihood.families if likelihood.linked else (Family(GENERIC, "identity"),)
    evaluate, n_rows = evaluator([mean]), math.prod(roles.row_shape)
    for name in input_names([mean]):
        if name in roles.random and is_imputed(model[name]):
            raise LatentRowsError(name, "holds the imputed values of a covariate")
    by_row = [
        name
        for name in input_names([mean])
        if name in roles.random
        and np.size(values[name]) >= n_rows > 1
        and _is_looked_up(evaluate, values, name)
    ]
    lengths = {max(np.shape(values[name])) for name in by_row}
    covariates = {x for x in _constants(mean) if lengths & set(x.data.shape)}
    while True:
        roles = replace(roles, covariates=roles.covariates | covariates)
        family, linear = find_predictor(mean, families, roles, values)
        family = family if likelihood.linked else likelihood.families[0]
        covariates = _behind_fitted_values(linear, roles, values)
        if not covariates:
            break
    for name in roles.random:
        if name in by_row or np.shape(values[name]) == roles.row_shape:
            _require_not_latent(model, likelihood.name, name, values, roles, name in by_row)
    return family, linear, roles


def _behind_fitted_values(
    linear: LinearPredictor, roles: InputRoles, values: Mapping[str, Any]
) -> set[Node]:
    """Return the constant arrays behind any supposed coefficient that really holds fitted values.

    Such an array is indexed by row, and has as many entries as there are rows, or more entries than
    the free variables that it is computed from. A function of a single variable is allowed one
    entry more, as effects that sum to zero have.
    """
    suspects = {
        name: constants
        for name, node in linear.coefficients.items()
        if (constants := [x for x in _constants(node) if not roles.is_data(x)])
    }
    if not suspects:
        return set()
    drawn = evaluator(list(linear.coefficients.values()))(values)
    placeholders = dict(zip(map(placeholder_name, linear.coefficients), drawn, strict=True))
    evaluate, found = evaluator([linear.predictor]), set()
    for name, constants in suspects.items():
        table, sources = (
            placeholders[placeholder_name(name)],
            input_names([linear.coefficients[name]]),
        )
        free = [np.size(values[source]) for source in sources if source in roles.random]
        many = table.size >= math.prod(roles.row_shape) or table.size > sum(free) + (len(free) == 1)
        if many and _is_looked_up(evaluate, {**values, **placeholders}, placeholder_name(name)):
            found |= {
                x for x in constants if any(n > 1 and not table.size % n for n in x.data.shape)
            }
    return found


def _constants(node: Node) -> list[Node]:
    """Return the constant arrays that a node depends on, except those that repeat one number."""
    return [x for x in graph_inputs([node]) if isinstance(x, Constant) and _varies(x.data)]


def _varies(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.size > 1 and (array != array.flat[0]).any()


def _is_looked_up(evaluate: Evaluate, values: Mapping[str, Any], name: str) -> bool:
    """Whether different rows use different entries of an input, as in ``effect[group]``.

    A few entries are set to NaN in turn. NaN reaches every row that uses the entry, even through a
    covariate of zero, so an entry that all rows use turns them all to NaN.
    """
    given = np.asarray(values[name])
    if given.dtype.kind != "f":
        return False
    for at in {0, given.size // 2, given.size - 1}:
        with_nan = given.copy()
        with_nan.flat[at] = np.nan
        try:
            if np.isnan(evaluate({**values, name: with_nan})[0]).all():
                return False
        except (ValueError, AssertionError):  # A matrix routine, which uses all its entries.
            return False
    return True


def _require_not_latent(
    model: pm.Model,
    observed: str,
    name: str,
    values: Mapping[str, Any],
    roles: InputRoles,
    by_row: bool,
) -> None:
    """Refuse a variable with a value for each row if covariates or measurements inform it.

    One whose prior is the same for every row, such as an effect of each observation or a random
    walk, is a set of coefficients like any other.
    """
    lengths = {n for n in np.shape(values[name]) if n > 1}
    for x in ancestors(model[name].owner.inputs):
        if isinstance(x, Constant | SharedVariable) and x.name not in roles.data:
            array = x.data if isinstance(x, Constant) else x.get_value(borrow=True)
            if not (_varies(array) and lengths & set(array.shape) and (by_row or array.ndim > 1)):
                continue
        elif x.name not in roles.data:
            continue
        raise LatentRowsError(
            name,
            f"{_LATENT}, whose prior depends on the data, as in a measurement model, BART or a "
            "Gaussian process",
        )
    for other in model.observed_RVs if by_row else ():
        measured = map(_before_rearranging, distribution_of(other).parameters)
        if other.name != observed and model[name] in measured:
            raise LatentRowsError(name, f"{_LATENT}, which {other.name!r} measures")


def _before_rearranging(node: Node) -> Node:
    while operation(node) in REARRANGING:
        node = node.owner.inputs[0]
    return node
