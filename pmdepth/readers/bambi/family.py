"""Choose the parameter whose predictor is read, and look up its family in the registry."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmdepth.core.arrays import Array
from pmdepth.messages import listed
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.model.families import Family
from pmdepth.model.links import LINKS
from pmdepth.model.registry import FAMILIES, GENERIC, HURDLE, ZERO_INFLATED
from pmdepth.readers.bambi.backend import parameters, trace_name

#: How the names of Bambi's classes begin, and the prefix that stands for that in the registry.
_ZEROS = {"": "", "ZeroInflated": f"{ZERO_INFLATED}_", "Hurdle": f"{HURDLE}_"}


class Target(NamedTuple):
    """The parameter of the likelihood whose linear predictor is read.

    Attributes
    ----------
    parameter
        Bambi's own object for it.
    family
    inverse_link
        Bambi's own, if the registry lacks it. The family's link is then the identity.
    thresholds
        The name of a stopping-ratio model's thresholds, which are no part of its predictor.
    notes
    """

    parameter: Any
    family: Family
    inverse_link: Callable[[Array], Array] | None = None
    thresholds: str | None = None
    notes: tuple[str, ...] = ()


def read_target(model: Any, predictor: Any) -> Target:
    """Describe the parameter that ``predictor`` names, by default the likelihood's main one."""
    name = _choose(model, predictor)
    parameter, link, kind = parameters(model)[name], model.family.link[name], type(model.family)
    built_in = kind.__name__ if kind.__module__.startswith("bambi.") else None
    main = name == model.family.likelihood.parent
    registered = {
        f"{start}{each.bambi}": prefix + own
        for own, each in FAMILIES.items()
        for start, prefix in _ZEROS.items()
        if each.bambi
    }
    if main and built_in in registered:
        found = Family(registered[built_in], link.name)
        if found.definition.counts_classes and link.name == "log":
            return Target(parameter, Family(found.name, "softmax"))
        if found.ordered and link.name in found.definition.all_links:
            # Bambi's link gives the probability of the lower classes, and ours that of the higher.
            return Target(parameter, Family(found.name, LINKS[link.name].mirror or link.name))
        if link.name in found.definition.all_links:
            return Target(parameter, found)

    plain = Family(GENERIC, "identity")
    if main and built_in == "StoppingRatio":
        note = (
            "Predictions are of the linear predictor, without the thresholds, and not of a class."
        )
        return Target(
            parameter, plain, link.linkinv, trace_name(parameters(model)["threshold"]), (note,)
        )
    if main and any(hasattr(model.family, x) for x in ("transform_backend_eta", "get_coords")):
        raise ValueError(
            f"The family {model.family.name!r} with the link {link.name!r} makes several "
            "probabilities of its predictor in a way of its own. Fit one of Bambi's own families "
            "and links, or take each draw's predicted class to pmd.median_from_votes."
        )
    if link.name in plain.definition.all_links:
        note = f"Predictions are of the parameter {trace_name(parameter)!r}."
        return Target(parameter, Family(GENERIC, link.name), notes=(note,))
    note = f"Predictions are of the linear predictor of {name!r}, on the scale of its link."
    return Target(parameter, plain, link.linkinv, notes=(note,))


def read_auxiliary(model: Any, family: Family, posterior: xr.Dataset) -> dict[str, Array]:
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


def _has_formula(parameter: Any) -> bool:
    return hasattr(parameter, "design")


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
