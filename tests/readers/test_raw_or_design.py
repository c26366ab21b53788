"""Raw rows are never silently read as design columns, nor a fit as a point with other settings."""

import bambi as bmb
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.problems import prior_trace

RNG = np.random.default_rng(3)
RAW = pd.DataFrame(RNG.uniform(1, 5, (20, 2)), columns=["age", "dose"])
Y = RNG.normal(size=20)


def matrix(change, dims=("row", "feature")):
    return change(pm.Data("X", RAW, dims=dims)) @ pm.Normal("b", dims="feature")


def vectors(change):
    return pm.Normal("u") * pm.Data("age", RAW["age"]) + pm.Normal("v") * change(
        pm.Data("dose", RAW["dose"])
    )


def fitted(predictor):
    with pm.Model(coords={"feature": list(RAW)}) as model:
        pm.Normal("y", pm.Normal("a") + predictor(), observed=Y)
    return pmd.median(prior_trace(model), model=model)


def reloaded(fit, folder):
    fit.save(folder / "fit.json")
    return pmd.load(folder / "fit.json")


TRANSFORMED = {
    "scaled": lambda: matrix(lambda X: (X - 3) / 2),
    "no dims": lambda: matrix(pm.math.log, None),
    "swapped": lambda: matrix(lambda X: X[:, ::-1]),
    "unchanged in training": lambda: matrix(abs),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_matrix_that_the_model_transforms(tmp_path, name):
    fit = fitted(TRANSFORMED[name])
    new = -RAW if name == "unchanged in training" else RAW
    loaded, expected, design = (
        reloaded(fit, tmp_path),
        fit.predict({"X": new}),
        fit.design({"X": new}),
    )
    with pytest.raises(ValueError, match=r"could be new 'X' or design columns.*raw=True"):
        fit.predict(new)
    for rows in (new, new.to_numpy()):
        assert_allclose(fit.predict(rows, raw=True), expected)
    for rows in (new, new.to_numpy(), dict(new), new.iloc[0], dd.from_pandas(new, 2)):
        with pytest.warns(UserWarning, match="If it holds raw rows the result is wrong"):
            loaded.predict(rows)
    for rows, raw in (({"X": new}, None), (new, True), (new.to_numpy(), True)):
        assert_allclose(loaded.predict(rows, raw=raw), expected)
    for each in (fit, loaded):
        assert_allclose(each.predict(design[3:]), expected[3:])
        assert_allclose(each.predict(design.to_numpy(), raw=False), expected)
        assert_allclose(each.predict(pd.DataFrame(dict(design)), raw=False), expected)
        with pytest.warns(UserWarning, match="cannot tell raw rows"):
            assert_allclose(each.to_sklearn().predict(design), expected)
    with pytest.raises(ValueError, match="not raw"):
        fit.predict(design, raw=True)


@pytest.mark.parametrize("dims", [("row", "feature"), None])
def test_columns_that_are_the_raw_ones_never_warn(tmp_path, dims):
    fit = fitted(lambda: matrix(lambda X: X, dims))
    loaded = reloaded(fit, tmp_path)
    for raw in (None, True, False):
        assert_allclose(fit.predict(RAW, raw=raw), fit.predict())
        for rows in (RAW.iloc[:, ::-1], RAW.to_numpy(), dict(RAW)):
            assert_allclose(loaded.predict(rows, raw=raw), fit.predict())
    assert_allclose(fit.to_sklearn().predict(RAW), fit.predict())


def test_vectors_whose_coefficients_have_other_names(tmp_path):
    fit = fitted(lambda: vectors(pm.math.log))
    loaded, columns = reloaded(fit, tmp_path), {"u": RAW["age"], "v": np.log(RAW["dose"])}
    assert_allclose(loaded.predict(columns), fit.predict(RAW))
    assert_allclose(loaded.predict(RAW), fit.predict())
    with pytest.warns(UserWarning, match="makes from"):
        loaded.predict(RAW.to_numpy())
    plain = fitted(lambda: vectors(lambda x: x))
    assert_allclose(reloaded(plain, tmp_path).predict(RAW.to_numpy()), plain.predict())


def test_a_coefficient_named_as_its_raw_column(tmp_path):
    fit = fitted(lambda: pm.Normal("dose") * pm.math.log(pm.Data("dose_data", RAW["dose"])))
    with pytest.warns(UserWarning, match="makes from 'dose_data'"):
        reloaded(fit, tmp_path).predict(RAW)


def formula_fit(formula, terms):
    model = bmb.Model(formula, RAW.assign(y=Y))
    model.build()
    draws = {
        x: (("chain", "draw"), RNG.uniform(1, 2, (1, 40))) for x in ("Intercept", "sigma", *terms)
    }
    return model, xr.Dataset(draws)


def test_a_formula(tmp_path):
    model, trace = formula_fit("y ~ age + scale(dose)", ["age", "scale(dose)"])
    fit = pmd.median(trace, model=model)
    loaded, columns = reloaded(fit, tmp_path), fit.design()
    assert_allclose(loaded.predict(dict(columns)), fit.predict(RAW, raw=True))
    assert_allclose(fit.predict(columns.to_numpy(), raw=False), fit.predict())
    assert_allclose(loaded.predict(RAW), fit.predict())
    with pytest.raises(ValueError, match="Raw rows need"):
        fit.predict(dict(columns), raw=True)
    with pytest.warns(UserWarning, match="makes from 'age', 'dose'"):
        loaded.predict(RAW.to_numpy())
    with pytest.warns(UserWarning, match="cannot tell raw rows"):
        fit.to_sklearn()

    model, trace = formula_fit("y ~ age + dose", list(RAW))
    fit = pmd.median(trace, model=model)
    for rows in (RAW, RAW.to_numpy()):
        assert_allclose(reloaded(fit, tmp_path).predict(rows, raw=True), fit.predict())
    assert_allclose(fit.to_sklearn().predict(RAW), fit.predict())
    backwards = pd.Series(fit.predict())[::-1]
    assert pmd.compare(trace, model=model, y=backwards, map_point=fit)["rmse"].iloc[0] < 1e-9


DRAWS, X = RNG.normal([2, -1], 0.3, (2, 50, 2)), RAW - 3
USUAL = {"family": "bernoulli", "classes": ["no", "yes"]}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"threshold": 0.05}, "threshold 0.05.*threshold 0.5"),
        ({"link": "probit"}, "probit link.*logit link"),
        ({"family": "gaussian", "classes": None}, "gaussian family"),
        ({"classes": ["yes", "no"]}, "classes 'yes', 'no'"),
        ({"offset": 1.5}, "offset 1.5"),
        ({"X": X.iloc[:, ::-1]}, "columns 'dose', 'age'"),
    ],
)
def test_a_fit_with_other_settings_as_a_point(tmp_path, setting, message):
    trace = {"b": DRAWS}
    own = {"X": X, **USUAL, **setting}
    other, fit = pmd.median(trace, **own), pmd.median(trace, X, **USUAL)
    for point in (other, reloaded(other, tmp_path)):
        for use in (
            lambda x: pmd.depth(fit, x),
            lambda x: pmd.compare(fit, points={"old": x}),
            lambda x: pmd.median(trace, X, map_point=x, **USUAL),
        ):
            with pytest.warns(UserWarning, match=message):
                use(point)
        assert pmd.depth(trace, point=point, **own) == other.depth
