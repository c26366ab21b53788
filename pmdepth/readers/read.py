"""Choosing the reader for what the user passed: a PyMC model, a Bambi model, or draws alone."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pmdepth.messages import listed
from pmdepth.model.families import Family
from pmdepth.model.linear_predictor import LinearPredictor
from pmdepth.model.outcomes import read_classes
from pmdepth.model.registry import GENERIC
from pmdepth.model.rows import RowOptions
from pmdepth.model.table import as_table
from pmdepth.readers.approximations.choice import (
    WeightOptions,
    read_importance,
    require_approximation,
)
from pmdepth.readers.model_data import ModelData
from pmdepth.readers.traces import Trace, count_divergences, is_trace, read_log_density, read_trace
from pmdepth.readers.weights import beside_draws
from pmdepth.readers.without_model import read_without_model


@dataclass(frozen=True, kw_only=True)
class InputOptions(WeightOptions):
    """The options that say how to read the draws and the rows. `pmdepth.median` describes each."""

    model: Any = None
    observed: str | None = None
    predictor: Any = None
    coef: str | Sequence[str] | None = None
    intercept: str | None = None
    cutpoints: str | None = None
    family: str | None = None
    link: str | None = None
    classes: Sequence[Any] | None = None
    offset: Any = None
    new_groups: str = "error"
    errors: str = "raise"
    y: Any = None
    map_point: Any = None

    @property
    def of_rows(self) -> RowOptions:
        return RowOptions(self.offset, self.new_groups, self.errors)

    def given(self, *names: str) -> list[str]:
        """Return those of the named options that the user set."""
        return [name for name in names if getattr(self, name) is not None]


def read(data: Any, X: Any, options: InputOptions) -> ModelData:
    """Reduce the arguments of `pmdepth.median` to draws, a design and a family."""
    require_approximation(data, options.model, options)
    model, X = _find_model(options), as_table(X)
    trace = read_trace(data) if model is not None or is_trace(data) else {}
    found = _read_draws(trace, data, model, X, options)
    if options.classes is not None and found.classes is None:
        raise ValueError(f"A {found.family.name} model has no classes. Leave classes= out.")
    log_weights = beside_draws(options.log_weights, data)
    importance, repaired = read_importance(found, trace, log_weights, options)
    if repaired is not None:
        trace = _with_posterior(trace, repaired, model)
        found = _read_draws(trace, data, model, X, options)
    sampled = count_divergences(trace, found.draws)
    y, map_point = options.y, options.map_point
    found = replace(found, new_groups=options.new_groups)
    return replace(
        found,
        outcome=found.outcome or _name_of_outcome(trace, y),
        weights=importance.weights,
        importance=None if importance.pareto_k is None else importance,
        notes=(*found.notes, *found.family_notes, *importance.notes),
        labelled=found.labelled if y is None else found.label(found.design, y, X),
        map_point=None if map_point is None else found.read_point(map_point, "map_point"),
        log_density=read_log_density(trace, found.draws),
        divergences=sampled if repaired is None else importance.divergences,
    )


def _name_of_outcome(trace: Trace, y: Any) -> str | None:
    """Return the name of the user's response, or else that of the trace's one observed variable."""
    if isinstance(name := getattr(y, "name", None), str):
        return name
    observed = list(trace.get("observed_data", ()))
    return str(observed[0]) if len(observed) == 1 else None


def _read_draws(trace: Trace, data: Any, model: Any, X: Any, options: InputOptions) -> ModelData:
    if model is None:
        return read_without_model(trace, data, X, options)
    found = _read_model(trace, model, options)
    if options.classes is not None and found.classes is not None:
        found = found.with_classes(read_classes(options.classes, len(found.classes)))
    if X is not None:
        training = None if isinstance(found.predictor, LinearPredictor) else found.design
        return replace(found, design=found.design_of(X, options.of_rows), training=training)
    if options.offset is not None:
        raise ValueError("The model works out the offset of its rows. Leave offset= out.")
    return found


def _with_posterior(trace: Trace, posterior: Any, model: Any) -> Trace:
    """Return a trace of the same data, with new draws of the PyMC model's variables."""
    if _is_bambi(model):
        from pmdepth.readers.bambi.backend import Backend

        posterior = Backend.of(model).from_backend(posterior)
    data = {name: trace[name] for name in ("observed_data", "constant_data") if name in trace}
    return {**data, "posterior": posterior}


def _find_model(options: InputOptions) -> Any:
    """Return the model that was passed, or that of an enclosing ``with`` block, or None."""
    if callable(options.predictor):
        if options.model is not None:
            raise ValueError("A function in predictor= takes the place of model=. Pass only one.")
        return None
    described = options.given("coef", "intercept", "cutpoints", "family", "link")
    if options.predictor is not None and not _is_bambi(options.model):
        described = options.given("coef", "intercept", "cutpoints")
    if options.model is not None and described:
        raise ValueError(
            f"The model already says what {listed(described)} would. Pass either model=, or "
            "X with coef= and family=."
        )
    if options.model is not None or described or "pymc" not in sys.modules:
        return options.model
    context = sys.modules["pymc"].Model.get_context(error_if_none=False)
    return getattr(options.approx, "model", None) if context is None else context


def _read_model(trace: Trace, model: Any, options: InputOptions) -> ModelData:
    observed, predictor = options.observed, options.predictor
    if "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model):
        from pmdepth.readers.pymc.reader import read_pymc

        given = options.given("family", "link")
        family = Family.named(options.family or GENERIC, options.link) if given else None
        return read_pymc(trace, model, observed, predictor, family)
    if _is_bambi(model):
        from pmdepth.readers.bambi.reader import read_bambi

        return read_bambi(trace, model, observed, predictor)
    raise TypeError(f"model must be a PyMC or Bambi model; got {type(model).__name__}.")


def _is_bambi(model: Any) -> bool:
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)
