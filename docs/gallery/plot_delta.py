"""Each estimator's depth as its worst rows are set aside."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.breast_cancer()
pc = pmd.plot_delta(fit)
