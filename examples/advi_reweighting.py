"""Take a default ADVI fit to the posterior's own votes, by sequential Monte Carlo.

The data are the Wisconsin breast cancer measurements of Wolberg, Street and Mangasarian, as
bundled with scikit-learn. The columns are strongly correlated, which mean-field ADVI cannot follow.
NUTS runs here only to show how near each fit comes.
"""

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer

import pmdepth as pmd

data = load_breast_cancer(as_frame=True)
X = data.data.filter(like="mean ")
X = (X - X.mean()) / X.std()

with pm.Model(coords={"feature": X.columns}) as model:
    intercept = pm.Normal("intercept", 0, 5)
    beta = pm.Normal("beta", 0, 2.5, dims="feature")
    pm.Bernoulli("benign", logit_p=intercept + X.values @ beta, observed=data.target.values)
    approx = pm.fit(random_seed=1, progressbar=False)
    idata = pm.sample(2000, chains=2, cores=1, random_seed=1, progressbar=False)

draws = approx.sample(4000, random_seed=1)
fit = pmd.median(draws, model=model, approx=approx)
print(fit)

fits = {"as_drawn": pmd.median(draws, model=model), "reweighted": fit}
nuts = pmd.median(idata, model=model)

# On each row, the share of a fit's draws that side with the median of NUTS.
print("\nWorst error in a vote, against NUTS:")
for name, each in fits.items():
    ours, theirs = (pmd.depth(x, point=nuts, pointwise=True) for x in (each, nuts))
    print(f"{name:<12}{np.abs(ours - theirs).max():.3f}")

print("\nDepth under the draws of NUTS:")
for name, each in (fits | {"nuts": nuts}).items():
    print(f"{name:<12}{pmd.depth(nuts, point=each):.3f}")

print("\nThe reweighted posterior:", pmd.summary(fit, kind="stats"), sep="\n")
