"""Find a predictor's coefficients, name them and collect their draws, or say why it has none.

Fitted values and latent variables can have one value for each row. They are not coefficients.
"""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, graph_inputs

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.families import Family
from pmdepth.model.registry import GENERIC
from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    Evaluate,
    Node,
    behind,
    evaluator,
    input_names,
    is_imputed,
    operation,
    value_of,
)
from pmdepth.readers.pymc.likelihood import Likelihood, distribution_of, whole_name
from pmdepth.readers.pymc.linear import (
    InputRoles,
    LinearGraph,
    NotLinearError,
    placeholder_name,
)
from pmdepth.readers.pymc.links import find_predictor
from pmdepth.readers.pymc.source import Source, variable_draws
from pmdepth.readers.traces import select

_LATENT = "is a latent variable with one value a row"


class LatentRowsError(ValueError):
    """The supposed coefficients are a latent variable with one value a row."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{name!r} {why}")
        self.name = name


def find_coefficients(
    model: pm.Model, likelihood: Likelihood, roles: InputRoles, values: Mapping[str, Any]
) -> tuple[Family, LinearGraph, InputRoles]:
    """Return the family and the predictor, and the roles with every covariate that was found.

    A constant is first taken for a covariate only if it is as long as the response. Where fitted
    values are masked, sliced or reshaped it is not, and they would pass for coefficients. So the
    constants behind them are marked as covariates too, and the predictor is read again.
    """
    mean = likelihood.mean
    families = likelihood.families if likelihood.linked else (Family(GENERIC, "identity"),)
    by_row = looked_up_by_row(model, mean, roles, values)
    lengths = {max(np.shape(values[name])) for name in by_row}
    covariates = {x for x in _constants(mean) if lengths & set(x.data.shape)}
    while True:
        roles = replace(roles, covariates=roles.covariates | covariates)
        family, linear = find_predictor(mean, families, roles, values)
        family = family if likelihood.linked else likelihood.families[0]
        covariates = _behind_fitted_values(linear, roles, values)
        if not covariates:
            break
    require_no_latent_rows(model, likelihood, roles, values, by_row)
    return family, linear, roles


def require_no_latent_rows(
    model: pm.Model,
    likelihood: Likelihood,
    roles: InputRoles,
    values: Mapping[str, Any],
    by_row: list[str],
) -> None:
    """Refuse a predictor that rests on a latent value for each row, which new rows would lack."""
    for name in roles.random:
        if name in by_row or np.shape(values[name]) == roles.row_shape:
            _require_not_latent(model, likelihood.name, name, values, roles, name in by_row)


def looked_up_by_row(
    model: pm.Model, mean: Node, roles: InputRoles, values: Mapping[str, Any]
) -> list[str]:
    """Name the free variables in which each row looks up an entry of its own."""
    evaluate, n_rows = evaluator([mean]), math.prod(roles.row_shape)
    for name in input_names([mean]):
        if name in roles.random and is_imputed(model[name]):
            raise LatentRowsError(name, "holds the imputed values of a covariate")
    large = [name for name in roles.random if np.size(values[name]) >= n_rows > 1]
    return [name for name in large if _is_looked_up(evaluate, values, name)]


def _behind_fitted_values(
    linear: LinearGraph, roles: InputRoles, values: Mapping[str, Any]
) -> set[Node]:
    """Return the constant arrays behind any supposed coefficient that really holds fitted values.

    Such an array is indexed by row, and has as many entries as there are rows, or more entries than
    the free variables that it is computed from. A function of a single variable is allowed one
    entry more, as effects that sum to zero have.
    """
    found: set[Node] = set()
    for name, node in linear.coefficients.items():
        if constants := [x for x in _constants(node) if not roles.is_data(x)]:
            size = value_of(node, values).size
            free = [np.size(values[x]) for x in input_names([node]) if x in roles.random]
            if size < math.prod(roles.row_shape) and size <= sum(free) + (len(free) == 1):
                continue
            inputs = {**values, **linear.placeholder_values(values)}
            if _is_looked_up(evaluator([linear.predictor]), inputs, placeholder_name(name)):
                found |= {x for x in constants if any(n > 1 and not size % n for n in x.data.shape)}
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
        except (ValueError, AssertionError):  # A matrix routine refuses NaN, and uses all entries.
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
        measured = (behind(x, REARRANGING) for x in distribution_of(other).parameters)
        if other.name != observed and model[name] in measured:
            raise LatentRowsError(name, f"{_LATENT}, which {other.name!r} measures")


#: The longest formula that serves as a name, counting each of the model's names as one character.
LONGEST_FORMULA = 6


def with_short_names(source: Source, linear: LinearGraph) -> tuple[LinearGraph, dict[str, str]]:
    """Rename the coefficients whose formula is long. Also return the new name of each formula."""
    model, short = source.model, dict[str, str]()
    for formula, node in linear.coefficients.items():
        if formula not in model.named_vars and _is_long(formula, model.named_vars):
            is_product = operation(behind(node, REARRANGING)) in PRODUCTS | {"TrueDiv"}
            stem = _main_variable(source, node) + ("_scaled" if is_product else "_derived")
            taken = {*model.named_vars, *model.coords, *linear.coefficients, *short.values()}
            names = (stem if at == 1 else f"{stem}_{at}" for at in range(1, len(taken) + 2))
            short[formula] = next(name for name in names if name not in taken)
    placeholders = {placeholder_name(old): placeholder_name(new) for old, new in short.items()}
    for node in graph_inputs([linear.predictor]):
        node.name = placeholders.get(node.name, node.name)
    coefficients = {short.get(name, name): x for name, x in linear.coefficients.items()}
    scaled = frozenset(short.get(name, name) for name in linear.scaled)
    return linear._replace(coefficients=coefficients, scaled=scaled), short


def _is_long(formula: str, names: Collection[str]) -> bool:
    """Whether a formula is more than a short product or one function, as ``s*z`` or ``log(s)``."""
    for name in sorted(names, key=len, reverse=True):
        formula = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "#", formula)
    hidden = "..." in formula or "data" in formula
    return hidden or len(re.sub(r"[\w.]+", "#", formula)) > LONGEST_FORMULA


def _main_variable(source: Source, node: Node) -> str:
    """Name a graph's largest free variable, preferring one with no bounds, and then the last."""
    model, draws = source.model, source.draws([node])

    def rank(name: str) -> tuple[bool, int, int]:
        unbounded = model.rvs_to_transforms.get(model[name]) is None
        return unbounded, draws[name].size, list(model.named_vars).index(name)

    return max(source.free_names([node]), key=rank)


