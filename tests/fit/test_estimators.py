"""Any row of compare that is one model predicts and ships as the median does."""

import hashlib
import io
import json
import pickle

import duckdb
import numpy as np
import onnx
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import pmdepth as pmd
from tests.problems import prior_trace

NAMES = ["predicate_median", "map", "best_draw", "mean", "marginal_median"]


@pytest.fixture
def skewed(rng):
    rows = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc"), index=np.arange(60) * 2)
    return rng.gamma(2, size=(2, 200, 3)) * [1, -1, 0.5], rows


def reloaded(model):
    model.save(file := io.BytesIO())
    return pmd.load(io.BytesIO(file.getvalue())), json.loads(file.getvalue())


def depths_by_row(draws, rows, vector):
    votes = rows.to_numpy() @ draws.reshape(-1, 3).T > 0
    return pd.Series((votes == (rows.to_numpy() @ vector > 0)[:, None]).mean(axis=1), rows.index)


@pytest.mark.parametrize("delta", [0, 0.05])
@pytest.mark.parametrize("name", NAMES[1:])
def test_an_estimator_has_its_own_vector_and_its_depth_by_the_definition(skewed, name, delta):
    draws, rows = skewed
    density = -((draws - 1) ** 2).sum(axis=2)
    trace = {
        "posterior": xr.Dataset({"beta": (("chain", "draw", "k"), draws)}),
        "sample_stats": xr.Dataset({"lp": (("chain", "draw"), density)}),
    }
    mode = [1.0, -1.0, 0.5] if name == "map" else None
    fit = pmd.median(trace, rows, coef="beta", family="bernoulli", delta=delta, map_point=mode)
    flat, model = draws.reshape(-1, 3), fit.estimator(name)
    vector = {
        "map": mode,
        "best_draw": flat[density.argmax()],
        "mean": flat.mean(axis=0),
        "marginal_median": np.median(flat, axis=0),
    }[name]
    assert_allclose(model.vector, vector)
    each, aside = depths_by_row(draws, rows, vector), int(60 * delta)
    assert model.depth == pytest.approx(np.sort(each)[aside]) == pmd.depth(model)
    assert_allclose(each[list(model.set_aside)], np.sort(each)[:aside])
    assert_allclose(pmd.depth(model, rows[:9], pointwise=True), each.iloc[:9])
    assert model.exact == (fit.exact and model.depth == pytest.approx(fit.depth))
    assert (model.name, model.delta) == (name, delta)
    assert isinstance(model, pmd.LinearModel) and not isinstance(model, pmd.PredicateMedian)


def test_it_ships_its_own_labels_with_the_probabilities_of_the_posterior(skewed, tmp_path):
    draws, rows = skewed
    fit = pmd.median(draws, rows, family="bernoulli")
    mean, eta = fit.estimator("mean"), rows.to_numpy() @ draws.mean(axis=(0, 1))
    loaded, content = reloaded(mean)
    assert content["estimator"] == loaded.name == "mean" and loaded.depth == mean.depth
    assert reloaded(fit)[0].name == "predicate_median"
    for model in (mean, loaded, mean.on_design(), fit.on_design().estimator("mean")):
        assert model.name == "mean" and "median" not in repr(model).lower()
        assert_allclose(model.linear_predictor(rows), eta)
        assert_array_equal(model.predict_proba(rows), fit.predict_proba(rows))
        assert_allclose(model.explain(rows).sum(axis=1), eta)
        assert not pmd.monitor(model, rows).attrs["alert"]
    query = loaded.to_sql("rows")
    with duckdb.connect() as database:
        database.from_df(rows).create("rows")
        assert_allclose(database.sql(query).df()["linear_predictor"], eta)
    assert "mean" in query.splitlines()[0]
    assert_array_equal(mean.to_sklearn().predict(rows), eta > 0)
    mean.to_onnx(tmp_path / "mean.onnx")
    assert onnx.load(tmp_path / "mean.onnx").graph.name == "mean"
    assert_array_equal(pickle.loads(pickle.dumps(mean)).predict(), eta > 0)


def test_the_tables_of_an_estimator_are_those_of_its_fit(skewed):
    fit = pmd.median(*skewed, family="bernoulli")
    mean = fit.estimator("mean")
    assert mean.estimator("predicate_median") is fit.estimator("predicate_median") is fit
    for table in (pmd.compare, pmd.summary, pmd.contested, pmd.risk, pmd.guarantees):
        pd.testing.assert_frame_equal(table(mean), table(fit))
    table = pmd.compare(fit, points={"live": mean, "loaded": reloaded(mean)[0]})
    assert table.loc[["mean", "live", "loaded"], "depth"].tolist() == [mean.depth] * 3


def test_its_report_describes_its_own_file(skewed):
    fit = pmd.median(*skewed, family="bernoulli")
    pmd.report(mean := fit.estimator("mean"), page := io.StringIO())
    for model in (mean, fit):
        model.save(file := io.BytesIO())
        assert (hashlib.sha256(file.getvalue()).hexdigest() in page.getvalue()) == (model is mean)


def test_beside_a_small_model_the_others_have_all_the_terms_and_the_full_posterior(skewed):
    draws, rows = skewed
    full, small = (pmd.median(draws, rows, family="bernoulli", max_terms=x) for x in (None, 2))
    for name, same in [("full_median", full), ("mean", full.estimator("mean"))]:
        model = small.estimator(name)
        assert model.terms is None and (model.depth, model.exact) == (same.depth, same.exact)
        assert_allclose(model.vector, same.vector)
        assert_array_equal(model.predict_proba(rows), full.predict_proba(rows))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *[(x, "not one model") for x in ("vote", "posterior")],
        *[(x, "marginal_median") for x in ("Mean", "full_median")],
        ("map", "map_point="),
        ("best_draw", "log density"),
    ],
)
def test_what_is_not_a_model_of_this_fit_is_refused(skewed, name, cause):
    with pytest.raises(ValueError, match=cause):
        pmd.median(*skewed, family="bernoulli").estimator(name)


@pytest.mark.slow
def test_pymc_predicts_with_an_estimator(rng):
    x = rng.normal(size=30)
    with pm.Model() as model:
        p = pm.math.sigmoid(pm.Normal("a") + pm.Normal("b") * pm.Data("x", x))
        pm.Bernoulli("y", pm.Deterministic("p", p), observed=x > 0)
    trace = prior_trace(model)
    mean = pmd.median(trace, model=model).estimator("mean")
    a, b = (float(trace["posterior"][name].mean()) for name in "ab")
    draw = pm.compute_deterministics(mean.to_posterior()["posterior"], model=model)
    assert_allclose(draw["p"].to_numpy().ravel(), expit(a + b * x))
    assert_allclose(reloaded(mean)[0].linear_predictor({"x": [2.0]}), a + 2 * b)
