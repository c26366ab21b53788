"""The estimators under ArviZ's densities.

The draws are a Bayesian bootstrap, which needs no sampler.
Data: Wolberg, Street and Mangasarian, as bundled with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X = ((X - X.mean()) / X.std()).assign(intercept=1.0)


def mode(weights=None):
    model = LogisticRegression(fit_intercept=False)
    return model.fit(X.values[::7], y.values[::7], weights).coef_[0]


weights = np.random.default_rng(0).exponential(size=(500, len(y[::7])))
draws = np.array([mode(each) for each in weights])
fit = pmd.median(draws, X, family="bernoulli", map_point=mode())

pc = pmd.plot_dist(fit, coords={"column": X.columns[20:26]})
