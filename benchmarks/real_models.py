"""Models of real data, written as their users would write them, for the reweighting benchmark.

Each function adds its variables to the model of the enclosing ``with`` block. The tables that
scikit-learn does not bundle are credited in docs/reference/benchmarks.md.
"""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit
from scipy.stats import zscore
from sklearn.datasets import load_diabetes, load_digits


def table(folder, name):
    return pd.read_csv(folder / "tables" / f"{name}.csv").dropna()


def case(folder, name, prior=pm.Normal):
    arrays = np.load(folder / "cases" / f"{name}.npz")
    y = arrays["y_train"]
    X = arrays["X"][: len(y)].astype(float)
    pm.Bernoulli("y", logit_p=X @ prior("b", sigma=np.r_[10, 2.5 / X[:, 1:].std(0)]), observed=y)


def digits():
    X, digit = load_digits(return_X_y=True)
    X, y = X[:500], digit[:500] % 2
    X = zscore(X[:, X.std(axis=0) > 0])
    eta = pm.Normal("a", 0, 5) + X @ pm.Normal("b", shape=X.shape[1])
    pm.Bernoulli("odd", logit_p=eta, observed=y)


def diabetes():
    X, y = load_diabetes(return_X_y=True)
    mean = pm.Normal("a", 0, 5) + zscore(X) @ pm.Laplace("b", 0, 1, shape=X.shape[1])
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma"), observed=y / 100)


def roaches(folder):
    rows = table(folder, "roaches")
    X = np.column_stack([rows["roach1"] / 100, rows["treatment"], rows["senior"]])
    eta = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 2.5, shape=3)
    mean = pm.math.exp(eta + np.log(rows["exposure2"].values))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 1), observed=rows["y"])


def body_fat(folder):
    rows = table(folder, "body_fat")
    X = rows.drop(columns="siri").values
    mean = pm.Normal("a", 0, 50) + X @ pm.Normal("b", shape=X.shape[1])
    pm.Normal("siri", mean, pm.HalfNormal("sigma", 10), observed=rows["siri"])


def penguins(folder):
    rows = table(folder, "penguins")
    X = np.column_stack([np.ones(len(rows)), zscore(rows.filter(regex="_mm|_g"))])
    eta = X @ pm.Normal("b", 0, 2.5, shape=(X.shape[1], 3))
    pm.Categorical("species", logit_p=eta, observed=pd.factorize(rows["species"])[0])


def anes(folder):
    rows = table(folder, "anes")
    party, parties = pd.factorize(rows["party_id"])
    age, ages = pd.factorize(rows["age"] // 3)
    by_age = pm.HalfNormal("scale") * pm.Normal("z", shape=len(ages))
    eta = pm.Normal("party", 0, 2.5, shape=len(parties))[party] + by_age[age]
    pm.Bernoulli("clinton", logit_p=eta, observed=1 * (rows["vote"] == "clinton"))


def schools(centred):
    """The eight schools of Rubin (1981)."""
    effects, errors = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
    pm.Normal("effect", theta, np.array(errors), observed=effects)


def large():
    """Simulated: 100,000 rows of 19 correlated columns, and an intercept."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(100_000, 19)) + rng.normal(size=(100_000, 1))) / 2**0.5
    y = 1 * (rng.random(len(X)) < expit(X @ rng.normal(0, 0.3, 19) - 1))
    eta = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 2.5, shape=19)
    pm.Bernoulli("y", logit_p=eta, observed=y)


def groups(count):
    """Simulated: a logistic model with three slopes, and ten rows for each group's intercept."""
    rng = np.random.default_rng(0)
    group, X = np.repeat(np.arange(count), 10), rng.normal(size=(10 * count, 3))
    y = 1 * (rng.random(len(X)) < expit(X @ [1, -0.5, 0.2] + rng.normal(0, 0.8, count)[group]))
    effect = pm.HalfNormal("scale") * pm.Normal("z", shape=count)
    eta = pm.Normal("a", 0, 5) + X @ pm.Normal("b", 0, 2.5, shape=3) + effect[group]
    pm.Bernoulli("y", logit_p=eta, observed=y)


def with_prior(prior):
    """Simulated: a regression on 20 rows, whose three coefficients have the given prior."""
    rng = np.random.default_rng(0)
    pm.Normal("y", rng.normal(size=(20, 3)) @ prior(), observed=rng.normal(size=20))


def correlated():
    factor, *_ = pm.LKJCholeskyCov("factor", n=3, eta=2, sd_dist=pm.HalfNormal.dist())
    return pm.MvNormal("b", chol=factor)


#: Models so small that a gradient's cost is that of the prior.
PRIORS = {
    "dirichlet": partial(with_prior, lambda: pm.Dirichlet("b", [2.0, 3, 5])),
    "mixture": partial(with_prior, lambda: pm.NormalMixture("b", [0.4, 0.6], [0, 1], 1, shape=3)),
    "zero_sum": partial(with_prior, lambda: pm.ZeroSumNormal("b", shape=3)),
    "lkj": partial(with_prior, correlated),
}


def models(folder=None):
    """Return the models by name. Those of the other tables need the folder that holds them."""
    found = {
        "digits": digits,
        "diabetes": diabetes,
        "schools": partial(schools, centred=False),
        "schools_centred": partial(schools, centred=True),
    }
    if folder is not None:
        found |= {name: partial(case, folder, name) for name in ("wells", "cancer")}
        heavy_tails = partial(pm.StudentT, nu=3)
        found["cancer_separated"] = partial(case, folder, "cancer_separated", heavy_tails)
        found |= {x.__name__: partial(x, folder) for x in (roaches, body_fat, penguins, anes)}
    found |= {f"groups_{count}": partial(groups, count) for count in (400, 800)}
    return found | {"large": large}
