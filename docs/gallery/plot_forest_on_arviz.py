"""The estimators on ArviZ's own forest, with a scale beside the coefficients."""

import arviz_plots as azp
import bootstrap

import pmdepth as pmd

idata, model = bootstrap.small_regression()
fit = pmd.median(idata, model=model)
pc = azp.plot_forest(idata, combined=True, figure_kwargs={"figsize": (9, 4)})
pmd.plot_forest(fit, plot_collection=pc)
