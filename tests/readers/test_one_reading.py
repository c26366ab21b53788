"""Rows are what the model was given, for a live fit, a loaded one and a model given as a point."""

import io

import bambi as bmb
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit

import pmdepth as pmd
from tests.problems import prior_trace
from tests.readers.bambi import models

RNG = np.random.default_rng(3)
ROWS = pd.DataFrame(RNG.uniform(1, 5, (20, 2)), columns=["age", "dose"])
Y = RNG.normal(size=20)


def matrix(change, dims=("row", "feature")):
    return change(pm.Data("X", ROWS, dims=dims)) @ pm.Normal("b", dims="feature")


def fitted(predictor, observe=lambda eta: pm.Normal("y", eta, observed=Y)):
    with pm.Model(coords={"feature": list(ROWS)}) as model:
        observe(pm.Normal("a") + predictor())
    return pmd.median(prior_trace(model), model=model)


def reloaded(fit):
    fit.save(file := io.BytesIO())
    return pmd.load(io.BytesIO(file.getvalue()))


def by_hand(fit, columns):
    return float(fit.coef["a"]) + np.asarray(columns) @ np.atleast_1d(fit.coef["b"])


CHANGES = {
    "none": (lambda X: X, lambda X: X),
    "scaled": (lambda X: (X - 3) / 2, lambda X: (X - 3) / 2),
    "squared": (pm.math.sqr, np.square),
    "swapped": (lambda X: X[:, ::-1], np.fliplr),
    "unchanged in training": (abs, abs),
}


@pytest.mark.parametrize(
    ("name", "dims"),
    [*((x, ("row", "feature")) for x in CHANGES), ("none", None), ("scaled", None)],
)
def test_a_matrix_is_read_as_the_model_was_given_it(name, dims):
    fit, new = fitted(lambda: matrix(CHANGES[name][0], dims)), -ROWS
    expected, design = by_hand(fit, CHANGES[name][1](new)), fit.design(new)
    backwards = new.iloc[:, ::-1]
    for model in (fit, reloaded(fit)):
        for rows in (backwards, {"X": backwards}, new.to_numpy(), dd.from_pandas(new, 2)):
            assert_allclose(np.asarray(model.predict(rows)), expected)
        assert_allclose(model.to_sklearn().predict(backwards), expected)
        assert_allclose(model.on_design().predict(design.iloc[:, ::-1]), expected)
        assert_allclose(model.on_design().to_sklearn().predict(design), expected)
        if name not in ("none", "swapped"):
            with pytest.raises(ValueError, match=r"design columns.*on_design\(\)"):
                model.predict(design)


@pytest.mark.parametrize("hold", [np.asarray, pytensor.shared])
def test_rows_that_the_model_transforms_and_does_not_name_need_on_design(hold):
    fit = fitted(lambda: pm.math.log(hold(ROWS.to_numpy())) @ pm.Normal("b", dims="feature"))
    for call in (lambda: fit.predict(ROWS), lambda: reloaded(fit), lambda: fit.to_sql("t")):
        with pytest.raises(ValueError, match=r"on_design\(\)"):
            call()
    assert_allclose(reloaded(fit.on_design()).predict(np.log(ROWS)), by_hand(fit, np.log(ROWS)))


def formula_fit(formula, rows, **draws):
    model = bmb.Model(formula, rows.assign(y=Y))
    model.build()
    draws = {x: (("chain", "draw"), RNG.normal(at, 0.2, (1, 40))) for x, at in draws.items()}
    return pmd.median(xr.Dataset(draws).assign(sigma=lambda x: x["Intercept"] ** 2), model=model)


def test_an_array_has_an_order_only_if_the_design_columns_are_the_inputs():
    plain = formula_fit("y ~ age + dose", ROWS, Intercept=1, age=1, dose=2)
    scaled = formula_fit("y ~ age + scale(dose)", ROWS, Intercept=1, age=1, **{"scale(dose)": 2})
    for load in (reloaded, lambda fit: fit):
        assert_allclose(load(plain).predict(ROWS.to_numpy()), plain.predict())
        with pytest.raises(TypeError, match="with 'age', 'dose'; got ndarray"):
            load(scaled).predict(ROWS.to_numpy())
        assert_allclose(load(scaled).on_design().predict(scaled.design().values), scaled.predict())


CENSORED = np.arange(20) % 3 == 0


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("mask", [lambda: CENSORED, lambda: pm.Data("censored", CENSORED)])
def test_a_regression_behind_a_mask_is_of_all_its_rows(mask):
    def observe(eta):
        censored = mask()
        pm.Normal("y", eta[~censored], observed=Y[~CENSORED])
        pm.Potential("tail", pm.logcdf(pm.Normal.dist(-eta[censored]), -Y[CENSORED]))

    fit = fitted(lambda: pm.Normal("b") * pm.Data("age", ROWS["age"]), observe)
    expected = by_hand(fit, ROWS[["age"]])
    assert_allclose(fit.predict(), expected)
    assert_allclose(reloaded(fit).predict(ROWS[:7]), expected[:7])


