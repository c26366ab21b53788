"""The KL divergence of the posterior from the prior, which the PAC-Bayes bounds need."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.core.bounds import gaussian_kl
from pmdepth.fit.problem import Problem


class Divergence(NamedTuple):
    """A KL divergence from the prior, and the problem that holds the draws it applies to."""

    kl: float
    source: Literal["given", "estimated", "exact"]
    problem: Problem


def divergence(
    problem: Problem, kl: float | None, prior: tuple[Array, Array] | None
) -> Divergence | None:
    """Return the divergence that the user gave, or an estimate, or that of an approximation.

    ``prior`` is the mean of a Gaussian prior and the Cholesky factor of its covariance.
    """
    if kl is not None:
        return Divergence(float(kl), "given", problem)
    if prior is not None:
        posterior = problem.posterior
        mean, root = prior
        # Draws confined to a subspace have no density, and so are infinitely far from the prior.
        estimate = math.inf
        if posterior.rank == len(mean):
            covariance = np.cov(posterior.draws.T, aweights=posterior.weights, ddof=0)
            estimate = gaussian_kl(posterior.mean, np.atleast_2d(covariance), mean, root)
        return Divergence(estimate, "estimated", problem)
    importance = problem.data.importance
    exact = None if importance is None else importance.kl
    if exact is None:
        return None
    # It is the divergence of the approximation itself, whose draws carry no weights.
    return Divergence(exact, "exact", replace(problem, data=replace(problem.data, weights=None)))
