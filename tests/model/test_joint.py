"""Expected responses that rest on a second linear predictor, against SciPy's distributions."""

import io
import re
import sqlite3
from contextlib import closing

import bambi as bmb
import dask.dataframe as dd
import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import pmdepth as pmd
from tests.readers.bambi import models

RNG = np.random.default_rng(5)
TRAIN, NEW = (
    pd.DataFrame({"x": RNG.normal(size=n), "z": RNG.normal(size=n), "g": np.arange(n) % 3})
    for n in (40, 15)
)
exp, expit = pm.math.exp, pm.math.sigmoid

#: How to observe two linear predictors, and the expected response.
MODELS = {
    "zero-inflated counts": (
        lambda u, v, y: pm.ZeroInflatedPoisson("y", expit(v), exp(u), observed=y),
        lambda u, v: special.expit(v) * np.exp(u),
    ),
    "zero-inflated trials": (
        lambda u, v, y: pm.ZeroInflatedBinomial("y", expit(v), 1, expit(u), observed=y),
        lambda u, v: special.expit(v) * special.expit(u),
    ),
    "lognormal": (
        lambda u, v, y: pm.LogNormal("y", u, exp(v - 1), observed=y),
        lambda u, v: stats.lognorm.mean(np.exp(v - 1), scale=np.exp(u)),
    ),
    "skewed": (
        lambda u, v, y: pm.SkewNormal("y", mu=u, sigma=2.0, alpha=v, observed=y),
        lambda u, v: stats.skewnorm.mean(v, u, 2.0),
    ),
}


def fitted(name, n_draws, X=None):
    with pm.Model(coords={"shop": list("pqr")}) as model:
        x, z, g = (pm.Data(column, TRAIN[column]) for column in TRAIN)
        second = pm.Normal("c") * z + pm.Normal("e", dims="shop")[g]
        MODELS[name][0](pm.Normal("a") + pm.Normal("b") * x, second, np.ones(len(TRAIN)))
    a, b, c, *e = RNG.normal([1, 0.5, 0.4, -0.5, 0, 0.5], 0.05, (n_draws, 6)).T
    draws = {key: (("chain", "draw"), x[None]) for key, x in zip("abc", (a, b, c), strict=True)}
    draws["e"] = ("chain", "draw", "shop"), np.transpose(e)[None]

    def truth(rows):
        x, z = rows[["x"]].to_numpy(), rows[["z"]].to_numpy()
        return MODELS[name][1](a + b * x, c * z + np.array(e)[rows["g"]]).mean(axis=1)

    return pmd.median(xr.Dataset(draws, {"shop": list("pqr")}), X, model=model), truth


@pytest.mark.parametrize("name", MODELS)
def test_every_reading_gives_the_expected_response(name, tmp_path):
    fit, truth = fitted(name, 600)
    fit.save(file := io.BytesIO())
    loaded, found = pmd.load(io.BytesIO(file.getvalue())), fit.predictive(NEW)["mean"]
    assert_allclose(found, truth(NEW), rtol=0.01)
    assert_allclose(fit.predictive()["mean"], truth(TRAIN), rtol=0.01)
    assert_allclose(loaded.predictive(dd.from_pandas(NEW, 2))["mean"], found)

    output = "expected" if fit.classes is None else "probability"
    new = NEW.assign(g=np.array(list("pqr"))[NEW["g"]])
    with duckdb.connect() as database, closing(sqlite3.connect(":memory:")) as other:
        database.register("new", new)
        new.to_sql("new", other)
        query = loaded.to_sql("new", outputs=["linear_predictor", output, "unfamiliar"])
        table = database.sql(query).df()
        assert_allclose(pd.read_sql(loaded.to_sql("new", "sqlite"), other)[output], found)
    assert_allclose(table[output], found)
    assert_allclose(table["linear_predictor"], fit.linear_predictor(NEW))
    assert (table["unfamiliar"] == fit.predictive(NEW)["unfamiliar"]).all()
    loaded.to_onnx(tmp_path / "fit.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "fit.onnx")
    assert_allclose(session.run([output], {x: new[x].to_numpy() for x in new})[0], found)


def test_the_median_needs_only_its_own_inputs():
    fit, truth = fitted("zero-inflated counts", 50, NEW)
    assert_allclose(fit.predictive()["mean"], truth(NEW), rtol=1e-6)
    assert_allclose(fit.predict(NEW[["x"]]), fit.predict())
    assert '"z"' not in fit.to_sql("new", outputs=["prediction"])
    with pytest.raises(ValueError, match="no column 'z', 'g'"):
        fit.predictive(NEW[["x"]])


def test_chains_that_differ_in_the_second_predictor_alone_stop_the_advice():
    model = bmb.Model(bmb.Formula("count ~ x", "psi ~ z"), models.TRAIN, "zero_inflated_poisson")
    trace = models.trace_of(model, 400)
    trace["posterior"]["psi_Intercept"].values[1] += 6
    fit = pmd.median(trace, model=model)
    with pytest.warns(UserWarning, match="The chains have not mixed"):
        assert pmd.compare(fit).attrs["ship"] == []
        pmd.report(fit, page := io.StringIO())
    assert "Terms of psi</th><td>psi_z<" in page.getvalue()
    assert re.search(r"Worst R-hat[^<]*</th><td>1\.[5-9]\d*, for psi_Intercept", page.getvalue())
