"""The names of a model's coefficients, and the trace's draws of them and of its variables."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import ancestors, graph_inputs

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.labels import match
from pmdepth.readers.pymc.graphs import (
    PRODUCTS,
    REARRANGING,
    Node,
    batch_evaluator,
    input_names,
    operation,
)
from pmdepth.readers.pymc.linear import LinearPredictor, NotLinearError, placeholder_name
from pmdepth.readers.traces import Trace, select

#: The longest formula that serves as a name, counting each of the model's names as one character.
LONGEST_FORMULA = 6


def with_short_names(
    model: pm.Model, linear: LinearPredictor, free: Collection[str], values: Mapping[str, Any]
) -> tuple[LinearPredictor, dict[str, str]]:
    """Rename the coefficients whose formula is long. Also return the new name of each formula."""
    short: dict[str, str] = {}
    for formula, node in linear.coefficients.items():
        if formula not in model.named_vars and _is_long(formula, model.named_vars):
            stem = f"{_main_variable(model, node, free, values)}_{_kind(node)}"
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


def _main_variable(
    model: pm.Model, node: Node, free: Collection[str], values: Mapping[str, Any]
) -> str:
    """Return a free variable with no bounds if there is one: the largest, and then the last."""
    order = list(model.named_vars)
    return max(
        (name for name in input_names([node]) if name in free),
        key=lambda name: (
            model.rvs_to_transforms.get(model[name]) is None,
            np.size(values[name]),
            order.index(name),
        ),
    )


def _kind(node: Node) -> str:
    while operation(node) in REARRANGING:
        node = node.owner.inputs[0]
    return "scaled" if operation(node) in PRODUCTS | {"TrueDiv"} else "derived"


def given_deterministics(model: pm.Model, trace: Trace) -> list[str]:
    """Name the Deterministics that the trace holds without the variables they come from."""
    posterior, free = trace["posterior"], set(model.free_RVs)
    row_axes = {size for x in trace.get("observed_data", {}).values() for size in x.shape}
    return [
        x.name
        for x in model.deterministics
        if x.name in posterior
        and row_axes
        and not row_axes & set(posterior[x.name].shape[2:])
        and any(parent.name not in posterior for parent in free.intersection(ancestors([x])))
    ]


def model_order(
    model: pm.Model, saved: xr.Dataset | xr.DataArray, dims: Iterable[Any]
) -> dict[str, list[Any]]:
    """Return the trace's labels in the model's order, for the dimensions where that differs."""
    rows = {x for y in model.observed_RVs for x in model.named_vars_to_dims.get(y.name, ())}
    order = {}
    for dim in set(dims) & set(saved.indexes) - set(SAMPLE_DIMS):
        wanted, found = model.coords.get(dim), saved.indexes[dim]
        try:
            positions = match(found, None if wanted is None else list(wanted), dim)
        except ValueError:
            if dim in rows:  # pm.set_data gives the rows new labels.
                continue
            raise ValueError(
                f"The dimension {dim!r} holds {listed(found)} in the trace and {listed(wanted)} "
                "in the model. Is this the trace of another model? If not, give both the same "
                "coordinates."
            ) from None
        if positions is not None and (np.diff(positions) < 0).any():
            order[dim] = list(found[positions])
    return order


def variable_draws(model: pm.Model, posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Return the draws of the model's variables, laid out as the model has them."""
    chosen = select(posterior, names)
    chosen = chosen.sel(model_order(model, chosen, chosen.dims))
    for name in names:
        dims = tuple(model.named_vars_to_dims.get(name, ()))
        if set(dims) == set(chosen[name].dims[2:]):
            chosen[name] = chosen[name].transpose(*SAMPLE_DIMS, *dims)
        have, need = chosen[name].shape[2:], model[name].type.shape
        if len(have) != len(need) or any(
            b not in (None, a) for a, b in zip(have, need, strict=True)
        ):
            raise ValueError(
                f"{name!r} has shape {have} in the trace and {need} in the model. Is this the "
                "trace of another model?"
            )
    return chosen


def coefficient_draws(
    model: pm.Model,
    linear: LinearPredictor,
    posterior: xr.Dataset,
    variables: xr.Dataset,
    data: Mapping[str, Any],
) -> xr.Dataset:
    """Return the coefficients' draws: intercepts first, the rest in the model's order."""
    saved = [name for name in linear.coefficients if name in posterior and name in model.named_vars]
    found = dict(variable_draws(model, posterior, saved).data_vars)
    derived = {name: x for name, x in linear.coefficients.items() if name not in found}
    flat = {str(name): x.values.reshape(-1, *x.shape[2:]) for name, x in variables.items()}
    computed = batch_evaluator(list(derived.values()), flat)({**data, **flat})
    for name, values in zip(derived, computed, strict=True):
        if not np.isfinite(values).all():
            raise NotLinearError(f"it would be in {name}, but some draws give that no value")
        parents = [variables[x] for x in input_names([derived[name]]) if x in variables]
        found[name] = _labelled(name, values, parents)

    position = {name: at for at, name in enumerate(model.named_vars)}

    def rank(name: str) -> tuple[bool, int]:
        sources = [name] if name in position else input_names([linear.coefficients[name]])
        return name in linear.scaled, max(position.get(source, 0) for source in sources)

    return select(xr.Dataset(found), sorted(linear.coefficients, key=rank))


def _labelled(name: str, values: Array, parents: list[xr.DataArray]) -> xr.DataArray:
    """Give a derived coefficient the dimensions of a parent of its shape, where it has one."""
    values = values.reshape(*parents[0].shape[:2], *values.shape[1:])
    for parent in parents:
        if parent.shape == values.shape:
            return parent.copy(data=values)
    dims = [f"{name}_dim_{axis}" for axis in range(values.ndim - 2)]
    return xr.DataArray(values, dims=(*SAMPLE_DIMS, *dims))
