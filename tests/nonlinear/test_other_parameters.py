"""A curve whose scale differs between rows, against the posterior's own simulation."""

import io

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pmdepth as pmd
from tests.export.engines import Database, OnnxRuntime, check
from tests.nonlinear.curves import GROUP, X, Y, trace_of

RNG = np.random.default_rng(4)
CENTRES = {"top": 2.0, "half": 1.5, "s": 0.2, "own": np.array([0.1, 0.2, 0.4, 0.8])}
DRAWS = {x: at * RNG.lognormal(0, 0.1, (4, 300, *np.shape(at))) for x, at in CENTRES.items()}
NEW = pd.DataFrame({"x": [0.5, 2, 5, 7], "g": [3, 2, 1, 0]})
SCALES = {
    "by group": lambda m, x, g, p, mean: p["own"][..., g],
    "log-linear": lambda m, x, g, p, mean: m.exp(p["s"] * x - 2),
    "proportional": lambda m, x, g, p, mean: 0.05 + p["s"] * mean,
}


def location_and_scale(name, m, x, g, p):
    mean = p["top"] * x / (p["half"] + x)
    return mean, SCALES[name](m, x, g, p, mean)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [pm.Normal, pm.LogNormal])
@pytest.mark.parametrize("name", SCALES)
def test_new_observations_and_means_use_the_rows_own_scale(name, likelihood, tmp_path):
    with pm.Model() as model:
        free = {x: pm.LogNormal(x, shape=np.shape(at)) for x, at in CENTRES.items()}
        data = pm.Data("x", X), pm.Data("g", GROUP)
        likelihood("y", *location_and_scale(name, pt, *data, free), observed=np.exp(Y))
    fit = pmd.median(trace_of(DRAWS), model=model)
    fit.save(file := io.BytesIO())
    loaded = pmd.load(io.BytesIO(file.getvalue()))
    draws = {x: y.reshape(1200, -1) for x, y in DRAWS.items()}
    theirs = RNG.normal(
        *location_and_scale(name, np, *(NEW[x].values for x in NEW), draws), (300, 1200, 4)
    )
    theirs = (np.exp(theirs) if likelihood is pm.LogNormal else theirs).reshape(-1, 4)
    expected = np.vstack([theirs.mean(axis=0), np.quantile(theirs, [0.1, 0.9], axis=0)]).T
    for each, rows in ((fit, NEW), (loaded, NEW), (loaded, dd.from_pandas(NEW, 2))):
        found = each.predictive(rows, 0.8, kind="response").iloc[:, :3]
        assert_allclose(found, expected, rtol=0.02, atol=0.01)
    own = pd.DataFrame({"x": X, "g": GROUP})
    assert_allclose(*(fit.predictive(x, kind="response").iloc[:, :3] for x in (None, own)))
    assert str(pmd.monitor(fit, own, np.exp(Y))) == str(pmd.monitor(loaded, own, np.exp(Y)))
    for engine in (Database("duckdb", duckdb.connect()), OnnxRuntime()):
        check(engine, loaded, NEW, outputs=["linear_predictor", "expected", "unfamiliar"])
    pmd.report(fit, tmp_path / "report.html")
