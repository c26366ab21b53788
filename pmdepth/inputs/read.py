"""The way in: choosing the adapter for what the user passed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pmdepth.inputs.approximations.choice import read_importance, require_approximation
from pmdepth.inputs.log_density import read_log_density
from pmdepth.inputs.model_data import ModelData
from pmdepth.inputs.outcomes import read_classes
from pmdepth.inputs.traces import Trace, is_trace, read_trace
from pmdepth.inputs.without_model import label_array, read_plain
from pmdepth.scoring.families import FAMILIES, Family
from pmdepth.scoring.messages import listed


def read(
    data: Any,
    X: Any = None,
    *,
    model: Any = None,
    observed: str | None = None,
    coef: str | Sequence[str] | None = None,
    intercept: str | None = None,
    cutpoints: str | None = None,
    family: str | None = None,
    link: str | None = None,
    classes: Sequence[Any] | None = None,
    offset: Any = None,
    y: Any = None,
    map_point: Any = None,
    log_weights: Any = None,
    approx: Any = None,
    smooth: bool = True,
    progressbar: bool = False,
) -> ModelData:
    """Reduce the arguments of `pmdepth.median` to a record."""
    named = {"coef": coef, "intercept": intercept, "cutpoints": cutpoints}
    described = [
        key for key, value in {**named, "family": family, "link": link}.items() if value is not None
    ]
    require_approximation(approx, data, model, log_weights)
    if model is None and not described and "pymc" in sys.modules:
        context = sys.modules["pymc"].Model.get_context(error_if_none=False)
        model = approx.model if context is None and approx is not None else context

    if model is not None:
        if described:
            raise ValueError(
                f"The model already says what {listed(described)} would. Pass either model=, or "
                "X with coef= and family=."
            )
        trace = read_trace(data)
        model_data = _read_model(trace, model, observed)
        if classes is not None and model_data.classes is not None:
            model_data = replace(model_data, classes=read_classes(classes, len(model_data.classes)))
        if X is not None:
            model_data = replace(model_data, design=model_data.read_rows(X, offset))
        elif offset is not None:
            raise ValueError("The model works out the offset of its rows. Leave offset= out.")
    else:
        trace = read_trace(data) if is_trace(data) else {}
        response = _require_description(X, family, link, observed)
        if not trace and any(value is not None for value in named.values()):
            raise ValueError(
                "coef=, intercept= and cutpoints= name variables of a trace. With an array of "
                "draws X is the whole design, a column of ones included."
            )
        not_coef = [log_weights] if isinstance(log_weights, str) and coef is None else []
        model_data = read_plain(
            trace["posterior"].drop_vars(not_coef, errors="ignore")
            if trace
            else label_array(data, X, response),
            X,
            response,
            coef=coef,
            intercept=intercept,
            cutpoints=cutpoints,
            classes=classes,
            offset=offset,
        )

    if classes is not None and model_data.classes is None:
        raise ValueError(f"A {model_data.family.name} model has no classes. Leave classes= out.")
    importance = read_importance(model_data, trace, log_weights, approx, smooth, progressbar)
    return replace(
        model_data,
        weights=importance.weights,
        importance=None if importance.pareto_k is None else importance,
        notes=(*model_data.notes, *importance.notes),
        labelled=model_data.labelled if y is None else model_data.label(model_data.design, y, X),
        map_point=None if map_point is None else model_data.read_point(map_point, "map_point"),
        log_density=read_log_density(trace, model_data.draws),
    )


def _read_model(trace: Trace, model: Any, observed: str | None) -> ModelData:
    if "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model):
        from pmdepth.inputs.pymc.reader import read_pymc

        return read_pymc(trace, model, observed)
    if "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model):
        from pmdepth.inputs.bambi.reader import read_bambi

        return read_bambi(trace, model, observed)
    raise TypeError(f"model must be a PyMC or Bambi model; got {type(model).__name__}.")


def _require_description(
    X: Any, family: str | None, link: str | None, observed: str | None
) -> Family:
    if X is None:
        raise ValueError(
            "There are no rows to compare hypotheses on. Pass the model with model=, or the "
            "design X with family=."
        )
    if family is None:
        raise ValueError(
            f"Without model=, say what the response is with family=: one of {', '.join(FAMILIES)}."
        )
    if observed is not None:
        raise ValueError("observed= names a variable of a model. Pass model= too, or leave it out.")
    return Family.named(family, link)
