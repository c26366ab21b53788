"""Turn a PyMC model and its trace into `ModelData`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, graph_inputs

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.checks import require_finite
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.columns import Columns, offset_labels
from pmdepth.model.designs import Design
from pmdepth.model.families import Family
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.outcomes import read_classes, read_outcomes
from pmdepth.model.registry import GENERIC
from pmdepth.model.table import MISSING_CURE
from pmdepth.readers.leaks import row_labels
from pmdepth.readers.model_data import LabelledRows, ModelData, translation_of
from pmdepth.readers.pymc.choice import choose, of_latent
from pmdepth.readers.pymc.coefficients import (
    LatentRowsError,
    coefficient_draws,
    find_coefficients,
    refusal,
    with_short_names,
)
from pmdepth.readers.pymc.density import Density
from pmdepth.readers.pymc.graphs import (
    REARRANGING,
    SHAPE_ERRORS,
    Node,
    as_formula,
    behind,
    constant_value,
    evaluator,
    input_names,
    operation,
    unpadded,
    value_of,
    whole_model,
)
from pmdepth.readers.pymc.likelihood import (
    Likelihood,
    families_named,
    observed_in_root,
    with_all_rows,
)
from pmdepth.readers.pymc.linear import (
    InputRoles,
    LinearGraph,
    NotLinearError,
    placeholder_name,
)
from pmdepth.readers.pymc.matrix import DesignReader, Probe
from pmdepth.readers.pymc.nonlinear import read_graph
from pmdepth.readers.pymc.predictor import GraphModel
from pmdepth.readers.pymc.sampled import PymcModel
from pmdepth.readers.pymc.source import Source, TrainingData, lost_data, model_order, same_response
from pmdepth.readers.traces import Trace, flatten
from pmdepth.readers.without_model import column_names

#: A column whose mean is below this many of its standard deviations counts as centred.
CENTRED = 1e-3


def read_pymc(
    trace: Trace,
    model: pm.Model,
    observed: str | None,
    predictor: Any = None,
    family: Family | None = None,
) -> ModelData:
    """Read design, offset, link and response from the graph of one predictor."""
    if isinstance(predictor, str) and model.name_for(predictor) in model.named_vars:
        predictor = model.name_for(predictor)
    observed, model = observed_in_root(model, observed), whole_model(model)
    _require_own_trace(model, trace)
    source = Source.of(model, trace)
    likelihood = _with_usual_parameters(source, choose(source, observed, predictor, family))

    def read_parameter(name: str) -> ModelData:
        if name not in likelihood.auxiliary:
            raise ValueError(f"The likelihood does not show its {name!r}.")
        mean, families = likelihood.auxiliary[name], families_named(GENERIC)
        own = with_all_rows(source, likelihood._replace(mean=mean, families=families))
        return _read(source, own, isinstance(main.predictor, LinearPredictor))

    main = _read(source, with_all_rows(source, likelihood))
    return main.with_parameters(read_parameter)


def _read(source: Source, likelihood: Likelihood, as_linear: bool | None = None) -> ModelData:
    """Read one likelihood's predictor and response. By default a linear reading is tried first."""
    model, trace, data = source.model, source.trace, source.data
    lost = lost_data(model, trace, data)
    names, variables = source.free_names([likelihood.mean]), source.draws([likelihood.mean])
    used = set(input_names(x for x in (likelihood.mean, likelihood.response) if x is not None))
    reordered = model_order(model, trace["posterior"], variables.dims)
    if reordered and used & data.restored:
        raise ValueError(
            f"The model orders {listed(reordered)} unlike the trace, and its "
            f"{listed(sorted(used & data.restored))} changed too, so the training rows cannot be "
            "matched to the coefficients. Build the model as it was sampled, and pass X."
        )
    chosen = _checked(variables.sizes.get("draw", 0))
    check_draws = [{name: variables[name].values[at] for name in names} for at in chosen]
    values = {**data.values, **check_draws[0]}
    response, shape = _response(likelihood, trace, lost, values)

    roles = source.roles([likelihood.mean], shape)
    _require_finite_data(likelihood.mean, roles, data)
    unsampled = frozenset(x.name for x in model.free_RVs if x.name not in trace["posterior"])
    rows_fit = response is not None or likelihood.response is None
    density = Density(model, data.values, trace["posterior"], rows_fit, unsampled, lost)
    try:
        try:
            if as_linear is False:
                raise NotLinearError("it is to join a predictor that is not")
            found, graphs = _read_linear(source, likelihood, roles, density, check_draws)
        except NotLinearError:
            if as_linear:
                raise
            found = read_graph(source, likelihood, roles, values)
            graphs = {name: source.graphs.inputs[name] for name in found.coefficients.dims}
    except LatentRowsError as reason:
        if names == [reason.name]:
            with suppress(ValueError):
                return _read(source, of_latent(source, model[reason.name]), as_linear=True)
        raise refusal(source, likelihood, roles, reason) from None
    family, is_linear = found.family, isinstance(found.predictor, LinearPredictor)
    own = found.coefficients, graphs, found.design.table, is_linear
    sampled = PymcModel(likelihood, data, density, shape, *own)

    notes = [likelihood.note] if likelihood.note else []
    if used & data.restored:
        notes.append(
            f"{listed(sorted(used & data.restored))} changed after sampling, so the training rows "
            "were taken from the trace. Pass X to use other rows."
        )
    # The trace's observed values confirm the response, but not the covariates that go with it.
    needed = [likelihood.mean, likelihood.trials]
    needed += [] if likelihood.name in trace.get("observed_data", ()) else [likelihood.response]
    unverified = set(input_names(x for x in needed if x is not None)) & data.unrecorded
    if scale := None if likelihood.response is None else _transformation(likelihood.response):
        notes.append(f"Predictions are of {scale}, and y must be given on that scale.")
    if not likelihood.scored or likelihood.response is None:
        response = None
    elif unverified & set(roles.data) or _has_bare_shared(model, likelihood.name):
        response = None
        notes.append(
            "The trace has no copy of the model's pm.Data, so the model's response is not used: "
            "set_data may have changed the rows, and with them the MAP. Pass y= to score on them."
        )
    return replace(
        found,
        labelled=None if response is None else _labelled(sampled, found, response),
        model=sampled,
        notes=tuple(notes),
        auxiliary=_auxiliary(source, likelihood, family),
        bounds=likelihood.bounds,
        posterior=trace["posterior"],
        outcome=scale or likelihood.name,
    )


