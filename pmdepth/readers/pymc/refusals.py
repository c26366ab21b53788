"""Word the refusal of a model that is not linear, with a call that does work for it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pmdepth.messages import listed
from pmdepth.readers.pymc.graphs import evaluator
from pmdepth.readers.pymc.likelihood import Likelihood, whole_name
from pmdepth.readers.pymc.linear import InputRoles, NotLinearError
from pmdepth.readers.pymc.links import find_predictor
from pmdepth.readers.pymc.source import Source


def refusal(
    source: Source,
    likelihood: Likelihood,
    roles: InputRoles,
    reason: ValueError,
    latent: str | None,
) -> ValueError:
    """Return the error for a predictor that is not linear, or that holds a ``latent`` variable."""
    cure = _with_design(source, likelihood, roles, latent) if latent else None
    name = whole_name(source.model, likelihood.name)
    return ValueError(
        f"The predictor of {name!r} is not linear in any coefficients: {reason}. "
        f"{cure or from_votes(source, likelihood)}"
    )


def _with_design(
    source: Source, likelihood: Likelihood, roles: InputRoles, latent: str
) -> str | None:
    """Give the call that takes a latent variable as known, if the rest is a plain regression."""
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
    """Give the call that distils the model's decisions into a linear rule."""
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
        middle = np.median(evaluator([shown])(source.values([shown]))[0])
        decision, threshold = "whether it exceeds a threshold", f", threshold={middle:.3g}"
    return (
        f"For a linear rule in covariates X that agrees with the model on {decision}, call "
        f"pmd.median_from_votes({votes}, X, intercept=True{threshold})."
    )
