"""The data sets of the study, and four kinds of posterior for a logistic model of each."""

from functools import cache
from typing import NamedTuple

import numpy as np
import nutpie
import pymc as pm
from scipy.optimize import linprog, minimize
from scipy.special import log_expit
from sklearn import datasets

SCALE = 2.5


def tables():
    """Yield binary problems from the data that scikit-learn bundles, standardised."""
    X, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer", _design(X), y
    X, y = datasets.load_diabetes(return_X_y=True)
    yield "diabetes, above the median", _design(X), 1 * (y > np.median(y))
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, second cultivar", _design(X), 1 * (y == 1)
    X, y = datasets.load_digits(return_X_y=True)
    pooled = X.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16)
    yield "digits, odd", _design(pooled), y % 2


def _design(X):
    return np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])


def separable(signed):
    """Whether some coefficients get every row right. A signed row is X times +1 or -1."""
    goal = np.zeros(signed.shape[1])
    return linprog(goal, -signed, -np.ones(len(signed)), bounds=(None, None)).status == 0


def log_density(beta, signed, cauchy):
    prior = np.log1p((beta / SCALE) ** 2) if cauchy else (beta / SCALE) ** 2 / 2
    return log_expit(beta @ signed.T).sum(axis=-1) - prior.sum(axis=-1)


def mode(signed, cauchy):
    start = np.zeros(signed.shape[1])
    return minimize(lambda beta: -log_density(beta, signed, cauchy), start, method="BFGS").x


class Samplers:
    """NUTS under both priors and mean-field ADVI, compiled once for a number of coefficients."""

    def __init__(self, size):
        self.nuts = cache(lambda cauchy: nutpie.compile_pymc_model(_model(size, cauchy)))
        self.model = _model(size, False)

    def exact(self, signed, cauchy, seed):
        """Return 4 x 1,000 draws to work with, and as many again for the reference vote."""
        compiled = self.nuts(cauchy).with_data(signed=signed)
        trace = nutpie.sample(
            compiled, draws=2_000, tune=400, chains=4, seed=seed, progress_bar=False
        )
        return np.split(trace["posterior"]["beta"].values, 2, axis=1)

    def approximate(self, signed, rng):
        """Return 4 x 1,000 draws of a mean-field fit."""
        pm.set_data({"signed": signed}, model=self.model)
        optimizer = pm.variational.adagrad_window(learning_rate=0.01)
        fitted = pm.fit(
            10_000, model=self.model, obj_optimizer=optimizer, random_seed=0, progressbar=False
        )
        values = fitted.groups[0].shared_params
        mean, sd = values["mu"].get_value(), np.logaddexp(0, values["rho"].get_value())
        return rng.normal(mean, sd, (4, 1_000, len(mean)))


class Split(NamedTuple):
    """The fit's rows and the test rows of one split, with NUTS and ADVI draws of its posterior."""

    data: str
    size: int
    rows: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    draws: np.ndarray
    advi: np.ndarray


def clean_splits(sizes=(20, 50, 100), n_splits=2, most_rows=600):
    """Yield a few splits of each data set under the Normal prior."""
    for number, (name, X, y) in enumerate(tables()):
        samplers = Samplers(X.shape[1])
        for size in sizes:
            for split in range(n_splits):
                rng = np.random.default_rng([number, size, split])
                train, rest = np.split(rng.permutation(len(X)), [size])
                unlabelled, test = (half[:most_rows] for half in np.array_split(rest, 2))
                signed = X[train] * (2 * y[train] - 1)[:, None]
                draws = samplers.exact(signed, False, int(rng.integers(2**31)))[0]
                rows, advi = X[np.append(train, unlabelled)], samplers.approximate(signed, rng)
                yield Split(name, size, rows, X[test], y[test], draws, advi)


def _model(size, cauchy):
    with pm.Model() as model:
        if cauchy:  # As the tangent of a uniform angle, whose tails NUTS can reach.
            angle = pm.Uniform("angle", -np.pi / 2, np.pi / 2, shape=size)
            beta = pm.Deterministic("beta", SCALE * pm.math.tan(angle))
        else:
            beta = pm.Normal("beta", 0, SCALE, shape=size)
        signed = pm.Data("signed", np.zeros((2, size)))
        pm.Potential("likelihood", -pm.math.log1pexp(-(signed @ beta)).sum())
    return model
