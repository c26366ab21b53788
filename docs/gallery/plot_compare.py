"""Each estimator's depth, with its noise and the ceiling."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.breast_cancer()
pc = pmd.plot_compare(fit)