def test_a_row_without_exposure_has_no_vote_and_a_mean_of_zero():
    def counts(exposure, age):
        with pm.Model() as model:
            rate = pm.math.exp(pm.Normal("a") + pm.Normal("b") * pm.Data("age", age))
            pm.Poisson("y", pm.Data("time", exposure) * rate, observed=np.zeros(len(age)))
        return model

    exposure, age = np.where(CENSORED, 0.0, 2.0), np.where(CENSORED, -9, ROWS["age"] / 5)
    trace = prior_trace(counts(exposure, age))["posterior"]
    fit = pmd.median(trace, model=counts(exposure, age))
    without = pmd.median(trace, model=counts(exposure[~CENSORED], age[~CENSORED]))
    assert fit.depth == without.depth
    for model in (fit, reloaded(fit)):
        rows = {"age": age, "time": exposure}
        assert (model.linear_predictor(rows)[CENSORED] == -np.inf).all()
        assert_allclose(model.predict(rows), exposure * np.exp(by_hand(fit, age[:, None])))
        assert (model.predictive(rows).iloc[CENSORED, :3] == 0).all(axis=None)


@pytest.mark.parametrize("n_rows", [20, 3])
def test_a_training_rows_own_effect_never_passes_to_a_new_row(n_rows):
    fit = fitted(lambda: pm.Normal("b") * pm.Data("age", ROWS["age"]) + pm.Normal("own", shape=20))
    new, own = ROWS[:n_rows], fit.coef["own"].values
    assert_allclose(fit.predict(), by_hand(fit, ROWS[["age"]]) + own)
    for model in (fit, reloaded(fit)):
        with pytest.raises(ValueError, match='new_groups="population"'):
            model.predict(new)
        found = model.predict(new, new_groups="population")
        assert_allclose(found, by_hand(fit, new[["age"]]) + own.mean())


@pytest.mark.filterwarnings("ignore:.*MAP")
def test_an_older_model_scores_the_rows_through_its_own_terms():
    old = reloaded(formula_fit("y ~ scale(dose)", ROWS * 2, Intercept=1, **{"scale(dose)": 2}))
    fit = formula_fit("y ~ age + scale(dose)", ROWS, Intercept=1, age=1, **{"scale(dose)": 2})
    table = pmd.compare(fit, points={"old": old})
    assert table.loc["old", "rmse"] == pytest.approx(np.mean((old.predict(ROWS) - Y) ** 2) ** 0.5)
    table = pmd.compare(fit, ROWS[:5], Y[:5], points={"old": old})
    assert table.loc["old", "rmse"] == pytest.approx(
        np.mean((old.predict(ROWS) - Y)[:5] ** 2) ** 0.5
    )
    with pytest.raises(ValueError, match="cannot score these rows"):
        pmd.compare(formula_fit("y ~ age", ROWS[["age"]], Intercept=1, age=1), points={"old": old})


@pytest.mark.parametrize("form", [pd.DataFrame, lambda rows: dd.from_pandas(rows, 2, sort=False)])
def test_the_options_for_rows_reach_a_model_that_is_a_point(form):
    model, trace, fit = models.fitted("y ~ scale(x) + (1|g)")
    new = form(models.NEW.assign(g=["new", *models.NEW["g"][1:]]))
    options = {"model": model, "new_groups": "population", "map_point": reloaded(fit)}
    assert_allclose(pmd.summary(trace, new, kind="stats", **options)["map"], fit.vector)
    pmd.plot_forest(trace, new, points={"old": fit}, backend="none", **options)


DRAWS, X = RNG.normal([2, -1], 0.3, (2, 50, 2)), ROWS - 3
USUAL = {"family": "bernoulli", "classes": ["no", "yes"]}


@pytest.mark.parametrize(
    "setting",
    [
        {"threshold": 0.05},
        {"link": "cloglog"},
        {"classes": ["yes", "no"]},
        {"offset": 1.5},
        {"X": X.iloc[:, ::-1]},
    ],
)
def test_a_model_with_other_settings_keeps_its_own_labels_as_a_point(setting):
    other = pmd.median({"b": DRAWS}, **{"X": X, **USUAL, **setting})
    fit, votes = (
        pmd.median({"b": DRAWS}, X, **USUAL),
        (expit(DRAWS @ X.T.values) > 0.5).mean((0, 1)),
    )
    support = np.where(other.predict(X) == "yes", votes, 1 - votes)
    for point in (other, reloaded(other)):
        assert pmd.depth(fit, point=point) == pytest.approx(support.min())
        assert (
            pmd.compare(fit, points={"old": point}).loc["old", "differs"] == (support < 0.5).sum()
        )


def test_a_model_of_another_kind_of_response_is_no_point():
    other = pmd.median({"b": DRAWS}, X, family="gaussian")
    with pytest.raises(ValueError, match="another kind of response"):
        pmd.depth(pmd.median({"b": DRAWS}, X, **USUAL), point=other)


def test_an_array_of_the_inputs_may_be_in_dask():
    fit = formula_fit("y ~ age + dose", ROWS, Intercept=1, age=1, dose=2)
    for rows in (ROWS.to_numpy(), da.from_array(ROWS.to_numpy(), chunks=(7, 2))):
        assert_allclose(np.asarray(fit.predict(rows)), fit.predict(ROWS))
