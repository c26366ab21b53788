"""The KL divergence that PAC-Bayes needs, and the distribution that it is the divergence of."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from pmdepth.core.bounds import gaussian_kl
from pmdepth.fit.problem import Problem
from pmdepth.inputs.checks import as_numbers
from pmdepth.scoring.arrays import Array


class Divergence(NamedTuple):
    """A divergence from the prior, where it came from, and the problem whose draws it is of."""

    kl: float
    source: str
    problem: Problem
    words: str


def require_kl(kl: Any, prior: Any) -> None:
    """Refuse a divergence that cannot be one."""
    if kl is not None and prior is not None:
        raise ValueError("Pass kl= or prior=, not both: the prior only serves to estimate the KL.")
    if kl is not None and (not isinstance(kl, Real) or not float(kl) >= 0):
        raise ValueError(f"kl must be a number of nats, 0 or more; got {kl!r}.")


def divergence(problem: Problem, kl: float | None, prior: Any) -> Divergence | None:
    """Return the user's divergence, or the prior's estimate, or an approximation's own."""
    if kl is not None:
        return Divergence(float(kl), "given", problem, f"The KL divergence is your {kl:.4g}.")
    if prior is not None:
        posterior = problem.posterior
        mean, root = _read_prior(prior, len(posterior.mean))
        # Draws confined to a subspace have no density, and so are infinitely far from the prior.
        estimate = math.inf
        if posterior.rank == len(mean):
            covariance = np.cov(posterior.draws.T, aweights=posterior.weights, ddof=0)
            estimate = gaussian_kl(posterior.mean, np.atleast_2d(covariance), mean, root)
        words = (
            f"The KL divergence, {estimate:.4g}, is estimated from the draws' mean and covariance. "
            "That is too low unless the posterior is Gaussian, so these bounds are estimates too."
        )
        return Divergence(estimate, "estimated", problem, words)
    importance = problem.data.importance
    exact = None if importance is None else importance.kl
    if exact is None:
        return None
    words = (
        f"The KL divergence, {exact:.4g}, is exact for the Gaussian approximation, so the "
        "PAC-Bayes bounds count the approximation's draws without their importance weights."
    )
    return Divergence(
        exact, "exact", replace(problem, data=replace(problem.data, weights=None)), words
    )


def _read_prior(prior: Any, size: int) -> tuple[Array, Array]:
    """Return the mean and the Cholesky factor of the covariance."""
    form = (
        "prior must be a pair (mean, scale) for a Gaussian, in the order of summary's rows: the "
        f"mean one number or {size}, the scale one sd, {size} sds or a {size} x {size} covariance"
    )
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise TypeError(f"{form}; got {type(prior).__name__}.")
    mean, scale = (as_numbers(part, "prior") for part in prior)
    if mean.shape not in ((), (size,)) or scale.shape not in ((), (size,), (size, size)):
        raise ValueError(f"{form}; got shapes {mean.shape} and {scale.shape}.")
    if not (np.isfinite(mean).all() and np.isfinite(scale).all()):
        raise ValueError("prior holds NaN or infinity. A flat prior gives no PAC-Bayes bound.")
    if scale.ndim < 2 and (scale > 0).all():
        return np.broadcast_to(mean, size), np.diag(np.broadcast_to(scale, size))
    if scale.ndim == 2 and np.allclose(scale, scale.T) and np.linalg.eigvalsh(scale)[0] > 0:
        return np.broadcast_to(mean, size), np.linalg.cholesky(scale)
    raise ValueError("The prior's sds must be positive, or its covariance positive definite.")
