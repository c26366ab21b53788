"""The estimators on ArviZ's forest of credible intervals."""

import bootstrap

import pmdepth as pmd

fit = bootstrap.breast_cancer()
pc = pmd.plot_forest(fit, coords={"column": fit.design().columns[:20]})
