"""A value that rows bring for data of the groups, or for a single number, is used or refused."""

from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pmdepth as pmd
from tests.export.builders import reloaded
from tests.export.engines import check
from tests.problems import prior_trace

PRICE, REGION = np.array([1.1, 0.0, 2.7, -0.4]), np.array([1, 0, 0, 1])
COORDS = {"shop": list("abcd"), "trait": ["area", "staff"]}


def price():
    return pm.Data("price", PRICE, dims="shop")


def centred(mean):
    return pm.Normal("e", mean, dims="shop")


def traits():
    table = pm.Data("traits", np.c_[PRICE, PRICE**2], dims=("shop", "trait"))
    return table @ pm.Normal("c", dims="trait")


def by_region():
    return (pm.Normal("c") * pm.Data("tax", [0.2, 0.3]))[pm.Data("region", REGION)]


#: A predictor of the shop and of x, a column of fixed data, and its value for each shop.
MODELS = {
    "covariate": (lambda g, x: pm.Normal("c") * price()[g], "price", PRICE),
    "inside": (lambda g, x: (pm.Normal("c") * price() + centred(0))[g], "price", PRICE),
    "prior": (lambda g, x: centred(pm.Normal("c") * price())[g], "price", PRICE),
    "matrix": (lambda g, x: traits()[g], "staff", PRICE**2),
    "nested": (lambda g, x: centred(by_region())[g], "tax", np.array([0.2, 0.3])[REGION]),
    "nesting": (lambda g, x: centred(by_region())[g], "region", REGION),
    "number": (lambda g, x: centred(0)[g] * pm.Data("unit", 2.5) * x, "unit", np.full(4, 2.5)),
    "untranslated": (lambda g, x: pm.Normal("c") * pt.erfcx(price()[g] * x), "price", PRICE),
}


@cache
def fitted(name):
    rng, (predictor, column, values) = np.random.default_rng(0), MODELS[name]
    with pm.Model(coords=COORDS) as model:
        g, x = pm.Data("g", np.arange(24) % 4), pm.Data("x", rng.normal(size=24))
        eta = pm.Normal("b") * x + predictor(g, x)
        pm.Normal(
            "y", eta, pm.Data("noise", 1.0) if name == "number" else 1, observed=x.get_value()
        )
    rows = pd.DataFrame({"g": [3, 1, 0, 2, 2, 0, 1, 3], "x": rng.normal(size=8)})
    return pmd.median(prior_trace(model), model=model), rows, column, values[rows.g]


FORMS = {
    "table": lambda rows: rows,
    "dict": lambda rows: rows.to_dict("list"),
    "records": lambda rows: rows.to_dict("records"),
    "dask table": lambda rows: dd.from_pandas(rows, npartitions=2),
    "dask dict": lambda rows: {x: da.from_array(rows[x].to_numpy(), chunks=4) for x in rows},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_column_may_only_repeat_the_training_values(name):
    fit, rows, column, values = fitted(name)
    expected, ways = fit.predict(rows), [fit.predict]
    if name != "untranslated":
        ways += [reloaded(fit).predict, fit.to_sklearn().predict]
    for predict in ways:
        for form in FORMS.values():
            same = form(rows.assign(**{column: values.astype(np.float32)}))
            np.testing.assert_allclose(predict(same), expected)
            with pytest.raises(ValueError, match=repr(column)):
                np.asarray(predict(form(rows.assign(**{column: values + (rows.index == 5)}))))


@pytest.mark.parametrize("name", ["covariate", "prior", "number"])
def test_a_record_may_only_repeat_the_training_values(name):
    fit, rows, column, values = fitted(name)
    record = rows.to_dict("records")[0]
    for model in (fit, reloaded(fit)):
        for form in (dict, pd.Series):
            assert model.predict(form(record | {column: values[0]})) == fit.predict(record)
            with pytest.raises(ValueError, match=repr(column)):
                model.predict(form(record | {column: values[0] + 1}))


def test_a_whole_new_array_is_used_only_where_the_live_predictor_has_it():
    fit, rows, *_ = fitted("covariate")
    new = rows.to_dict("list") | {"price": PRICE + 5}
    np.testing.assert_allclose(fit.predict(new), fit.predict(rows) + 5 * float(fit.coef["c"]))
    np.testing.assert_allclose(reloaded(fit).predict(new | {"price": PRICE}), fit.predict(rows))
    for model in (reloaded(fit), fitted("prior")[0]):
        with pytest.raises(ValueError, match="'price'"):
            model.predict(new)


def test_a_new_noise_is_not_ignored():
    fit, rows, *_ = fitted("number")
    for new in (rows.assign(noise=9.0), rows.to_dict("list") | {"noise": 9.0}):
        with pytest.raises(ValueError, match="'noise'"):
            fit.predictive(new, kind="response")


def test_a_new_group_s_own_covariate_is_not_ignored():
    rows = {"g": ["new", "newer"], "x": 0.0, "price": [3.0, np.nan]}
    found = reloaded(fitted("prior")[0]).predict(rows, new_groups="population", errors="coerce")
    assert np.isnan(found).tolist() == [True, False]


def test_a_rival_model_does_not_ignore_new_prices():
    fit, rows, *_ = fitted("covariate")
    other = fitted("matrix")[0]
    with pytest.raises(ValueError, match="'price'"):
        pmd.compare(other, rows.assign(price=9.0), rows.x, points={"old": reloaded(fit)})


@pytest.mark.parametrize("name", ["prior", "number"])
def test_an_export_is_blank_on_a_changed_value(engine, name):
    fit, rows, column, values = fitted(name)
    rows = rows.assign(g=np.array(COORDS["shop"])[rows.g])
    passed = rows.assign(**{column: values + np.array([0, 1, 0, 1e-5, np.nan, 0, 0, 0])})
    extra = {"noise": np.nan} if engine.dialect == "onnx" else {}
    found = check(engine, reloaded(fit), passed.assign(**extra), new_groups="population")
    assert np.flatnonzero(found["prediction"].isna()).tolist() == [1, 3]
    if engine.dialect != "onnx":
        assert check(engine, fit, rows)["prediction"].notna().all()
        assert check(engine, fit, rows.assign(**{column: "dear"}))["prediction"].isna().all()
