"""From a PyMC model and its trace to the record."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, graph_inputs

from pmdepth.adapters.checks import listed, require_finite
from pmdepth.adapters.coefficients import Coefficients
from pmdepth.adapters.designs import Columns, Design, offset_labels
from pmdepth.adapters.frames import MISSING_CURE
from pmdepth.adapters.outcomes import read_classes, read_outcomes
from pmdepth.adapters.plain import column_names
from pmdepth.adapters.pymc.data import Data
from pmdepth.adapters.pymc.density import Density
from pmdepth.adapters.pymc.graphs import (
    Graphs,
    Node,
    evaluator,
    input_names,
    without_minibatches,
)
from pmdepth.adapters.pymc.likelihood import Likelihood, read_likelihood
from pmdepth.adapters.pymc.linear import Linear, NotLinearError, Roles
from pmdepth.adapters.pymc.links import find_predictor
from pmdepth.adapters.pymc.matrix import DesignReader, make_probe
from pmdepth.adapters.pymc.predictor import Predictor
from pmdepth.adapters.pymc.variables import (
    coefficient_draws,
    given_deterministics,
    model_order,
    variable_draws,
)
from pmdepth.adapters.record import Labelled, Record
from pmdepth.adapters.traces import Trace
from pmdepth.core.rows import Array


def read_pymc(trace: Trace, model: pm.Model, observed: str | None) -> Record:
    """Read design, offset, link and response from the graph of one observed variable."""
    model = without_minibatches(model)
    data = Data.of(model, trace)
    given = given_deterministics(model, trace)
    likelihood = read_likelihood(model, Graphs(model, given), observed)
    names = [name for name in input_names([likelihood.mean]) if name not in data.values]
    variables = variable_draws(model, trace["posterior"], names)
    used = set(input_names([likelihood.mean, likelihood.response]))
    reordered = model_order(model, trace["posterior"], variables.dims)
    if reordered and used & data.restored:
        raise ValueError(
            f"The model orders {listed(reordered)} unlike the trace, and its "
            f"{listed(sorted(used & data.restored))} changed too, so the training rows cannot be "
            "matched to the coefficients. Build the model as it was sampled, and pass X."
        )
    chosen = [(0, 0), (-1, -1), (0, variables.sizes.get("draw", 0) // 2)]
    witnesses = [{name: variables[name].values[at] for name in names} for at in chosen]
    values = {**data.values, **witnesses[0]}
    response, shape = _response(likelihood, trace, data, values)

    arrays = [name for name in data.dims if data.values[name].ndim]
    roles = Roles(names, [x.name for x in model.deterministics], arrays, shape)
    _require_finite_data(likelihood.mean, roles, data)
    try:
        family, linear = find_predictor(likelihood.mean, likelihood.family, roles, values)
        _require_no_latent_rows(model, variables, roles)
        posterior = coefficient_draws(model, linear, trace["posterior"], variables, data.values)
        coefficients, draws = Coefficients.of(posterior)
        probe = make_probe(linear, coefficients, likelihood.family == "categorical")
        reader = DesignReader.of(probe, linear, values, shape)
    except NotLinearError as reason:
        raise ValueError(
            f"The predictor of {likelihood.name!r} is not linear in any coefficients: {reason}. "
            "Write products of free variables apart from the data, as in (s * z)[group]. "
            "For a model that is not linear, pass its predictions to pmd.median_from_votes."
        ) from None

    n_rows = int(np.prod(shape))
    unsampled = frozenset(x.name for x in model.free_RVs if x.name not in trace["posterior"])
    density = Density(
        model, data.values, trace["posterior"], n_rows, response is not None, unsampled
    )
    checks = [(each, draws[at]) for each, at in zip(witnesses, chosen, strict=True)]
    predictor = Predictor(likelihood, family, linear, roles, reader, data, density, checks)
    index = data.coords.get(likelihood.dims[0]) if len(likelihood.dims) == 1 else None
    design = predictor.read(data.values, shape, index)
    outputs = reader.layout.outputs
    classes = None
    if family.classifies:
        classes = read_classes(_class_labels(reader, family.link), family.n_classes(outputs))

    notes = []
    if used & data.restored:
        notes.append(
            f"{listed(sorted(used & data.restored))} changed after sampling, so the training rows "
            "were taken from the trace. Pass X to use other rows."
        )
    if used & data.unrecorded & set(arrays) or _has_bare_shared(model, likelihood.name):
        response = None
        notes.append(
            "The trace has no copy of the model's pm.Data, so the model's response is not used: "
            "set_data may have changed the rows, and with them the MAP. Pass y= to score on them."
        )
    return Record(
        draws,
        coefficients,
        _columns(reader, design, linear),
        family,
        classes,
        design,
        None if response is None else _labelled(predictor, design, response, classes),
        predictor,
        notes=tuple(notes),
    )


def _response(
    likelihood: Likelihood, trace: Trace, data: Data, values: Mapping[str, Any]
) -> tuple[Array | None, tuple[int, ...]]:
    """Return the observed values, if they belong to the model's rows, and the rows' shape."""
    try:
        mean, response = evaluator([likelihood.mean, likelihood.response])(values)
    except (ValueError, IndexError, TypeError, AssertionError) as error:
        raise ValueError(
            f"The trace's variables do not fit the model's data ({str(error).splitlines()[0]}). "
            "Is this the trace of another model?"
        ) from error
    recorded = trace.get("observed_data")
    if recorded is not None and recorded.data_vars:
        saved = recorded.get(likelihood.name)
        if saved is None or (
            not set(input_names([likelihood.response])) & data.unrecorded
            and (
                saved.size != response.size
                or not np.allclose(saved.values.ravel(), response.ravel())
            )
        ):
            raise ValueError(
                f"The trace was not fitted to this model's {likelihood.name!r}: its observed data "
                f"({listed(recorded.data_vars)}) differ. Is this the trace of another model?"
            )
    own = mean.shape[:-1] if likelihood.family == "categorical" else mean.shape
    rows = response.shape if likelihood.present is None else likelihood.present.shape
    if any(a not in (1, b) for a, b in zip(own[::-1], rows[::-1], strict=False)) or len(own) > len(
        rows
    ):
        return None, own
    return response, rows


def _labelled(
    predictor: Predictor, design: Design, response: Array, classes: Array | None
) -> Labelled | None:
    present, trials = predictor.likelihood.present, predictor.trials(None)
    if trials is None and predictor.family.name == "binomial":
        return None
    kept = slice(None) if present is None else np.flatnonzero(present)
    trials = None if trials is None else np.broadcast_to(trials, len(design))[kept]
    design = design if present is None else design.take(kept)
    codes = None if classes is None else np.arange(len(classes))
    name = repr(predictor.likelihood.name)
    return Labelled(design, read_outcomes(response.ravel(), design.index, codes, trials, name))


def _columns(reader: DesignReader, design: Design, linear: Linear) -> Columns:
    names = column_names(reader.probe.coefficients, reader.class_dims)[0]
    varies = linear.offset or (design.offset != design.offset[0]).any()
    offset = None if varies else tuple((design.offset[0] + 0.0).tolist())
    own = offset_labels(names, reader.layout.outputs)
    return Columns(names, True, reader.constant, reader.layout, offset, own)


def _has_bare_shared(model: pm.Model, observed: str) -> bool:
    """Whether the model uses a `pytensor.shared` array, of which no trace keeps a copy."""
    inputs = set(graph_inputs([model[observed]])) - set(model.data_vars)
    return any(isinstance(x, SharedVariable) and getattr(x, "ndim", 0) for x in inputs)


def _class_labels(reader: DesignReader, link: str) -> pd.Index | None:
    """Return the coordinates of a dimension that runs over all the classes in order."""
    names, outputs = reader.probe.coefficients, reader.layout.outputs
    for name, dim in reader.class_dims.items():
        if link == "softmax" and dim is not None and len(names.coords[dim]) == outputs:
            positions = np.indices(names.shape(name))[names.dims[name].index(dim)].ravel()
            in_order = np.array_equal(
                reader.layout.loadings[names.slices[name]], np.eye(outputs)[positions]
            )
            if in_order and names.coords[dim].inferred_type == "string":
                return names.coords[dim]
    return None


def _require_finite_data(mean: Node, roles: Roles, data: Data) -> None:
    for node in graph_inputs([mean]):
        values = node.data if isinstance(node, Constant) else data.values.get(node.name)
        if roles.is_data(node) and isinstance(values, np.ndarray):
            what = f"The model's data {node.name!r}" if node.name else "The model's data"
            require_finite(values, what, [("row", None), ("column", None)], MISSING_CURE)


def _require_no_latent_rows(model: pm.Model, variables: xr.Dataset, roles: Roles) -> None:
    """Refuse a variable with a value for each row whose prior follows the data, as BART's does."""
    for name in map(str, variables.data_vars):
        if variables[name].shape[2:] != roles.row_shape:
            continue
        for x in ancestors(model[name].owner.inputs):
            if x.name in roles.data or (
                x.owner is None and getattr(x, "ndim", 0) > 1 and roles.is_data(x)
            ):
                raise NotLinearError(f"{name!r} has a value for each row, which the data shape")
