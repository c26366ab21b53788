"""Turn a Bambi model and its trace into `ModelData`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.core.layout import Layout
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS, Coefficients
from pmdepth.model.columns import Columns
from pmdepth.model.families import Family
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.table import copied_columns
from pmdepth.readers.bambi.backend import (
    INTERFACE_ATTR,
    OTHER_MODEL,
    Backend,
    parameters,
    response_term,
    trace_name,
)
from pmdepth.readers.bambi.formula import Formula
from pmdepth.readers.bambi.predictor import FormulaModel, TrainingMean
from pmdepth.readers.bambi.response import Response, read_target
from pmdepth.readers.leaks import row_labels
from pmdepth.readers.model_data import LabelledRows, ModelData, translation_of
from pmdepth.readers.points import as_vector
from pmdepth.readers.traces import Trace, flatten


def read_bambi(trace: Trace, model: Any, observed: str | None, predictor: Any = None) -> ModelData:
    """Read design, offset, link and response from the formula of one of a model's parameters."""
    name = _choose(model, predictor)
    target, parameter = read_target(model, name), parameters(model)[name]
    data = parameter.design.data
    response = Response.of(model, target.family, data)
    _require_supported(model, parameter, response, observed)
    backend = Backend.of(model)
    _require_same_response(trace, backend)

    if response.family.ordered:
        constants = [trace_name(parameters(model)["threshold"])]
    else:
        constants = [trace_name(parameter.intercept_term)] if parameter.intercept_term else []
    formula, design = Formula.of(parameter, bool(constants), response.outputs)
    # Another model, given as a point, may need columns that this formula does not use.
    rows = model.data if model.data.index.equals(data.index) else data
    design = design.with_table(copied_columns(rows.loc[:, ~rows.columns.duplicated()], rows.index))
    variables = constants + [term.variable for term in formula.terms if term.variable]

    posterior, notes = trace["posterior"], target.notes + response.notes
    # Draws of the PyMC model itself may have a group effect's standard normal, but not the effect.
    centred = any(x not in posterior and z in posterior for x, z in backend.noncentred.items())
    if centred:
        posterior = backend.from_backend(posterior)
    names, draws = flatten(backend.select(posterior, variables))
    columns = _columns(names, formula, response)
    if (labels := row_labels(names, columns.layout.columns, design.matrix)).in_reports:
        columns = replace(_columns(labels.numbered(names), formula, response), row_labels=labels)
    mean = TrainingMean(target, columns.layout, design)
    if not centred and _is_centred(posterior, backend, names, mean):
        posterior, centred = backend.from_backend(posterior), True
        names, draws = flatten(backend.select(posterior, variables))
    if centred:
        notes += ("The draws were the PyMC model's, and were converted to Bambi's parameters.",)

    if not mean.follows(draws[0, 0], mean.in_graph(backend, names.unpack(draws[0, 0]))):
        raise ValueError(
            f"In the PyMC model that Bambi built, {target.name!r} does not follow from the terms "
            f"{listed(variables)} through a {response.family.link} link. Bambi can misalign a "
            "group-specific term that is a matrix, such as (kind|group) in a categorical model. "
            "Make each of its columns a numeric column of the data, with a term of its own."
        )
    kept = posterior[[name for name in backend.trace_names if name in posterior]].copy(deep=True)
    sampled = FormulaModel(formula, response, names, mean, backend, kept, parameter)
    found = ModelData(
        draws,
        LinearPredictor(names, response.family, response.classes, columns, translation_of(sampled)),
        design,
        None if response.outcomes is None else LabelledRows(design, response.outcomes),
        sampled,
        notes=notes,
        auxiliary=_auxiliary(model, response.family, posterior),
        bounds=response.bounds,
        formula_terms=sampled.formula_terms,
        posterior=posterior,
        outcome=response_term(model).name,
    )

    def read_parameter(name: str) -> ModelData:
        if read_target(model, name).inverse_link is not None:
            raise ValueError(f"The link of {name!r} is not one that pmdepth knows.")
        return read_bambi(trace, model, observed, name)

    return found.with_parameters(read_parameter)


def _require_supported(
    model: Any, parameter: Any, response: Response, observed: str | None
) -> None:
    term = response_term(model)
    if observed not in (None, term.name, trace_name(term)):
        raise ValueError(
            f"The model's only response is {trace_name(term)!r}; got observed={observed!r}. Leave "
            "observed= out."
        )
    if parameter.offset_terms and response.family.unordered:
        raise ValueError(
            f"{listed(parameter.offset_terms)} has no meaning in a categorical model, where it "
            "belongs to no class. Make it an ordinary term."
        )


