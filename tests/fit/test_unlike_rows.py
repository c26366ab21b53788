"""Rows unlike the fit's: averages stay accurate on them, and the far ones are unfamiliar."""

import io
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import pmdepth as pmd
from tests.export.builders import formula_fit, reloaded

INVERSE = {"poisson": np.exp, "bernoulli": expit}


def posterior_of(rng, X, centre, family, prior_sd=1.5):
    """Draws of Laplace's approximation, which has the prior wherever the rows say nothing."""
    mean = INVERSE[family](X @ centre)
    weights = mean if family == "poisson" else mean * (1 - mean)
    precision = (X.T * weights) @ X + np.diag(np.ones(len(centre)) / prior_sd**2)
    return rng.multivariate_normal(centre, np.linalg.inv(precision), 4000)


@pytest.mark.parametrize("family", INVERSE)
@pytest.mark.parametrize("column", ["never", "always", "dollars", "copy", "sum", "once"])
def test_a_total_is_accurate_along_a_column_that_the_rows_barely_inform(rng, family, column):
    x, z = rng.normal(size=(2, 2000))
    last = {"always": x**0, "copy": x, "sum": x + z, "once": np.arange(2000) == 7}.get(
        column, 0 * x
    )
    X, unit = np.column_stack([x**0, x, z, last]), 1000 if column == "dollars" else 1
    draws = posterior_of(rng, X, np.array([-2, 0.3, 0.3, 0]), family) / [1, 1, 1, unit]
    new = X[100:400] + np.array([0, 0, 0, -1 if column == "always" else unit])
    exact = INVERSE[family](new @ draws.T).mean(axis=1)
    fit = reloaded(pmd.median(draws, X, family=family))
    assert fit.predictive(new, total=True)["mean"].item() == pytest.approx(exact.sum(), rel=0.025)
    assert fit.predictive(new)["mean"].values == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spread", [0.01, 0.001])
def test_a_mean_is_accurate_far_along_a_column_that_barely_varied(seed, spread):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(300), rng.normal(0, [1, spread], (300, 2))])
    draws = rng.normal([-3, 1, 0], [0.1, 0.1, 2], (4000, 3))
    new = np.array([[1, 0, x] for x in (-0.5, 0.25, 0.5, 0.75)])
    found = pmd.median(draws, X, family="poisson").predictive(new)["mean"].values
    assert found == pytest.approx(np.exp(new @ draws.T).mean(axis=1), rel=0.1)


def test_a_group_without_rows_has_an_accurate_total(rng):
    with pm.Model() as model:
        effect = pm.Normal("u", shape=40)[pm.Data("g", np.arange(390) % 39)]
        pm.Poisson("y", pm.math.exp(effect), observed=np.ones(390, int))
    u = rng.normal(0, np.append(np.full(39, 0.03), 1.2), (1, 3000, 40))
    fit = pmd.median(xr.Dataset({"u": (("chain", "draw", "group"), u)}), model=model)
    found = reloaded(fit).predictive({"g": [39]})["mean"].item()
    assert found == pytest.approx(np.exp(u[..., -1]).mean(), rel=0.02)


@pytest.mark.parametrize("family", INVERSE)
def test_an_ordinary_model_still_averages_few_draws(rng, family):
    age, flag = rng.uniform(20, 80, 3000), rng.integers(2, size=3000)
    X = np.column_stack([age**0, age, age**2, flag, rng.normal(size=3000)])
    draws = posterior_of(rng, X, np.array([-1, 0.01, 0, 0.3, 0.3]), family)
    assert pmd.median(draws, X, family=family).predictive(X[:1]).attrs["draws"] <= 32


def fit_of(rng, t, basis):
    """The fit of a Gaussian model whose design is ``basis(t)``, from its exact posterior."""
    with pm.Model() as model:
        design = basis(pm.Data("t", t))
        pm.Normal(
            "y", design @ pm.Normal("b", shape=int(design.shape[1].eval())), observed=0 * t.ravel()
        )
    X = design.eval()
    covariance = np.linalg.inv(X.T @ X / 0.04 + np.eye(X.shape[1]))
    draws = rng.multivariate_normal(np.zeros(X.shape[1]), covariance, (1, 200))
    return pmd.median(xr.Dataset({"b": (("chain", "draw", "k"), draws)}), model=model)