def coefficient_draws(source: Source, linear: LinearGraph) -> xr.Dataset:
    """Return the coefficients' draws: intercepts first, the rest in the model's order."""
    model, posterior = source.model, source.trace["posterior"]
    saved = [name for name in linear.coefficients if name in posterior and name in model.named_vars]
    found = dict(variable_draws(model, posterior, saved).data_vars)
    derived = {name: x for name, x in linear.coefficients.items() if name not in found}
    computed = source.at_draws(list(derived.values())) if derived else []
    for name, values in zip(derived, computed, strict=True):
        if not np.isfinite(values).all():
            raise NotLinearError(f"it would be in {name}, but some draws give that no value")
        found[name] = _labelled(name, values, list(source.draws([derived[name]]).values()))

    position = {name: at for at, name in enumerate(model.named_vars)}

    def rank(name: str) -> tuple[bool, int]:
        sources = [name] if name in position else input_names([linear.coefficients[name]])
        return name in linear.scaled, max(position.get(x, 0) for x in sources)

    return select(xr.Dataset(found), sorted(linear.coefficients, key=rank))


def _labelled(name: str, values: Array, parents: list[xr.DataArray]) -> xr.DataArray:
    """Give a derived coefficient the dimensions of a parent of its shape, where it has one."""
    values = values.reshape(*parents[0].shape[:2], *values.shape[1:])
    for parent in parents:
        if parent.shape == values.shape:
            return parent.copy(data=values)
    dims = [f"{name}_dim_{axis}" for axis in range(values.ndim - 2)]
    return xr.DataArray(values, dims=(*SAMPLE_DIMS, *dims))


def refusal(
    source: Source, likelihood: Likelihood, roles: InputRoles, reason: Exception
) -> ValueError:
    """Return the error for a predictor with a latent value a row, and a call that works for it."""
    latent = isinstance(reason, LatentRowsError) and reason.name
    cure = latent and _with_design(source, likelihood, roles, latent)
    name = whole_name(source.model, likelihood.name)
    return ValueError(
        f"The predictor of {name!r} has no one set of parameters for all rows: {reason}. "
        f"{cure or from_votes(source, likelihood)}"
    )


def _with_design(
    source: Source, likelihood: Likelihood, roles: InputRoles, latent: str
) -> str | None:
    """Suggest a call that takes a latent variable as known, if the rest is a plain regression."""
    known = replace(roles, random=set(roles.random) - {latent}, data={*roles.data, latent})
    values = source.values([likelihood.mean])
    try:
        family, linear = find_predictor(likelihood.mean, likelihood.families, known, values)
    except NotLinearError:
        return None
    slopes = [x for x in linear.coefficients if x in linear.scaled]
    constants = [x for x in linear.coefficients if x not in linear.scaled]
    posterior = source.trace["posterior"]
    if not slopes or family.several_outputs or not set(linear.coefficients) <= set(posterior):
        return None
    if sum(posterior[x][0, 0].size for x in constants) > 1:
        return None
    slopes.sort(key=list(source.model.named_vars).index)
    intercept = "".join(f", intercept={x!r}" for x in constants)
    offset = " Pass what is added without a coefficient as offset=." if linear.offset else ""
    return (
        f"To take {latent.removesuffix('_unobserved')!r} as known, pass a design X with a column "
        f"for each entry of {listed(slopes)}: "
        f"pmd.median(idata, X, coef={slopes!r}{intercept}, "
        f"family={family.name!r}, link={family.link!r}).{offset}"
    )


def from_votes(source: Source, likelihood: Likelihood) -> str:
    """Return an error's advice: a call of `median_from_votes` for a model that is not linear."""
    family, mean = likelihood.families[0], likelihood.mean
    by_draw = mean is not None and mean.name in source.trace["posterior"] and not family.ordered
    if by_draw:
        votes = f"idata.posterior[{mean.name!r}]"
    elif likelihood.response is not None:
        name = whole_name(source.model, likelihood.name)
        votes = f"pm.sample_posterior_predictive(idata, model=model).posterior_predictive[{name!r}]"
    else:
        return "Pass its predictions under each draw to pmd.median_from_votes."
    decision, threshold = "its decisions", ""
    if not family.classifies or (family.definition.has_trials and not by_draw):
        shown = mean if by_draw else likelihood.response
        middle = np.median(source.value(shown))
        decision, threshold = "whether it exceeds a threshold", f", threshold={middle:.3g}"
    return (
        f"For a linear rule in covariates X that agrees with the model on {decision}, call "
        f"pmd.median_from_votes({votes}, X, intercept=True{threshold})."
    )
