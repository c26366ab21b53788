"""Traces from other samplers, as ArviZ's converters give them."""

import arviz as az
import arviz_base
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmdepth as pmd
from tests import reference

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:(?!pmdepth|tests)", "ignore::RuntimeWarning"
)


@pytest.fixture
def data(rng):
    X = rng.normal(size=(40, 2))
    return X, 1 + X @ [1, -1] + rng.normal(size=40)


def assert_exact(fit, trace, X):
    posterior = trace["posterior"]
    draws = np.dstack([posterior["alpha"], posterior["beta"]]).reshape(-1, 3).astype(float)
    design = np.column_stack([np.ones(len(X)), X])
    assert fit.depth == pytest.approx(reference.best_value_depth(draws, design))


@pytest.mark.slow
def test_cmdstanpy(shared):
    import cmdstanpy

    folder = shared / "traces" / "cmdstan"
    trace = az.from_cmdstanpy(
        cmdstanpy.from_csv([str(x) for x in sorted(folder.glob("logistic_out*"))])
    )
    data = pd.read_csv(folder / "logistic_design.csv")
    table = pmd.compare(trace, data[["x1", "x2"]], data["y"], coef="beta", family="bernoulli")
    assert table.loc[["predicate_median", "mean"], "depth"].tolist() == [0.53, 0.53]
    assert "best_draw" in table.index


@pytest.mark.slow
def test_numpyro(data):
    import jax
    import numpyro
    from numpyro import distributions

    X, y = data

    def model():
        alpha = numpyro.sample("alpha", distributions.Normal())
        beta = numpyro.sample("beta", distributions.Normal().expand([2]))
        numpyro.sample("y", distributions.Normal(alpha + X @ beta), obs=y)

    run = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=100, num_samples=200, progress_bar=False
    )
    run.run(jax.random.PRNGKey(0), extra_fields=["potential_energy"])
    trace = az.from_numpyro(run)
    assert_exact(pmd.median(trace, X, coef="beta", intercept="alpha", family="gaussian"), trace, X)
    best = run.get_samples()["beta"][run.get_extra_fields()["potential_energy"].argmin()]
    for each in (trace, arviz_base.from_numpyro(run)):
        table = pmd.summary(
            each, X, coef="beta", intercept="alpha", family="gaussian", round_to="none"
        )
        np.testing.assert_array_equal(table["best_draw"][1:], best)


@pytest.mark.slow
def test_nutpie(data):
    X, y = data
    with pm.Model(coords={"feature": ["u", "v"]}) as model:
        eta = pm.Normal("alpha") + pm.Data("X", X) @ pm.Normal("beta", dims="feature")
        pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=pm.Data("response", y))
        trace = pm.sample(
            200,
            tune=200,
            chains=2,
            cores=1,
            nuts_sampler="nutpie",
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    fit = pmd.median(trace, model=model)
    assert_exact(fit, trace, X)
    assert pmd.compare(fit).loc["map", "rmse"] < np.std(y)
    assert "best_draw" in pmd.summary(trace, X, coef="beta", intercept="alpha", family="gaussian")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_the_best_draw_of_numpyro_through_pymc(data):
    X, y = data
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("beta", shape=2), observed=y)
        trace = pm.sample(
            200,
            tune=100,
            chains=1,
            nuts_sampler="numpyro",
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    draws = trace["posterior"]["beta"].values[0]
    loss = np.square(draws @ X.T - y).sum(axis=1) + np.square(draws).sum(axis=1)
    table = pmd.summary(trace, X, coef="beta", family="gaussian", round_to="none")
    np.testing.assert_array_equal(table["best_draw"], draws[loss.argmin()])


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_dadvi_draws_are_reweighted(data):
    from pymc_extras.inference import fit_dadvi

    X, y = data
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("beta", shape=2), observed=y)
        trace = fit_dadvi(n_draws=50, random_seed=0, progressbar=False)
    table = pmd.summary(trace, model=model)
    assert all(x in table.attrs["notes"][0] for x in ("DADVI", "SMC"))
    covariance = np.linalg.inv(X.T @ X + np.eye(2))
    np.testing.assert_allclose(table["mean"], covariance @ X.T @ y, atol=0.015)
    np.testing.assert_allclose(table["sd"], np.sqrt(np.diag(covariance)), rtol=0.08)
