"""The estimators under ArviZ's own densities. The MAP of the scale is far below its mean."""

import arviz_plots as azp
import bootstrap
from arviz_base.labels import MapLabeller

import pmdepth as pmd

idata, model = bootstrap.small_regression()
fit = pmd.median(idata, model=model)
pc = azp.plot_dist(
    idata,
    coords={"input": ["bmi", "bp"]},
    labeller=MapLabeller(var_name_map={"beta": "slope", "sigma": "residual sd"}),
    visuals={"point_estimate": False, "point_estimate_text": False},
    figure_kwargs={"figsize": (10, 3.2)},
)
pmd.plot_dist(fit, plot_collection=pc)
