"""A quick guess at the step that misses the fewest rows, by minimising a smoothed count of them."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from pmdepth.core.arrays import Array
from pmdepth.core.trimming.constraints import TOLERATED_MISS, RowConstraints, best_ways

#: The widths of the smoothing, as shares of the typical miss at the start.
WIDTHS = (1.0, 0.3, 0.1, 0.03)
ITERATIONS = 20

#: A small penalty on the step's length, which keeps a step finite where rows can be separated.
STEP_PENALTY = 1e-4


def anneal(constraints: RowConstraints, allowance: int, start: Array) -> Array:
    """Return a step that misses few rows, stopping once they cost no more than ``allowance``.

    A convex loss would be dominated by the farthest rows, which are the ones to set aside. This
    one is bounded, so a row that is out of reach has no influence. The smoothing narrows in stages.
    """
    best, least = start, constraints.missed(start)
    room = constraints.room(start).max(axis=1)
    misses = -room[np.isfinite(room) & (room < -TOLERATED_MISS)]
    step = start
    for width in np.median(misses) * np.array(WIDTHS) if len(misses) else ():
        if least <= allowance:
            break
        options = {"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS}
        found = minimize(
            _smoothed, step / width, (constraints, width), "L-BFGS-B", jac=True, options=options
        )
        step = found.x * width
        if (missed := constraints.missed(step)) < least:
            best, least = step, missed
    return best


def _smoothed(scaled: Array, constraints: RowConstraints, width: float) -> tuple[float, Array]:
    """Return the smoothed cost of the missed rows, and its gradient."""
    log_holds = log_expit(constraints.slack(scaled * width) / width)
    by_option = constraints.by_option(log_holds, np.add, 0.0)
    met = np.exp(by_option) * best_ways(by_option) * constraints.cost[:, None]
    weights = met.ravel()[constraints.option] * np.expm1(log_holds)
    loss = constraints.cost.sum() - met.sum() + STEP_PENALTY * scaled @ scaled / 2
    return loss, constraints.gradient(weights) + STEP_PENALTY * scaled
