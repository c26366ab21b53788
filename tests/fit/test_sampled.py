"""Real runs of pm.sample, and the MAP."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd
from tests import reference

SAMPLER = {"chains": 2, "cores": 1, "tune": 200, "draws": 200, "random_seed": 1}
QUIET = {"progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning:pytensor")
@pytest.mark.slow
def test_logistic_regression():
    X, y = load_breast_cancer(return_X_y=True)
    X = ((X - X.mean(axis=0)) / X.std(axis=0))[:, [0, 1, 4]]
    with pm.Model() as model:
        beta, alpha = pm.Normal("beta", shape=3), pm.Flat("alpha")
        pm.Bernoulli("y", logit_p=alpha + pm.Data("X", X[::8]) @ beta, observed=y[::8])
        trace = pm.sample(**SAMPLER, **QUIET)
    fit = pmd.median(trace, {"X": X}, model=model)
    draws = np.dstack([trace["posterior"]["alpha"], trace["posterior"]["beta"]]).reshape(-1, 4)
    design = np.column_stack([np.ones(len(X)), X])
    assert fit.depth == pytest.approx(reference.best_decision_depth(draws, design))

    ridge = LogisticRegression(tol=1e-10).fit(X[::8], y[::8])
    mode = np.append(ridge.intercept_, ridge.coef_)
    np.testing.assert_allclose(pmd.summary(fit)["map"], mode, atol=1e-5)
    assert pmd.compare(fit).loc["map", "error"] == pytest.approx(1 - ridge.score(X[::8], y[::8]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning:pytensor")
@pytest.mark.slow
def test_linear_regression_has_the_map_without_the_jacobian():
    X, y = load_diabetes(return_X_y=True)
    X, y = X[:15, 2:4] * 20, (y[:15] - y.mean()) / y.std()
    with pm.Model():
        beta = pm.Normal("beta", shape=2)
        pm.Normal("y", X @ beta, pm.HalfFlat("sigma"), observed=y)
        trace = pm.sample(**SAMPLER, **QUIET)
        table = pmd.summary(trace)
    variance = 1.0
    for _ in range(200):
        mode = np.linalg.solve(X.T @ X + variance * np.eye(2), X.T @ y)
        variance = np.mean((y - X @ mode) ** 2)
    np.testing.assert_allclose(table["map"], mode, atol=1e-5)
    draws = trace["posterior"]["beta"].values.reshape(-1, 2)
    got = reference.value_depths(draws, X, table["predicate_median"].to_numpy()).min()
    assert got == reference.best_value_depth(draws, X)


@pytest.mark.parametrize("name", ["centered_eight.nc", "centered_eight_legacy.nc"])
@pytest.mark.slow
def test_the_map_of_eight_schools_lies_near_the_mean(shared, name):
    path = shared / "traces" / "arviz" / name
    observed = xr.load_dataset(path, group="observed_data", engine="h5netcdf")["obs"]
    with pm.Model(coords={"school": observed["school"].values}) as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), dims="school")
        sigma = [15, 10, 16, 11, 9, 11, 10, 18]
        pm.Normal("obs", theta, sigma, observed=observed.values, dims="school")
    fit = pmd.median(path, model=model)
    table = pmd.summary(fit)
    assert "'tau' held" in repr(table)
    assert ((table["map"] - table["mean"]).abs() < 0.3 * table["sd"]).all()
    assert table.index[0] == "theta[Choate]"
    pd.testing.assert_series_equal(
        table["predicate_median"], table["marginal_median"], check_names=False, atol=0.01
    )


def test_a_discrete_model_has_no_map(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5) * pm.Normal("b") * np.ones(5), observed=np.ones(5))
    table = pmd.summary(
        {"b": rng.normal(size=(2, 50)), "on": rng.integers(0, 2, (2, 50))}, model=model
    )
    assert "map" not in table
    assert "'on' is discrete" in repr(table)


def test_a_point_may_be_given_by_its_free_variables(rng):
    with pm.Model() as model:
        pm.Normal(
            "y", (pm.HalfNormal("s") * pm.Normal("z", shape=2))[[0, 1, 1]], observed=[1, 2, 3]
        )
    trace = {"s": rng.exponential(size=(2, 50)), "z": rng.normal(size=(2, 50, 2))}
    table = pmd.summary(trace, model=model, map_point={"s": 2, "z": [1, 3], "s_log__": 0})
    assert table["map"].to_dict() == {"s*z[0]": 2, "s*z[1]": 6}