def _read_linear(
    source: Source,
    likelihood: Likelihood,
    roles: InputRoles,
    density: Density,
    check_draws: list[dict[str, Array]],
) -> tuple[ModelData, Mapping[str, Node]]:
    """Return the coefficients' draws with their design, and the graph of each coefficient."""
    model, data, shape = source.model, source.data, roles.row_shape
    values = {**data.values, **check_draws[0]}
    family, linear, roles = find_coefficients(model, likelihood, roles, values)
    if _has_no_log(source, likelihood, family, linear):
        others = tuple(x for x in likelihood.families if x != family)
        if not others:
            raise NotLinearError("its mean has no logarithm on some rows")
        unlogged = likelihood._replace(families=others)
        family, linear, roles = find_coefficients(model, unlogged, roles, values)
    linear, formulas = with_short_names(source, linear)
    coefficients, draws = flatten(coefficient_draws(source, linear))
    coefficients = replace(coefficients, formulas=formulas)
    probe = Probe(evaluator([linear.predictor]), coefficients, likelihood.several_outputs)
    reader = DesignReader.of(probe, linear, values, shape)
    checks = list(zip(check_draws, (draws[at] for at in _checked(draws.shape[1])), strict=True))
    graph = GraphModel(likelihood, family, linear, roles, reader, data, density, checks)
    design, classes = graph.training_design, None
    if family.classifies:
        classes = read_classes(
            _class_labels(reader, family), family.n_classes(reader.layout.outputs)
        )
    columns = _columns(reader, design, linear, data)
    predictor = LinearPredictor(coefficients, family, classes, columns, translation_of(graph))
    return ModelData(draws, predictor, design), linear.coefficients


