"""Run the main job with an installed copy of pmdepth."""

import numpy as np
import pymc as pm

import pmdepth as pmd

assert "site-packages" in pmd.__file__, pmd.__file__
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
with pm.Model():
    eta = pm.Normal("alpha") + X @ pm.Normal("beta", shape=3)
    pm.Bernoulli("y", logit_p=eta, observed=X[:, 0] + rng.normal(size=40) > 0)
    fit = pmd.median(pm.sample(500, chains=2, cores=1, random_seed=0, progressbar=False))
print(pmd.summary(fit))
table = pmd.compare(fit)
print(table)
assert fit.depth >= table.loc[["map", "mean"], "depth"].max() > 0.3
