"""A Student t has no mean unless nu exceeds 1. Its location is given in place of it."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.model.term_models import reloaded

ROWS = pd.DataFrame({"x": np.linspace(-1, 1, 400)})


def student(rng, nu, least=None):
    """A fit, and each row's average location. ``least`` is the least of 1,000 draws of nu."""
    draws = {"a": rng.normal(1, 0.01, 1000), "b": rng.normal(2, 0.01, 1000)}
    with pm.Model() as model:
        x = pm.Data("x", ROWS["x"])
        mu = pm.Normal("a") + pm.Normal("b") * x
        pm.StudentT("y", nu=nu(x), mu=mu, sigma=1, observed=ROWS["x"])
    if least is not None:
        draws["nu"] = np.append(rng.uniform(2, 9, 999), least)
    trace = xr.Dataset({name: (("chain", "draw"), x[None]) for name, x in draws.items()})
    return pmd.median(trace, model=model), draws["a"].mean() + draws["b"].mean() * ROWS["x"]


def test_the_outcomes_of_a_cauchy_are_tested_by_their_location(rng):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("b") * pm.Data("x", ROWS["x"]), 1, observed=ROWS["x"])
    trace = xr.Dataset({"b": (("chain", "draw"), rng.normal(2, 0.01, (2, 200)))})
    fit, y = pmd.median(trace, model=model), 2 * ROWS["x"] + rng.standard_cauchy(400)
    for outcomes, changed in ((y, False), (y + 1, True), (4 * y - 6 * ROWS["x"], True)):
        assert pmd.monitor(fit, ROWS, outcomes).attrs["alert"] == changed
        pmd.report(fit, page := io.StringIO(), ROWS, outcomes)
        assert ('class="verdict no"' in page.getvalue()) == changed


def free(x):
    return pm.Gamma("nu", 2, 0.1)


@pytest.mark.parametrize(
    ("nu", "least"),
    [(lambda x: 1, None), (lambda x: 0.5, None), (free, 0.9), (lambda x: 1 + x**2 / 2 + x, None)],
)
def test_the_location_takes_the_place_of_a_mean_that_does_not_exist(rng, tmp_path, nu, least):
    fit, location = student(rng, nu, least)
    assert "rmse" not in pmd.compare(fit, ROWS, location)
    for model in (fit, reloaded(fit, tmp_path)):
        with pytest.warns(UserWarning, match="no mean"):
            table, total = model.predictive(ROWS), model.predictive(ROWS, total=True)
        assert table["mean"].isna().all() and total["mean"].isna().all()
        assert_allclose(table["location"], location, atol=1e-6)
        assert_allclose(total["location"], location.sum())
        assert (table["eti89_lb"] < location).all() and (location < table["eti89_ub"]).all()
        assert "expected" not in model.to_sql("t")
        with pytest.raises(ValueError, match="no mean"):
            model.to_onnx(tmp_path / "fit.onnx", outputs=["expected"])


@pytest.mark.parametrize(("nu", "least"), [(lambda x: 1.5, None), (free, 1.01)])
def test_a_mean_that_exists_is_given(rng, tmp_path, nu, least):
    fit, location = student(rng, nu, least)
    assert_allclose(reloaded(fit, tmp_path).predictive(ROWS)["mean"], location, atol=1e-6)
    assert "expected" in fit.to_sql("t") and "rmse" in pmd.compare(fit, ROWS, location)


def test_outcomes_without_a_mean_are_watched_by_their_location(rng):
    fit, location = student(rng, lambda x: 1)
    y = location + rng.standard_cauchy(400)
    y[0] = 1e6
    table = pmd.monitor(fit, ROWS, y)
    assert not table.attrs["alert"] and table.loc["outcome", "new"] == pytest.approx(1, abs=0.3)
    assert pmd.monitor(fit, ROWS, y + 1).attrs["alert"]
    with pytest.warns(UserWarning, match="no mean"):
        seen = fit.predictive(ROWS[:3], 0.5, kind="response")
    assert seen["mean"].isna().all()
    assert_allclose(seen["eti50_ub"], location[:3] + 1, atol=0.01)
