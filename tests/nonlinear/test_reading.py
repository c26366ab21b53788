"""Graphs and functions as predictors: their rows, their parameters and their refusals."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pmdepth as pmd
from pmdepth.readers.pymc.optimum import prior_scales
from tests.nonlinear.curves import CASES, GROUP, SAMPLES, TABLE, N, X, Y, trace_of

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]can")
NEW = {"x": np.array([0.5, 7, 2]), "g": np.array([4, 0, 2]), "table": TABLE[:3] + 1}


@pytest.mark.parametrize("name", [x for x in CASES if x != "constant_rows"])
def test_new_rows_get_the_model_s_own_values(name):
    case = CASES[name]()
    fit, new = case.fit(), {x: NEW[x] % 4 if name + x == "zero_sumg" else NEW[x] for x in case.rows}
    expected = case.at(fit.coef, new)
    assert_allclose(fit.linear_predictor(new), expected, atol=1e-9)
    if "table" not in new:
        frame = pd.DataFrame(new, index=list("cab")).assign(spare="text")
        assert_allclose(fit.linear_predictor(frame.iloc[:, ::-1]), expected, atol=1e-9)
        assert_allclose(fit.linear_predictor(frame.to_dict("records")[0]), expected[:1], atol=1e-9)
        assert list(pmd.depth(fit, frame, pointwise=True).index) == list("cab")


@pytest.mark.parametrize("name", ["ridge", "change_point", "simplex_and_order"])
def test_pymc_takes_the_median_as_a_draw(name):
    case = CASES[name]()
    fit = case.fit()
    point = fit.to_posterior()["posterior"]
    assert set(point.data_vars) == set(case.draws)
    values = {x: point[x].values[0, 0] for x in fit.coef}
    mean = pm.do(case.model, values)["y"].owner.inputs[2]
    assert_allclose(mean.eval(), fit.predict())


def test_averages_are_over_the_draws():
    case = CASES["guessing"]()
    each = special.expit(case.each({"x": NEW["x"]}))
    assert_allclose(case.fit().predict_proba({"x": NEW["x"]})[:, 1], each.mean(axis=0), atol=0.01)


def test_naming_the_mean_reads_the_same_model():
    case = CASES["ridge"]()
    named, plain = case.fit(predictor="eta"), case.fit()
    assert named.family == "gaussian"
    assert_allclose(named.vector, plain.vector)


def test_any_vector_may_be_named_and_labels_may_switch(rng):
    grid = np.r_[-5:-3:5j, 3:5:5j]
    with pm.Model() as model:
        centres = pm.Normal("centres", shape=2)
        pm.NormalMixture("y", [0.5, 0.5], centres, 1, observed=np.r_[Y - 2, Y + 2])
        gaps = pm.Data("grid", grid)[:, None] - centres
        pm.Deterministic("log_density", pt.logsumexp(-(gaps**2) / 2, axis=1))
    centres = rng.normal([-2, 2], 0.2, (*SAMPLES, 2))
    centres[1] = centres[1, :, ::-1]
    fit = pmd.median(trace_of({"centres": centres}), model=model, predictor="log_density")
    assert_allclose(np.sort(fit.vector), [-2, 2], atol=0.1)
    table = pmd.compare(fit)
    assert table.loc["mean", "depth"] == 0 and table.loc["map", "depth"] > 0
    assert table.attrs["ship"][:1] == ["predicate_median"], table


def test_the_map_is_pymc_s():
    t = np.linspace(0, 8, 25)
    y = 4 * np.tanh(0.4 * t) + 0.2 * np.random.default_rng(1).normal(size=25)
    with pm.Model() as model:
        pm.Normal("y", pm.LogNormal("a") * pt.tanh(pm.LogNormal("b") * t), 0.2, observed=y)
        expected = pm.find_MAP(progressbar=False, **{"return_raw": False})
    logs = np.random.default_rng(0).normal(np.log([4, 0.4]), 0.05, (*SAMPLES, 2))
    table = pmd.summary({"a": np.exp(logs[..., 0]), "b": np.exp(logs[..., 1])}, model=model)
    assert_allclose(table["map"], [expected["a"], expected["b"]], rtol=1e-3)


@pytest.mark.parametrize(("name", "held"), [("flipped_network", []), ("groups", ["s"])])
def test_the_map_holds_the_scales_of_priors_and_nothing_else(name, held):
    case = CASES[name]()
    density = case.fit()._data.model.density
    assert prior_scales(density, density.draws(), N).held == held


def test_other_data_are_used_or_refused():
    case = CASES["standardised"]()
    fit, new = case.fit(), {"x": NEW["x"], "top": 5.0}
    assert_allclose(fit.predict(new), case.at(fit.coef, new))
    unchanged = new | {"top": 2.0}
    for rows in (unchanged, pd.DataFrame(unchanged)):
        assert_allclose(fit.predict(rows), case.at(fit.coef, unchanged))
    with pytest.raises(ValueError, match="'top'"):
        fit.predict(pd.DataFrame(new).assign(top=[1.0, 2, 3]))


@pytest.mark.parametrize("bad", [{"g": 5}, {"g": -1}, {"x": np.nan}])
def test_a_row_without_a_value_is_refused_or_blank(bad):
    case = CASES["groups"]()
    fit, rows = case.fit(), pd.DataFrame({"g": [1, 2, 3], "x": 1.0}, index=[7, 8, 9])
    expected = fit.predict(rows) * [1, np.nan, 1]
    rows.loc[8, list(bad)] = list(bad.values())
    with pytest.raises(ValueError, match=r"unseen group|NaN"):
        fit.predict(rows)
    assert_allclose(fit.predict(rows, errors="coerce"), expected)
    assert pmd.depth(fit, rows, errors="coerce") == pmd.depth(fit, rows.drop(8))


def test_rows_that_are_constants_cannot_be_replaced():
    with pytest.raises(ValueError, match=r"pm\.Data"):
        CASES["constant_rows"]().fit().predict({"x": X})


def test_what_needs_a_design_is_refused():
    case = CASES["ridge"]()
    fit = case.fit()
    calls = [lambda: case.fit(max_terms=1), fit.explain, fit.on_design, fit.design]
    calls += [lambda: pmd.guarantees(fit), lambda: pmd.sample_size(fit)]
    for call in [*calls, lambda: pmd.plot_terms(fit, backend="none")]:
        with pytest.raises(ValueError, match="not linear"):
            call()


def test_a_latent_value_for_each_row_points_to_the_votes(rng):
    with pm.Model() as model:
        f = pm.Normal("f", pm.Data("x", X), shape=N)
        pm.Normal("y", pt.tanh(pm.Normal("b") * f), 1, observed=Y)
    draws = {"f": rng.normal(size=(*SAMPLES, N)), "b": rng.normal(size=SAMPLES)}
    with pytest.raises(ValueError, match="median_from_votes"):
        pmd.median(draws, model=model)


def test_so_does_a_latent_gaussian_process(rng):
    with pm.Model() as model:
        process = pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, pm.HalfNormal("length")))
        pm.Normal("y", process.prior("f", pm.Data("x", X[:, None])), 1, observed=Y)
    draws = {"f_rotated_": rng.normal(size=(*SAMPLES, N)), "length": rng.lognormal(size=SAMPLES)}
    with pytest.raises(ValueError, match="median_from_votes"):
        pmd.median(draws, model=model)


def growth(p, rows):
    return p["top"] * np.tanh(p["rate"][rows["g"]] * rows["x"])


@pytest.fixture
def draws(rng):
    top, rate = rng.lognormal(1, 0.2, SAMPLES), rng.lognormal(-1, 0.3, (*SAMPLES, 5))
    return {"log_lik": np.full((*SAMPLES, 4000), np.nan), "top": top, "rate": rate}


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_function_gets_what_it_reads_and_rows_in_the_fit_s_form(draws, form):
    rows, seen = form({"x": X, "g": GROUP}), set()

    def watched(p, rows):
        seen.add(type(rows))
        return growth(p, rows)

    fit = pmd.median(draws, rows, predictor=watched, family="gaussian", y=Y)
    assert list(fit.coef) == ["top", "rate"]
    new = {"x": NEW["x"], "g": NEW["g"]}
    expected = growth({name: x.values for name, x in fit.coef.items()}, new)
    for given in (new, pd.DataFrame(new), pd.DataFrame(new).to_dict("records")):
        assert_allclose(fit.predict(given), expected)
    assert_allclose(fit.predict({"x": 0.5, "g": 4}), expected[:1])
    assert seen == {form}
    rmse = np.sqrt(np.mean((fit.predict() - Y) ** 2))
    assert pmd.compare(fit).loc["predicate_median", "rmse"] == pytest.approx(rmse)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), expected)
    with pytest.raises(ValueError, match="could not read"):
        fit.predict({"x": [1.0]})


def test_an_array_of_draws_gives_the_function_a_vector(rng):
    draws = rng.normal([2, 0.5], 0.1, (400, 2))
    fit = pmd.median(draws, X, predictor=lambda p, x: p[0] * np.sin(p[1] * x), family="bernoulli")
    assert_allclose(
        fit.linear_predictor([1.0, 2]), fit.vector[0] * np.sin(fit.vector[1] * np.r_[1, 2])
    )


def test_rows_that_depend_on_each_other_are_computed_together(draws):
    def running(p, x):
        return np.cumsum(np.tanh(x / p["top"]))

    fit = pmd.median(draws, X, predictor=running, family="gaussian", delta=0.1)
    each = np.tanh(X / draws["top"].reshape(-1, 1)).cumsum(axis=1)
    assert_allclose(fit.predict(), np.median(each, axis=0), rtol=2e-3)
    assert_allclose(fit.predictive()["mean"], each.mean(axis=0), rtol=0.02)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, x: x, "no parameter"),
        (lambda p, x: x + 0 * p["top"], "no parameter"),
        (lambda p, x: np.log(x - 1) * p["top"], "NaN"),
        (lambda p, x: np.log(p["top"] - 2.2) * x, "NaN"),
        (lambda p, x: p["top"], "shape"),
        (lambda p, x: np.outer(x, p["rate"]), "shape"),
        (lambda p, x: p["nope"] * x, "'nope'"),
        (lambda p, x: p["log_lik"][0] * x, "limit"),
    ],
)
def test_a_function_that_cannot_serve_is_refused(draws, function, message):
    with pytest.raises(ValueError, match=message):
        pmd.median(draws, X, predictor=function, family="gaussian")
