"""The set-up that the gallery's scripts share: posteriors by Bayesian bootstrap, with no sampler.

Data, as bundled with scikit-learn: breast cancer by Wolberg, Street and Mangasarian, and wine by
Forina and others.
"""

from functools import cache

import numpy as np
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd


def standardised(X):
    return ((X - X.mean()) / X.std()).assign(intercept=1.0)


def draws_and_mode(X, y, n_draws):
    """Fit a logistic regression under random weights on the rows, and under equal ones."""

    def coefficients(weights=None):
        model = LogisticRegression(fit_intercept=False).fit(X.values, y.values, weights)
        return model.coef_.T.squeeze()

    weights = np.random.default_rng(0).exponential(size=(n_draws, len(y)))
    return np.array([[coefficients(each) for each in weights]]), coefficients().ravel()


@cache
def breast_cancer():
    """Return the median on all rows, of a posterior that has seen one row in seven."""
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    X = standardised(X)
    draws, mode = draws_and_mode(X[::7], y[::7], 500)
    return pmd.median(draws, X, family="bernoulli", map_point=mode)


def wine():
    """Return the median of a softmax model of three cultivars."""
    X, y = load_wine(return_X_y=True, as_frame=True)
    X, y = standardised(X[["alcohol", "flavanoids", "hue"]][::3]), y[::3]
    draws, mode = draws_and_mode(X, y, 300)
    return pmd.median(draws, X, y=y, family="categorical", map_point=mode)
