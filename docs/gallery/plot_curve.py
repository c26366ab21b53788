"""A curve that nears a limit, where the mean of each parameter gives one that is too high.

The six measurements are simulated. The draws are from the posterior on a fine grid.
"""

import numpy as np

import pmdepth as pmd


def uptake(parameters, X):
    limit, rate = parameters
    return limit * (1 - np.exp(-rate * X["hours"]))


rng = np.random.default_rng(0)
X = {"hours": np.arange(1.0, 7)}
y = uptake([20, 0.2], X) + rng.normal(0, 1, 6)

logs = np.mgrid[1:7:500j, -6:1:500j].reshape(2, -1)
prior = ((logs[0] - 3.5) / 1) ** 2 + ((logs[1] + 2) / 1.5) ** 2
density = np.exp(-(((uptake(np.exp(logs[..., None]), X) - y) ** 2).sum(axis=1) + prior) / 2)
grid = np.exp(logs.T)
draws = rng.choice(grid, (4, 500), p=density / density.sum())
fit = pmd.median(
    draws, X, y=y, predictor=uptake, family="gaussian", map_point=grid[density.argmax()]
)

pc = pmd.plot_curve(fit, "hours")
