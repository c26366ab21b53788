"""Depth regions of a skewed posterior, whose tail pulls the mean away from the Tukey median."""

import numpy as np

import pmdepth as pmd

rng = np.random.default_rng(0)
scale = rng.lognormal(0, 0.6, size=(4, 1000))
effect = scale * rng.normal(1, 0.5, size=scale.shape)

pc = pmd.plot_bag({"scale": scale, "effect": effect})
