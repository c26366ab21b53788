"""Run the main job with an installed copy of pmdepth, and save two fits for scoring_job.py."""

import json
from pathlib import Path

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

income, shop = rng.lognormal(size=60), np.arange(60) % 3
with pm.Model(coords={"shops": ["north", "south", "west"]}):
    effect = pm.Normal("effect", dims="shops")[pm.Data("shop", shop)]
    eta = effect + pm.Normal("slope") * pm.math.log(pm.Data("income", income))
    pm.Bernoulli("y", logit_p=eta, observed=np.log(income) + shop + rng.normal(size=60) > 1)
    fit = pmd.median(pm.sample(300, tune=300, chains=2, cores=1, random_seed=0, progressbar=False))
rows = {"income": [0.3, 1.0, 8.0], "shop": [2, 0, 1]}
fit.save("fit.json")
Path("scores.json").write_text(json.dumps([rows, fit.predict_proba(rows).tolist()]))

dose = np.geomspace(0.1, 20, 30)
with pm.Model():
    curve = pm.LogNormal("top") / (1 + (pm.Data("dose", dose) / pm.LogNormal("middle")) ** 1.5)
    pm.Normal("y", curve, 0.2, observed=rng.normal(3 / (1 + (dose / 2) ** 1.5), 0.2))
    fit = pmd.median(pm.sample(300, tune=300, chains=2, cores=1, random_seed=0, progressbar=False))
fit.save("curve.json")
