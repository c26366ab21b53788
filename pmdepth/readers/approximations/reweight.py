"""Working out the weights of draws from ADVI or a Laplace approximation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pmdepth.messages import warn
from pmdepth.model.coefficients import SAMPLE_DIMS
from pmdepth.progress import progress
from pmdepth.readers.approximations.fitted import read_laplace, read_variational
from pmdepth.readers.approximations.gaussian import GaussianApproximation, are_standard_normal
from pmdepth.readers.approximations.target import (
    density_of,
    gaussian_prior,
    log_densities,
    require_all_data,
)
from pmdepth.readers.pymc.density import Density, NoDensityError
from pmdepth.readers.pymc.variables import variable_draws
from pmdepth.readers.traces import Trace
from pmdepth.readers.weights import ImportanceWeights, require_not_resampled, weigh


def reweight_variational(
    approx: Any, trace: Trace, model: Any, smooth: bool, progressbar: bool
) -> ImportanceWeights:
    """Weight the draws of a `pm.fit` result towards the posterior.

    The posterior is that of ``model``, a `Model`, or if that is None of the fit's own model.
    """
    require_not_resampled(trace, "approx")
    gaussian, kind = read_variational(approx)
    try:
        density = density_of(approx.model, trace) if model is None else model.density
        return _reweight(gaussian, kind, density, smooth, progressbar)
    except NoDensityError as reason:
        raise ValueError(_incomplete(reason)) from None


def reweight_laplace(
    trace: Trace, model: Any, smooth: bool, progressbar: bool
) -> ImportanceWeights:
    """Weight the draws of a Laplace trace, or warn that they are used as they are."""
    try:
        density = model.density
        gaussian = read_laplace(trace["fit"], [x.name for x in density.model.value_vars])
        return _reweight(gaussian, "the Laplace approximation", density, smooth, progressbar)
    except ValueError as error:
        reason = _incomplete(error) if isinstance(error, NoDensityError) else error
        note = f"The Laplace draws could not be reweighted, and are used as they are. {reason}"
        warn(note)
        return ImportanceWeights(notes=(note,))


def _reweight(
    gaussian: GaussianApproximation, kind: str, density: Density, smooth: bool, progressbar: bool
) -> ImportanceWeights:
    require_all_data(density)
    draws = _unconstrained(density)
    gaussian = gaussian.marginal({name: values[0].size for name, values in draws.items()})
    points = np.hstack([values.reshape(len(values), -1) for values in draws.values()])
    # A draw that rounding has put on the edge of its support has no unconstrained value.
    inside = np.isfinite(points).all(axis=1)
    normals = gaussian.whiten(points[inside])
    if inside.mean() < 0.5 or not are_standard_normal(normals):
        raise ValueError(
            f"The draws do not follow {kind}, so its density cannot weight them. Pass draws "
            "taken from it after its last fit, as with approx.sample(4000), none picked by value."
        )
    with progress("Importance weights", progressbar) as report:
        log_p = log_densities(density, {name: x[inside] for name, x in draws.items()}, report)
    log_ratios = np.full(len(points), np.nan)
    log_ratios[inside] = log_p - gaussian.log_density(normals)
    lost = ~(log_ratios < np.inf)
    log_ratios[lost] = -np.inf

    shape = [density.posterior.sizes[dim] for dim in SAMPLE_DIMS]
    importance = weigh(log_ratios.reshape(shape), smooth, f"from {kind} to the posterior")
    notes = importance.notes
    if lost.any():
        notes += (f"The density overflows at {lost.sum():,} draws, which were given no weight.",)
    prior = gaussian_prior(density, draws)
    return replace(importance, notes=notes, kl=None if prior is None else gaussian.kl(prior))


def _unconstrained(density: Density) -> dict[str, Any]:
    """Return the draws on the approximation's scale, matched to the model by their labels."""
    names = [x.name for x in density.variables if x.name in density.posterior]
    posterior = variable_draws(density.model, density.posterior, names)
    return replace(density, posterior=posterior).unconstrained()


def _incomplete(reason: NoDensityError) -> str:
    return f"The weights need every free variable of the model, and {reason}. Pass the whole trace."