@pytest.mark.parametrize("c", [1.2, 1.5])
def test_a_row_past_the_boundary_of_an_hsgp_is_unfamiliar(rng, c):
    def scaled(t):
        waves, scales = pm.gp.HSGP(m=[8], c=c, cov_func=pm.gp.cov.ExpQuad(1, 1.5)).prior_linearized(
            t
        )
        return waves * scales

    t = np.linspace(0, 10, 80)[:, None]
    fit, far = fit_of(rng, t, scaled), 5 + 5 * c * np.array([[1.0], [-1], [1.5], [2], [4], [-4]])
    for model in (fit, reloaded(fit)):
        assert model.predictive({"t": far})["unfamiliar"].all()
        assert not model.predictive({"t": t})["unfamiliar"].any()
        assert pmd.monitor(model, {"t": far}).loc["unfamiliar", "new"] == 1
    assert not fit.predictive()["unfamiliar"].any()


@pytest.mark.parametrize("trend", [False, True])
def test_a_seasonal_forecast_is_familiar_just_past_the_data(rng, trend):
    def basis(t):
        waves = [f(2 * np.pi * k * t / 12) for k in (1, 2) for f in (pm.math.sin, pm.math.cos)]
        return pm.math.stack([*waves, *[t / 48] * trend], axis=1)

    fit = reloaded(fit_of(rng, np.arange(48.0), basis))
    assert not fit.predictive({"t": np.arange(60.0)})["unfamiliar"].any()
    assert fit.predictive({"t": [-100.0, 200.0]})["unfamiliar"].all()


def test_a_far_input_is_unfamiliar_in_a_model_that_only_pymc_can_work_out(rng):
    fit = fit_of(
        rng, np.linspace(-3, 3, 40), lambda t: pm.math.erfinv(pm.math.tanh(t) / 2)[:, None]
    )
    assert fit.predictive({"t": [0.0, 4, 30]})["unfamiliar"].tolist() == [False, False, True]
    assert not fit.predictive()["unfamiliar"].any()


def test_an_exposure_has_no_range(rng):
    rows = pd.DataFrame({"x": rng.normal(size=60), "days": rng.uniform(1, 2, 60), "y": 1})
    fit = formula_fit("y ~ np.tanh(x) + offset(np.log(days))", rows, "poisson")
    new = pd.DataFrame({"x": [0, 0, 40.0], "days": [1, 900, 1.0]})
    for X in (new, dd.from_pandas(new, npartitions=2)):
        assert fit.predictive(X)["unfamiliar"].tolist() == [False, False, True]


@given(st.integers(0, 2**32), st.integers(5, 60), st.sampled_from([1e-6, 1, 1e9]))
def test_a_range_holds_every_row_and_does_not_follow_the_last_one(seed, n_rows, unit):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.standard_t(2, n_rows + 5)) * unit + rng.choice([0, 100]) * unit
    draws = np.column_stack([rng.normal(size=20), rng.normal(size=20) * 1e-12 / unit])
    fit = pmd.median(draws, pd.DataFrame({"one": 1.0, "x": x}), family="gaussian")
    fit.save(file := io.StringIO())
    low, high = json.loads(file.getvalue())["profile"]["ranges"]["x"]
    assert low < x[0] and x[-1] < high and not fit.predictive()["unfamiliar"].any()
    # Both ends are multiples of a power of two that is over half the gap to the fifth row.
    step = 2 ** np.floor(np.log2(max(x[-1] - x[-5], np.ptp(x) / 4)))
    assert low % step == high % step == 0
    far = pd.DataFrame({"one": 1.0, "x": [x[0] - 2 * np.ptp(x), x[-1] + 2 * np.ptp(x)]})
    assert fit.predictive(far)["unfamiliar"].all()
