"""The estimators' boundaries between three cultivars of wine, over the posterior's vote."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.wine()
pc = pmd.plot_boundary(fit, features=["alcohol", "flavanoids"])
