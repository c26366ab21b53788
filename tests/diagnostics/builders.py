"""Draws and references that several tests of the tables share."""

from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.signal import lfilter

from tests import reference

REFERENCE = {"bernoulli": reference.decision_depths, "gaussian": reference.value_depths}


def chains(rng, size, rho=0.0, shape=(4, 250)):
    """Stationary AR(1) chains whose draws are standard normal."""
    noise = rng.normal(size=(*shape, size))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], noise, axis=1)


NAMED = {"coef": "beta", "intercept": "alpha", "family": "bernoulli"}


ONE_ROW = np.ones((1, 1))


def narrowed(rng, size):
    """Draws of N(0, 2), and their exact ratios to N(1, 1), which peak at 2 exp(1 / 6)."""
    draws = rng.normal(0, 2, (size, 1))
    return draws, stats.norm.logpdf(draws[:, 0], 1) - stats.norm.logpdf(draws[:, 0], 0, 2)


def weighted(problem, weights):
    return replace(problem, data=replace(problem.data, weights=weights))
