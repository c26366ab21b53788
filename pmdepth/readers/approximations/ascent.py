"""Maximise the posterior from many starts at once.

This is L-BFGS with backtracking. SciPy's takes one start at a time, and a batch of points costs
little more to evaluate than one point does.
"""

import numpy as np

from pmdepth.core.arrays import Array
from pmdepth.readers.approximations.gaussian import GaussianApproximation
from pmdepth.readers.approximations.moves import LogPosterior, Particles

#: The number of past steps that estimate the curvature.
MEMORY = 8

#: An ascent ends when its next step promises less than this rise in the log density.
LEAST_RISE = 1e-5


def ascend(
    posterior: LogPosterior, metric: GaussianApproximation, starts: Array, most_steps: int
) -> Particles:
    """Return where an ascent from each start ends. Starts of no density are left out.

    Steps are measured in standard deviations of ``metric``.
    """
    ends = Particles.at(starts, posterior)
    ends = ends.take(np.flatnonzero(ends.log_p > -np.inf))
    slopes = metric.whiten_gradients(ends.gradients)
    moves, falls = np.zeros((2, MEMORY, *slopes.shape))
    # The first step is short, so that a start in a narrow mode does not leave it.
    longest = np.full(len(slopes), 0.1)
    active = np.arange(len(slopes))
    for _ in range(most_steps):
        step = _direction(slopes[active], moves[:, active], falls[:, active])
        length = np.linalg.norm(step, axis=1)
        step *= np.minimum(longest[active] / length, 1)[:, None]
        promised = np.vecdot(step, slopes[active])
        going = promised > LEAST_RISE
        active, step, promised = active[going], step[going], promised[going]
        if not len(active):
            break
        tried = Particles.at(ends.points[active] + metric.colour(step) - metric.mean, posterior)
        risen = tried.log_p - ends.log_p[active] > 1e-4 * promised
        length = np.linalg.norm(step, axis=1)
        longest[active] = np.where(risen, np.maximum(longest[active], 4 * length), length / 4)
        at, tried, step = active[risen], tried.take(risen), step[risen]
        fall = slopes[at] - metric.whiten_gradients(tried.gradients)
        slopes[at] = metric.whiten_gradients(tried.gradients)
        for old, new in zip(ends, tried, strict=True):
            old[at] = new
        # Where the density curves upwards there is no curvature to learn, so the memory is cleared.
        concave = (np.vecdot(step, fall) > 0)[:, None]
        for past, latest in ((moves, step), (falls, fall)):
            past[:, at] = concave * np.concatenate([latest[None], past[:-1, at]])
    return ends


def _direction(slopes: Array, moves: Array, falls: Array) -> Array:
    """Apply the two-loop recursion to each start's gradient.

    ``moves`` holds the past steps, latest first, and ``falls`` the fall in the gradient over each.
    With no past step, the direction is the gradient's and its length is left to the caller's limit.
    """
    curvatures = np.vecdot(moves, falls)[..., None]
    inverses = np.where(curvatures > 0, 1 / curvatures, 0)
    step, shares = slopes.copy(), []
    for move, fall, inverse in zip(moves, falls, inverses, strict=True):
        shares.append(inverse * np.vecdot(move, step)[:, None])
        step -= shares[-1] * fall
    scale = curvatures[0] / np.vecdot(falls[0], falls[0])[:, None]
    step *= np.where(curvatures[0] > 0, scale, 1e12 / np.abs(slopes).max(axis=1, keepdims=True))
    for move, fall, inverse, share in reversed([*zip(moves, falls, inverses, shares, strict=True)]):
        step += (share - inverse * np.vecdot(fall, step)[:, None]) * move
    return step
