"""An S-shaped curve of which the data show only a part, so that the parameters' means mislead.

The disease's progression in 80 diabetes patients is fitted against their body mass index.
Data: Efron, Hastie, Johnstone and Tibshirani, as bundled with scikit-learn.
"""

import pymc as pm
from sklearn.datasets import load_diabetes

import pmdepth as pmd

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
known, later = patients[:80], patients[80:]

with pm.Model() as model:
    bmi = pm.Data("bmi", known["bmi"], dims="patient")
    floor, rise = pm.Normal("floor", 80, 30), pm.LogNormal("rise", 5.5, 0.8)
    middle, width = pm.Normal("middle", 32, 8), pm.LogNormal("width", 1.5, 0.7)
    mean = floor + rise * pm.math.sigmoid((bmi - middle) / width)
    pm.Normal("y", mean, pm.HalfNormal("noise", 100), observed=progression[:80], dims="patient")
    idata = pm.sample(chains=2, cores=1, target_accept=0.95, random_seed=0, progressbar=False)

fit = pmd.median(idata, model=model)

print(pmd.summary(fit, kind="stats"), end="\n\n")
print(pmd.compare(fit, later, progression[80:]), end="\n\n")
print(fit.predictive({"bmi": [20, 30, 40]}))

pmd.plot_curve(fit, "bmi").savefig("saturating_curve.png", dpi=84)
