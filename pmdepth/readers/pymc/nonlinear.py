"""Read a PyMC model whose predictor is not linear in any coefficients."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Constant, ancestors, graph_inputs

from pmdepth.core.arrays import Array
from pmdepth.model.computed import require_few_parameters
from pmdepth.model.outcomes import read_classes
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.pymc.batch import freeze_statistics
from pmdepth.readers.pymc.coefficients import (
    LatentRowsError,
    looked_up_by_row,
    require_no_latent_rows,
)
from pmdepth.readers.pymc.computed import GraphPredictor
from pmdepth.readers.pymc.density import in_double_precision
from pmdepth.readers.pymc.designs import PredictorGraph
from pmdepth.readers.pymc.graphs import SHAPE_ERRORS, Node, input_names, substituted, value_of
from pmdepth.readers.pymc.likelihood import Likelihood
from pmdepth.readers.pymc.linear import InputRoles
from pmdepth.readers.pymc.links import behind_link
from pmdepth.readers.pymc.source import Source, variable_draws
from pmdepth.readers.pymc.translated import TranslatedGraph
from pmdepth.readers.traces import flatten, size_of


def read_graph(
    source: Source, likelihood: Likelihood, roles: InputRoles, values: Mapping[str, Any]
) -> ModelData:
    """Return the predictor, the draws of the variables that it uses, and the training rows.

    ``values`` holds the data and one draw.
    """
    model, data, shape = source.model, source.data, roles.row_shape
    looked_up = looked_up_by_row(model, likelihood.mean, roles, values)
    require_no_latent_rows(model, likelihood, roles, values, looked_up)
    family, graph, gives_mean = behind_link(likelihood, roles, values)
    used = source.free_names([graph])
    used = [name for name in model.named_vars if name in used]
    if not used:
        raise ValueError(
            f"The mean of {likelihood.name!r} depends on no parameter. Pass predictor=."
        )
    require_few_parameters(size_of(source.trace["posterior"], used)[1])
    names, draws = flatten(variable_draws(model, source.trace["posterior"], used))
    flat, size = draws.reshape(-1, names.size), math.prod(shape)

    own_shape = value_of(graph, values).shape
    width = own_shape[-1] - (gives_mean and family.ordered) if family.several_outputs else 1
    classes = read_classes(None, family.n_classes(width)) if family.classifies else None
    # One value of the predictor may serve several rows of the response, as for replicates.
    if shared := own_shape[: len(own_shape) - family.several_outputs] != shape:
        graph = pt.broadcast_to(graph, (*shape, *own_shape[-1:] * family.several_outputs))
    written, constants = in_double_precision(graph), dict[str, Array]()
    frozen = freeze_statistics([written], data, {x: values[x] for x in used})
    graph = frozen.outputs[0]
    with suppress(*SHAPE_ERRORS):
        graph, constants = _with_rows_as_inputs(graph, shape)
    given = {**data.values, **constants}
    arrays = (x for x in input_names([graph]) if x in given and len(shape) == 1)
    axes = {x: np.shape(given[x]).index(size) for x in arrays if size in np.shape(given[x])}
    of_priors = {x.name for x in ancestors([model[name] for name in used])} & set(data.dims)
    predictor = GraphPredictor(
        *(names, family, classes, width, False, flat[0]),
        *(graph, gives_mean, data, axes, frozenset(of_priors) - set(axes)),
    ).tested_on(given)
    for name in () if predictor.by_row or size == 1 else names.dims:
        if names.shape(name) == shape and name not in looked_up:
            raise LatentRowsError(
                name, "is a latent variable with one value a row, as in a Gaussian process"
            )
    predictor = replace(
        predictor,
        closed=_why_closed(predictor, size, shared),
        as_written=None if predictor.by_row or graph is written else written,
    )
    dims = likelihood.dims
    index: pd.Index | None = data.coords.get(dims[0]) if len(dims) == 1 else None
    design = predictor.sample_of(given, index, flat)
    if predictor.by_row and predictor.closed is None:
        whole = PredictorGraph(written, frozen, (), model, likelihood, data, shape)
        own = {x.name: getattr(predictor, x.name) for x in fields(predictor)}
        checks = flat[[0, len(flat) // 2, -1]]
        predictor = TranslatedGraph(**own, source=whole, training=design, check_draws=checks)
    return ModelData(draws, predictor, design)


def _with_rows_as_inputs(graph: Node, shape: tuple[int, ...]) -> tuple[Node, dict[str, Array]]:
    """Turn the constants that are as long as the rows into inputs, so that rows can be selected."""
    arrays = (x for x in graph_inputs([graph]) if isinstance(getattr(x, "data", None), np.ndarray))
    constants = [x for x in arrays if isinstance(x, Constant) and x.data.shape[:1] == shape != (1,)]
    inputs = {
        x: pt.tensor(f"(constant {at})", dtype=x.dtype, shape=(None, *x.type.shape[1:]))
        for at, x in enumerate(constants)
    }
    return substituted(graph, inputs), {new.name: old.data for old, new in inputs.items()}


def _why_closed(predictor: GraphPredictor, size: int, shared: bool) -> str | None:
    """Say why a predictor cannot score new rows; None if it can."""
    if not predictor.inputs or set(predictor.row_axes) - set(predictor.data.dims):
        return (
            "it holds its rows as constants, or takes a statistic over them that involves "
            "parameters. Put them all in pm.Data, leave out such a statistic, and fit again"
        )
    if shared:
        return "its predictor is shared by several rows of the response"
    names = predictor.coefficients
    own = [name for name in names.dims if size in names.shape(name) and size > 1]
    if own and not predictor.by_row:
        return f"{own[0]!r} gives each training row a value of its own"
    return None
