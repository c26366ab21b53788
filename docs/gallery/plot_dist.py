"""The estimators under ArviZ's densities."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.breast_cancer()
pc = pmd.plot_dist(fit, coords={"column": fit.design().columns[20:26]})