def _require_same_response(trace: Trace, backend: Backend) -> None:
    recorded = trace.get("observed_data")
    if recorded is None or not recorded.data_vars:
        return
    (variable,) = backend.model.observed_RVs
    own = backend.model.rvs_to_values[variable]
    own = own.data if hasattr(own, "data") else own.owner.inputs[0].data
    saved = recorded.get(variable.name)
    if saved is None or saved.shape != own.shape or not np.allclose(saved.values, own):
        raise ValueError(
            f"The trace was not fitted to this model's {variable.name!r}: its observed data "
            f"({listed(recorded.data_vars)}) differ. {OTHER_MODEL}"
        )


def _is_centred(
    posterior: xr.Dataset, backend: Backend, names: Coefficients, mean: TrainingMean
) -> bool:
    """Whether draws came straight from the PyMC model, as those of an approximation do.

    The means that such a trace stores follow from its coefficients only once the intercept is
    moved. Its attributes also name its sampler, and not Bambi.
    """
    if not backend.means:
        return False
    name = mean.target.name
    unmarked = "inference_library" in posterior.attrs and INTERFACE_ATTR not in posterior.attrs
    first = posterior.isel({dim: [0] for dim in SAMPLE_DIMS})
    if name in first:
        stored, draw = first[name].squeeze(SAMPLE_DIMS), backend.select(first, names.dims)
        as_given, moved = (
            mean.follows(as_vector(names, each, "A draw"), stored)
            for each in (draw, backend.move_intercepts(draw, -1))
        )
        if moved and (unmarked or not as_given):
            return True
    if unmarked:
        raise ValueError(
            "These draws seem to come from model.backend.model, whose intercept is centred, but "
            f"no {name!r} among them confirms it. Pass what model.fit() returned, or the "
            f"sampler's trace with its own {name!r}. If the intercept is already Bambi's, set "
            f"posterior.attrs[{INTERFACE_ATTR!r}] = 'bambi'."
        )
    return False


def _columns(names: Coefficients, formula: Formula, response: Response) -> Columns:
    """Say which column each coefficient multiplies. Columns take the names in the formula."""
    outputs, softmax = response.outputs, response.family.unordered
    # In a softmax the classes come first in every variable. The reference class has none, but a
    # Dirichlet has no reference class.
    references = int(response.family.name != "dirichlet_multinomial")
    loadings = np.eye(outputs)[references:] if softmax else np.ones((1, outputs))
    places, parts = [], []
    labels: list[str] = []
    if formula.constant:
        parts.append(-np.eye(outputs) if response.family.ordered else loadings)
        places.append(np.zeros(len(parts[0]), int))
    for term in formula.terms:
        if term.variable is not None:
            width = math.prod(names.shape(term.variable)[softmax:])
            own = formula.constant + len(labels) + np.arange(width)
            places.append(np.tile(own, len(loadings)))
            parts.append(np.repeat(loadings, width, axis=0))
            dims = names.dims[term.variable][softmax:]
            labels += Coefficients({term.name: dims}, names.coords).labels
    has_offset = any(term.variable is None for term in formula.terms)
    offset = None if has_offset else (0.0,) * outputs
    name = "offset()" if "offset" in formula.variables else "offset"
    layout = Layout(np.concatenate(places), np.concatenate(parts))
    return Columns(tuple(labels), True, formula.constant, layout, offset, (name,))


def _choose(model: Any, predictor: Any) -> str:
    """Return the name of the parameter that the user calls by its own name or by its alias."""
    if predictor is None:
        return model.family.likelihood.parent
    known = parameters(model)
    names = {x: x for x in known} | {trace_name(each): x for x, each in known.items()}
    name = names.get(predictor) if isinstance(predictor, str) else None
    if name is not None and _has_formula(known[name]):
        return name
    choices = [trace_name(each) for each in known.values() if _has_formula(each)]
    cause = "is not the name of a parameter" if name is None else "has no formula of its own"
    raise ValueError(
        f"{predictor!r} {cause}, so it has no linear predictor. The Bambi model has one for "
        f"{listed(choices)}. Call pmd.median(idata, model=model, predictor={choices[0]!r})."
    )


def _has_formula(parameter: Any) -> bool:
    return hasattr(parameter, "design")


def _auxiliary(model: Any, family: Family, posterior: xr.Dataset) -> dict[str, Array]:
    """Return the draws of those of the family's other parameters that are alike on all rows."""
    shape, found = tuple(posterior.sizes[dim] for dim in SAMPLE_DIMS), {}
    for name in family.all_parameters:
        parameter = parameters(model)[name]
        if not _has_formula(parameter) and isinstance(parameter.prior, int | float):
            found[name] = np.full(shape, float(parameter.prior))
            continue
        term, inverse = parameter, np.array
        if _has_formula(parameter):
            if len(parameter.terms) > 1 or parameter.intercept_term is None:
                continue
            term, inverse = parameter.intercept_term, model.family.link[name].linkinv
        variable = trace_name(term)
        if variable in posterior and posterior[variable].size == np.prod(shape):
            draws = posterior[variable].transpose(*SAMPLE_DIMS, ...).values.reshape(shape)
            if np.isfinite(draws).all():
                found[name] = inverse(draws.astype(float))
    return found
