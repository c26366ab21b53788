"""The forms in which a function of one draw may be given its draws and its rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import pmdepth as pmd

RNG = np.random.default_rng(0)
DRAWS = {"top": RNG.normal(5, 0.1, 200), "half": RNG.normal(2, 0.1, 200)}
ROWS = pd.DataFrame({"t": np.linspace(1, 10, 12), "g": np.arange(12) % 3})


def curve(p, X):
    return p["top"] * X["t"] / (p["half"] + X["t"])


def fitted(draws, function=curve, rows=ROWS):
    return pmd.median(draws, rows, predictor=function, family="gaussian", progressbar=False)


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_flat_draws_are_one_chain(form):
    fit = fitted(form(DRAWS | {"draw_number": np.arange(200.0)}))
    assert fit.coef.equals(fitted({name: x[None] for name, x in DRAWS.items()}).coef)
    assert_allclose(fit.predict(ROWS), curve({x: float(fit.coef[x]) for x in DRAWS}, ROWS))


def test_flat_draws_may_have_vectors():
    draws = DRAWS | {"z": RNG.normal([0, 10, 20], 0.1, (200, 3))}
    fit = fitted(draws, lambda p, X: curve(p, X) + p["z"][X["g"].to_numpy()])
    assert_allclose(fit.coef["z"], [0, 10, 20], atol=0.2)
    with pytest.raises(ValueError, match="missing or unseen group"):
        fit.predict({"t": [1, 2], "g": [0, np.nan]}, errors="coerce")
    with pytest.raises(ValueError, match=r"top \(200,\).*half \(7,\)"):
        fitted(DRAWS | {"half": np.ones(7)})


def test_a_function_written_for_polars_is_told_the_cure():
    def function(p, X):
        return X.select(p["top"] * pl.col("t") / (p["half"] + pl.col("t"))).to_series()

    rows = pl.from_pandas(ROWS)
    with pytest.raises(TypeError, match=r"polars\.from_pandas"):
        fitted(DRAWS, function, rows)
    fit = fitted(DRAWS, lambda p, X: function(p, pl.from_pandas(X)), rows)
    assert_allclose(fit.predict(rows), curve({x: float(fit.coef[x]) for x in DRAWS}, ROWS))


@pytest.mark.parametrize(
    "late", [lambda p: p["late"], lambda p: p.get("late", 0), lambda p: "late" in p and p["late"]]
)
def test_a_parameter_that_only_later_rows_need_is_named(late):
    def function(p, X):
        return [curve(p, {"t": t}) if t < 11 else late(p) for t in X["t"]]

    fit = fitted(DRAWS | {"late": RNG.normal(2, 0.1, 200)}, function)
    with pytest.raises(ValueError, match="'late' only for some rows"):
        fit.predict({"t": [3, 12.0]})
