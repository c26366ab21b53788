"""The estimators' boundaries between three cultivars of wine, over the posterior's vote.

The draws are a Bayesian bootstrap, which needs no sampler.
Data: Forina and others, as bundled with scikit-learn.
"""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd

X, y = load_wine(return_X_y=True, as_frame=True)
X, y = X[["alcohol", "flavanoids", "hue"]][::3], y[::3]
X = ((X - X.mean()) / X.std()).assign(intercept=1.0)


def mode(weights=None):
    model = LogisticRegression(fit_intercept=False)
    return model.fit(X.values, y.values, weights).coef_.T


weights = np.random.default_rng(0).exponential(size=(300, len(y)))
draws = np.array([[mode(each) for each in weights]])
fit = pmd.median(draws, X, y=y, family="categorical", map_point=mode().ravel())

pc = pmd.plot_boundary(fit, features=["alcohol", "flavanoids"])