def _checked(n_draws: int) -> list[tuple[int, int]]:
    """Return the (chain, draw) positions at which a reading is checked against the model."""
    return [(0, 0), (-1, -1), (0, n_draws // 2)]


def _has_no_log(
    source: Source, likelihood: Likelihood, family: Family, linear: LinearGraph
) -> bool:
    """Whether a mean was read as log-linear although a term of that has no value on some row.

    That is so of ``x ** b`` where x is 0, and of ``b * x / s`` if the mean can be negative.
    """
    if not (family.link_function.multiplicative and likelihood.linked):
        return False
    drawn = source.at_draws(list(linear.coefficients.values()))
    first = {placeholder_name(x): y[0] for x, y in zip(linear.coefficients, drawn, strict=True)}
    values = source.values([likelihood.mean])
    eta = value_of(linear.predictor, values | first)
    offset = value_of(linear.predictor, values | {x: np.zeros_like(y) for x, y in first.items()})
    if (np.isnan(offset) & np.isinf(eta) & np.isfinite(source.value(likelihood.mean))).any():
        return True
    return likelihood.families[0].link_function.additive and not (
        all(np.isfinite(x).all() for x in drawn) and (eta < np.inf).all()
    )


def _with_usual_parameters(source: Source, likelihood: Likelihood) -> Likelihood:
    """Add a beta's concentration ``kappa`` to its parameters, and drop a shifted Wald's ``lam``.

    PyMC keeps only ``mu * kappa`` and ``(1 - mu) * kappa``, so ``kappa`` is their common factor.
    The formulas that use ``lam`` assume that there is no shift.
    """
    name, found = likelihood.families[0].without_zeros, dict(likelihood.auxiliary)
    if (
        name in ("beta", "betabinomial")
        and operation(found["alpha"]) == operation(found["beta"]) == "Mul"
    ):
        total = source.value(found["alpha"] + found["beta"])
        others = {unpadded(x) for x in found["beta"].owner.inputs}
        for factor in found["alpha"].owner.inputs:
            if unpadded(factor) in others and np.allclose(source.value(factor), total):
                found["kappa"] = factor
    if name == "wald" and constant_value(found["alpha"]) != 0:
        del found["lam"]
    return likelihood._replace(auxiliary=found)


def _auxiliary(source: Source, likelihood: Likelihood, family: Family) -> dict[str, Array]:
    """Return the draws of the family's other parameters that have one value for all rows."""
    found, posterior = {}, source.trace["posterior"]
    for name in (x for x in family.all_parameters if x in likelihood.auxiliary):
        node = behind(likelihood.auxiliary[name], ["Alloc", "Second"])
        by_row = node in source.roles([node], ()).mark(node)[1]
        if by_row or not set(source.free_names([node])) <= set(posterior):
            continue
        if np.size(value := source.value(node)) == 1:
            shape = [posterior.sizes[dim] for dim in SAMPLE_DIMS]
            value = source.at_draws([node])[0] if source.free_names([node]) else value
            found[name] = np.resize(value, shape).astype(float)
    return found


def _require_own_trace(model: pm.Model, trace: Trace) -> None:
    """Refuse Bambi's trace with the PyMC model behind it, if that centres its predictors."""
    by_bambi = any(group.attrs.get("modeling_interface") == "bambi" for group in trace.values())
    if not by_bambi or "__obs__" not in model.coords:
        return
    for x in graph_inputs(model.observed_RVs):
        if isinstance(x, Constant) and np.ndim(x.data) == 2 and isinstance(x.data, np.ndarray):
            columns = len(x.data) == len(model.coords["__obs__"]) and x.data.size
            if columns and (np.abs(x.data.mean(axis=0)) <= CENTRED * x.data.std(axis=0)).all():
                raise ValueError(
                    "This is Bambi's trace, whose intercept is at zero, but the PyMC model behind "
                    "it centres the predictors. Pass the Bambi model itself as model=, and not "
                    "model.backend.model."
                )


def _transformation(response: Node) -> str | None:
    """Write out the function of the data that is observed, such as ``log(cost)``, if any."""
    response = behind(response, REARRANGING | {"Cast", "Round"})
    return None if operation(response) in ("", "Join") else as_formula(response)


def _response(
    likelihood: Likelihood, trace: Trace, lost: frozenset[str], values: Mapping[str, Any]
) -> tuple[Array | None, tuple[int, ...]]:
    """Return the observed values, if they belong to the model's rows, and the rows' shape."""
    recorded: Mapping[Any, Any] = trace.get("observed_data", {})
    try:
        mean = value_of(likelihood.mean, values)
        own = mean.shape[:-1] if likelihood.several_outputs else mean.shape
        if likelihood.response is None:
            return None, own
        if likelihood.name in recorded and lost & set(input_names([likelihood.response])):
            response = recorded[likelihood.name].values
        else:
            response = value_of(likelihood.response, values)
    except SHAPE_ERRORS as error:
        raise ValueError(
            f"The trace's variables do not fit the model's data ({str(error).splitlines()[0]}). "
            "Is this the trace of another model?"
        ) from error
    saved = recorded.get(likelihood.name)
    if recorded and (saved is None or not same_response(saved, response)):
        raise ValueError(
            f"The trace was not fitted to this model's {likelihood.name!r}: its observed data "
            f"({listed(recorded)}) differ. Is this the trace of another model?"
        )
    counts_classes = likelihood.families[0].definition.counts_classes
    rows = response.shape[:-1] if counts_classes else response.shape
    rows = rows if likelihood.present is None else (*likelihood.present.shape, *rows[1:])
    broadcasts = all(a in (1, b) for a, b in zip(own[::-1], rows[::-1], strict=False))
    return (response, rows) if broadcasts and len(own) <= len(rows) else (None, own)


def _labelled(model: PymcModel, found: ModelData, response: Array) -> LabelledRows | None:
    """Pair the rows that have a response with it; None if the binomial trials are unknown."""
    design, classes = found.design, found.classes
    present, trials = model.likelihood.present, model.trials(design)
    if trials is None and found.family.definition.has_trials:
        return None
    if present is not None:
        if trials is not None and len(trials) == len(design):
            trials = trials[present.ravel()]
        design = design.take(np.flatnonzero(present))
    if model.likelihood.families[0].definition.counts_classes:
        return LabelledRows(design, response.reshape(len(design), -1).astype(float))
    trials = None if trials is None else np.broadcast_to(trials, len(design))
    codes = None if classes is None else np.arange(len(classes))
    name = repr(model.likelihood.name)
    return LabelledRows(design, read_outcomes(response.ravel(), design.index, codes, trials, name))


def _columns(
    reader: DesignReader, design: Design, linear: LinearGraph, data: TrainingData
) -> Columns:
    """Name the design columns, and keep the offset if it is the same for every row."""
    coefficients = reader.probe.coefficients
    row_dims = [x for x in data.row_dims if len(coefficients.coords.get(x, ())) == len(design)]
    labels = row_labels(coefficients, reader.layout.columns, design.matrix, row_dims)
    names = column_names(labels.numbered(coefficients), reader.class_dims)[0]
    names += reader.names_by_class
    varies = linear.offset or (design.offset != design.offset[0]).any()
    offset = None if varies else tuple((design.offset[0] + 0.0).tolist())
    own = offset_labels(names, reader.layout.outputs)
    return Columns(names, True, reader.constant, reader.layout, offset, own, row_labels=labels)


def _has_bare_shared(model: pm.Model, observed: str) -> bool:
    """Whether the model uses a `pytensor.shared` array, of which no trace keeps a copy."""
    inputs = set(graph_inputs([model[observed]])) - set(model.data_vars)
    return any(isinstance(x, SharedVariable) and getattr(x, "ndim", 0) for x in inputs)


def _class_labels(reader: DesignReader, family: Family) -> pd.Index | None:
    """Return the coordinates of a dimension that runs over all the classes in order."""
    names, outputs = reader.probe.coefficients, reader.layout.outputs
    for name, dim in reader.class_dims.items():
        if family.unordered and dim is not None and len(names.coords[dim]) == outputs:
            positions = np.indices(names.shape(name))[names.dims[name].index(dim)].ravel()
            loadings = reader.layout.loadings[names.slices[name]]
            in_order = np.array_equal(loadings, np.eye(outputs)[positions])
            if in_order and names.coords[dim].inferred_type == "string":
                return names.coords[dim]
    return None


def _require_finite_data(mean: Node, roles: InputRoles, data: TrainingData) -> None:
    for node in graph_inputs([mean]):
        values = node.data if isinstance(node, Constant) else data.values.get(node.name)
        if roles.is_data(node) and isinstance(values, np.ndarray):
            what = f"The model's data {node.name!r}" if node.name else "The model's data"
            require_finite(values, what, [("row", None), ("column", None)], MISSING_CURE)
