"""An interval has enough draws for its probability, or is refused, and has its name."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import pmdepth as pmd
from tests.model.term_models import reloaded

X = np.column_stack([np.ones(20), np.linspace(-2, 2, 20)])
WIDE, TAILS = ["eti99.9_lb", "eti99.9_ub"], [0.0005, 0.9995]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_live_fit_uses_all_its_draws_and_keeps_its_mean(rng, weighted):
    draws = rng.normal(0.5, 0.2, (4000, 2))
    logs = weighted * draws[:, 0]
    options = {"log_weights": logs, "smooth": False} if weighted else {}
    fit, each = pmd.median(draws, X, family="poisson", **options), np.exp(X @ draws.T)
    how = {"weights": np.exp(logs), "method": "inverted_cdf"} if weighted else {}
    for model in (fit, fit.on_design()):
        table = model.predictive(X, 0.999)
        assert_allclose(table[WIDE].T, np.quantile(each, TAILS, axis=1, **how))
        assert table["mean"].equals(fit.predictive(X)["mean"])
    total = fit.predictive(X, 0.999, total=True)
    assert_allclose(total[WIDE].iloc[0], np.quantile(each.sum(axis=0), TAILS, **how))


def test_a_new_observation_has_the_tails_of_all_the_draws(rng):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", [1.0, 2.0]), 0.1, observed=[0, 0])
    b = rng.normal(size=(1, 4000))
    fit = pmd.median(xr.Dataset({"b": (("chain", "draw"), b)}), model=model)
    ends = fit.predictive({"x": [1.0]}, 0.999, kind="response")[WIDE].to_numpy()
    assert_allclose(stats.norm.cdf(ends.T, b, 0.1).mean(axis=1), TAILS, rtol=1e-5)
    total = fit.predictive({"x": [1.0, 2.0]}, 0.99, kind="response", total=True)
    below = stats.norm.cdf(total["eti99_lb"].item(), 3 * b, 0.02**0.5).mean()
    assert below == pytest.approx(0.005, abs=0.001)


@pytest.mark.parametrize("options", [{}, {"total": True}, {"kind": "response"}])
def test_a_loaded_model_refuses_with_a_cure_that_works(rng, tmp_path, options):
    fit = pmd.median(rng.normal(0.5, 0.2, (2000, 2)), X, family="poisson")
    loaded = reloaded(fit, tmp_path)
    pd.testing.assert_frame_equal(*(x.predictive(X, 0.95, **options) for x in (loaded, fit)))
    with pytest.raises(ValueError, match="draws=1200"):
        loaded.predictive(X, 0.995, **options)
    found = reloaded(fit, tmp_path, draws=1200).predictive(X, 0.995, **options)
    exact = fit.predictive(X, 0.995, **options)
    assert_allclose(found["eti99.5_ub"], exact["eti99.5_ub"], rtol=0.15, atol=1)


def test_a_posterior_too_small_for_the_probability_gives_no_interval(rng):
    draws = rng.normal(size=(1000, 2))
    uneven = pmd.median(draws, X, family="gaussian", log_weights=draws[:, 0], smooth=False)
    for fit, ci_prob in ((pmd.median(draws, X, family="gaussian"), 0.9999), (uneven, 0.999)):
        with pytest.raises(ValueError, match="too few"):
            fit.predictive(X, ci_prob)
        assert pmd.summary(fit, ci_prob=ci_prob).filter(like="eti").isna().all(axis=None)
    with pytest.warns(UserWarning, match="5 draws are too few"):
        table = pmd.median(draws[:5], X, family="gaussian").predictive()
    assert table["eti89_lb"].isna().all() and table["mean"].notna().all()


@pytest.mark.parametrize(
    ("ci_prob", "name"), [(0.999, "99.9"), (0.995, "99.5"), (0.57, "57"), (0.6827, "68.27")]
)
def test_an_interval_is_named_by_its_probability(rng, ci_prob, name):
    draws = rng.normal(size=(2000, 2))
    for options in ({}, {"log_weights": draws[:, 0] / 9}):
        fit = pmd.median(draws, X, family="gaussian", **options)
        assert f"eti{name}_ub" in fit.predictive(X, ci_prob)
        for kind in ("eti", "hdi"):
            table = pmd.summary(fit, ci_prob=ci_prob, ci_kind=kind, kind="stats")
            assert table[f"{kind}{name}_ub"].gt(table[f"{kind}{name}_lb"]).all()


def test_an_earlier_file_keeps_its_usual_interval_and_gives_no_wider_one():
    old = pmd.load(Path(__file__).parents[1] / "saved" / "version_3.json")
    rows = pd.DataFrame({"dose": [1.0], "clinic": ["north"]})
    old.save(file := io.StringIO())
    for model in (old, pmd.load(io.StringIO(file.getvalue()))):
        assert model.predictive(rows)["eti89_lb"].notna().all()
        with pytest.raises(ValueError, match="too few"):
            model.predictive(rows, 0.99)
