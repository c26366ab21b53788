"""The posterior predictive mean, and temperature scaling of one model's probabilities to it."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from pmdepth.core.arrays import Array
from pmdepth.core.blocks import in_threads
from pmdepth.core.draws import WeightedDraws
from pmdepth.core.predicates import Predicates
from pmdepth.model.families import Family

#: The range of temperatures that is searched. Beyond it the probabilities no longer change.
TEMPERATURES = (1e-6, 1e6)


def predictive(posterior: WeightedDraws, outputs: Predicates, family: Family) -> Array:
    """Return the posterior mean of each row's class probabilities, from its predicates."""
    shares = posterior.weights / posterior.total
    parts = outputs.row_chunks(len(shares))

    def average(at: int) -> Array:
        eta = outputs.take_dense(parts[at]).at_each(posterior.draws)
        eta = eta.reshape(-1, outputs.per_row, len(shares))
        if family.unordered:
            return softmax(eta, axis=1) @ shares
        means = family.inverse_link(eta) @ shares
        return -np.diff(means.clip(0, 1), prepend=1, append=0)

    return np.concatenate(in_threads(average, len(parts)))


def temperature(family: Family, eta: Array, target: Array) -> float:
    """Return the divisor of the linear predictors ``eta`` that best fits the ``target``.

    The loss is the cross-entropy of class probabilities. The result is 1 if no other does better.
    """

    def loss(log_temperature: float) -> float:
        log_proba = family.log_proba(eta, np.exp(log_temperature))
        return float(-(target * log_proba.clip(min=-1e100)).sum(axis=-1).mean())

    # The loss is flat at both ends, which can mislead a line search: bracket it on a grid first.
    grid = np.log(np.geomspace(TEMPERATURES[0], TEMPERATURES[1], 13))
    near = grid[np.argmin([loss(value) for value in grid])]
    step = grid[1] - grid[0]
    best = minimize_scalar(loss, bounds=(near - step, near + step), options={"xatol": 1e-8})
    return float(np.exp(best.x)) if best.fun < loss(0) - 1e-12 else 1.0
