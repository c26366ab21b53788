"""The set-up that the gallery's scripts share: posteriors that need no sampler.

Data, as bundled with scikit-learn: breast cancer by Wolberg, Street and Mangasarian, wine by
Forina and others, and diabetes by Efron, Hastie, Johnstone and Tibshirani.
"""

from functools import cache

import arviz_base
import numpy as np
import pymc as pm
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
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


def small_regression():
    """Return exact draws of a regression on twelve patients, with flat priors, and its model."""
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X, y = standardised(X[["age", "bmi", "bp"]]), (y - y.mean()) / y.std()
    coords, X, y = {"input": list(X)}, X.values[:12], y.values[:12]
    with pm.Model(coords=coords) as model:
        pm.Normal("y", X @ pm.Flat("beta", dims="input"), pm.HalfFlat("sigma"), observed=y)
    centre, (squares,), *_ = np.linalg.lstsq(X, y)
    rng = np.random.default_rng(0)
    sigma = np.sqrt(squares / rng.chisquare(len(y) - len(centre) - 1, (4, 1000)))
    noise = rng.multivariate_normal(0 * centre, np.linalg.inv(X.T @ X), sigma.shape)
    groups = {"posterior": {"beta": centre + sigma[..., None] * noise, "sigma": sigma}}
    return arviz_base.from_dict(groups, coords=coords, dims={"beta": ["input"]}), model
