"""Repair an unfinished ADVI fit by reweighting, and see one that is past repair.

The data are the Wisconsin breast cancer measurements of Wolberg, Street and Mangasarian, as
bundled with scikit-learn. NUTS runs here only to show how near each fit comes.
"""

import warnings

import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer

import pmdepth as pmd

data = load_breast_cancer(as_frame=True)
features = ["mean radius", "mean texture", "mean smoothness", "mean symmetry"]
X = (data.data[features] - data.data[features].mean()) / data.data[features].std()

with pm.Model(coords={"feature": features}) as model:
    intercept = pm.Normal("intercept", 0, 2)
    scale = pm.HalfNormal("scale", 2)
    beta = pm.Normal("beta", 0, scale, dims="feature")
    pm.Bernoulli("benign", logit_p=intercept + X.values @ beta, observed=data.target.values)
    idata = pm.sample(4000, chains=2, cores=1, random_seed=1, progressbar=False)
    nuts = pmd.median(idata)
    advi = pm.FullRankADVI(random_seed=1)


def worst_vote_error(fit):
    """Compare the share of draws that side with one fixed hypothesis, row by row."""
    ours, theirs = (pmd.depth(each, point=nuts, pointwise=True) for each in (fit, nuts))
    return np.abs(ours - theirs).max()


def report(title):
    draws = advi.approx.sample(4000, random_seed=1)
    plain = pmd.median(draws, model=model)
    reweighted = pmd.median(draws, model=model, approx=advi.approx)
    print(f"\n{title}", *reweighted.notes, sep="\n")
    print(
        f"Worst error in the votes: {worst_vote_error(plain):.3f} as drawn, "
        f"{worst_vote_error(reweighted):.3f} reweighted"
    )
    return plain, reweighted


# The warning is also among the notes, which are printed.
advi.fit(3_000, progressbar=False)
with warnings.catch_warnings(action="ignore", category=UserWarning):
    report("After 3,000 steps the fit is too poor to repair.")

advi.refine(13_000, progressbar=False)
plain, reweighted = report("After 16,000 steps it is unfinished, but near enough.")

print("\nThe reweighted posterior:", pmd.summary(reweighted, kind="stats"), sep="\n")

# Value depth asks for agreement at every threshold, so it tells apart fits that decide alike.
points = {"advi": plain, "advi_reweighted": reweighted}
table = pmd.compare(idata, model=model, predicates="value", points=points)
print("\nValue depth under the NUTS draws:", table["depth"].dropna().to_string(), sep="\n")
