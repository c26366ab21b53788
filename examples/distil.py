"""Distil a Bayesian neural network into a linear rule and a small tree.

Each is compared on held-out rows with the same class fitted to the labels and to the vote.

Data: handwritten digits by Alpaydin and Kaynak, as bundled with scikit-learn.
"""

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier, export_text

import pmdepth as pmd

# Is a digit odd? In five principal components the boundary is far from straight.
pixels, digits = load_digits(return_X_y=True)
X = pd.DataFrame(PCA(5, whiten=True, svd_solver="full").fit_transform(pixels)).add_prefix("pc")
X_train, X_test, y_train, y_test = train_test_split(X, digits % 2, train_size=300, random_state=0)

with pm.Model():
    rows = pm.Data("X", X_train)
    inner, bias = pm.Normal("inner", shape=(5, 6)), pm.Normal("bias", shape=6)
    hidden = pm.math.tanh(rows @ inner + bias)
    p = pm.Deterministic("p", pm.math.sigmoid(hidden @ pm.Normal("outer", 0, 2, shape=6)))
    pm.Bernoulli("odd", p, observed=y_train, shape=p.shape)
    # Hidden units can swap places, so only the predictions are expected to converge.
    idata = pm.sample(
        300,
        tune=300,
        chains=2,
        cores=1,
        random_seed=0,
        progressbar=False,
        compute_convergence_checks=False,
    )
    pm.set_data({"X": X_test})
    held_out = pm.sample_posterior_predictive(
        idata, var_names=["p"], random_seed=0, progressbar=False
    )
votes_test = np.mean(held_out.posterior_predictive["p"].values > 0.5, axis=(0, 1))

# Either class contradicts the vote on about one row in seven, so that many are set aside.
classes = {
    "linear rule": {"intercept": True},
    "tree": {"hypotheses": DecisionTreeClassifier(max_depth=3)},
}
for name, options in classes.items():
    fit = pmd.median_from_votes(idata, X_train, var_name="p", delta=0.15, y=y_train, **options)
    table = pmd.compare(fit, X_test, y_test, votes_test=votes_test)
    print(f"\n{name.upper()}\n\n{table}\n")
    errors = table["error"]
    for rival in ("fitted_to_labels", "fitted_to_vote"):
        gap = round((errors["predicate_median"] - errors[rival]) * len(X_test))
        print(f"Held-out errors of the median, less those of {rival}: {gap:+d} of {len(X_test):,}")

print(f"\n{export_text(fit.hypothesis, feature_names=list(X))}")
