"""Intervals of a new observation and of a total, against PyMC's own random draws."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import pmdepth as pmd
from tests.model.term_models import reloaded
from tests.readers.bambi import models

X = np.array([-1.0, 0.0, 0.4, 1.0])
exp, expit = pm.math.exp, pm.math.sigmoid

#: Each takes the linear predictor and a positive parameter, and gives PyMC's class and arguments.
LIKELIHOODS = {
    "bernoulli": lambda eta, s: (pm.Bernoulli, {"logit_p": 4 * eta - 4}),
    "gaussian": lambda eta, s: (pm.Normal, {"mu": eta, "sigma": s}),
    "t": lambda eta, s: (pm.StudentT, {"nu": 3, "mu": eta, "sigma": s}),
    "laplace": lambda eta, s: (pm.Laplace, {"mu": eta, "b": s}),
    "logistic": lambda eta, s: (pm.Logistic, {"mu": eta, "s": s}),
    "cauchy": lambda eta, s: (pm.Cauchy, {"alpha": eta, "beta": s}),
    "asymmetric": lambda eta, s: (pm.AsymmetricLaplace, {"mu": eta, "b": s, "kappa": 0.5}),
    "skewed": lambda eta, s: (pm.SkewNormal, {"mu": eta, "sigma": s, "alpha": 3}),
    "exgaussian": lambda eta, s: (pm.ExGaussian, {"mu": eta, "sigma": s, "nu": 3}),
    "gumbel": lambda eta, s: (pm.Gumbel, {"mu": eta, "beta": s}),
    "lognormal": lambda eta, s: (pm.LogNormal, {"mu": eta, "sigma": s / 2}),
    "beta": lambda eta, s: (pm.Beta, {"mu": expit(eta), "nu": 3 * s}),
    "poisson": lambda eta, s: (pm.Poisson, {"mu": exp(2 * eta)}),
    "negative binomial": lambda eta, s: (pm.NegativeBinomial, {"mu": exp(2 * eta), "alpha": s}),
    "gamma": lambda eta, s: (pm.Gamma, {"alpha": s, "beta": s / exp(eta)}),
    "exponential": lambda eta, s: (pm.Exponential, {"lam": exp(-eta)}),
    "wald": lambda eta, s: (pm.Wald, {"mu": exp(eta), "lam": s}),
    "weibull": lambda eta, s: (pm.Weibull, {"alpha": s, "beta": exp(eta)}),
    "zero-inflated": lambda eta, s: (pm.ZeroInflatedPoisson, {"psi": 0.93, "mu": exp(2 * eta)}),
    "hurdle counts": lambda eta, s: (pm.HurdlePoisson, {"psi": 0.95, "mu": exp(eta)}),
    "hurdle": lambda eta, s: (pm.HurdleLogNormal, {"psi": 0.7, "mu": eta, "sigma": s / 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_new_observation_and_its_total_follow_the_posterior_predictive(name, rng, tmp_path):
    a, b, s = rng.normal([1, 0.5, 2], [0.2, 0.1, 0.2], size=(40, 3)).T
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", X)
        kind, arguments = LIKELIHOODS[name](eta, pm.HalfNormal("s"))
        kind("y", **arguments, observed=np.full(4, 0.5 if name == "beta" else 1))
    draws = {key: (("chain", "draw"), x[None]) for key, x in zip("abs", (a, b, s), strict=True)}
    fit = reloaded(pmd.median(xr.Dataset(draws), model=model), tmp_path)
    a, b, s = (np.tile(x, 500)[:, None] for x in (a, b, s))
    kind, arguments = LIKELIHOODS[name](a + b * X, s)
    if name == "hurdle counts":  # PyMC's own sampler of it takes gigabytes.
        counts = rng.poisson(np.exp(a + b * X)[..., None], size=(len(a), 4, 20))
        first = np.take_along_axis(counts, (counts > 0).argmax(axis=2)[..., None], 2)[..., 0]
        seen = first * (rng.random(first.shape) < 0.95)
    else:
        seen = pm.draw(kind.dist(**arguments, size=(len(a), 4)), random_seed=1)

    each = fit.predictive({"x": X}, 0.8, kind="response")
    total = fit.predictive({"x": X}, 0.8, kind="response", total=True)
    assert ("mean" in each) == (name != "cauchy")
    for table, values in ((each, seen), (total, seen.sum(axis=1, keepdims=True))):
        for column, share in (("eti80_lb", 0.1), ("eti80_ub", 0.9)):
            end = table[column].to_numpy()
            assert ((values < end).mean(axis=0) < share + 0.015).all()
            assert ((values <= end).mean(axis=0) > share - 0.015).all()
    cuts = [-1, 0, *np.quantile(seen, [0.3, 0.6, 0.95])]
    chances = fit.predictive({"x": X}, kind="response", above=cuts)
    for cut in cuts:
        assert_allclose(chances[cut]["mean"], (seen > cut).mean(axis=0), atol=0.015)


def test_a_varying_sigma_is_needed_for_an_observation_alone():
    model, trace, fit = models.fitted(models.bmb.Formula("y ~ x", "sigma ~ z"))
    mu, sigma = (models.their_mean(model, trace, models.NEW, name) for name in ("mu", "sigma"))
    ends = fit.predictive(models.NEW, 0.8, kind="response")["eti80_ub"].to_numpy()
    assert_allclose(stats.norm.cdf(ends, mu, sigma).mean(axis=0), 0.9, rtol=1e-6)
    assert_allclose(fit.predictive(models.NEW[["x"]])["mean"], mu.mean(axis=0))
    assert '"z"' not in fit.to_sql("rows")


def test_totals_by_a_column_are_sums_within_each_draw(rng):
    rows = pd.DataFrame({"one": 1.0, "x": rng.normal(size=30), "region": np.resize(["n", "s"], 30)})
    draws = rng.normal(0.5, 0.3, size=(200, 2))
    fit = pmd.median(draws, rows[["one", "x"]], family="bernoulli")
    each = pd.DataFrame(special.expit(rows[["one", "x"]].to_numpy() @ draws.T))
    rows.loc[0, "x"], sums = np.nan, each[1:].groupby(rows["region"]).sum()
    for given in (rows, rows[::-1], rows.to_dict("records")):
        table = fit.predictive(given, 0.8, total="region", errors="coerce").loc[["n", "s"]]
        assert_allclose(table["mean"], sums.mean(axis=1), rtol=1e-6)
        assert_allclose(table[["eti80_lb", "eti80_ub"]].T, sums.T.quantile([0.1, 0.9]), rtol=1e-6)
        assert table["rows"].tolist() == [14, 15]
    assert fit.predictive(total=True).loc["total", "mean"] == pytest.approx(each.sum().mean())
    with pytest.raises(ValueError, match="name one of the columns 'one', 'x', 'region'"):
        fit.predictive(rows[1:], total="area")


@pytest.mark.parametrize(("family", "reason"), [("gaussian", "'sigma'"), ("binomial", "trials")])
def test_an_unknown_distribution_is_refused(rng, family, reason):
    fit = pmd.median(rng.normal(size=(30, 1)), [[1.0]], family=family)
    with pytest.raises(ValueError, match=reason):
        fit.predictive(kind="response")


def test_a_total_that_would_be_wrong_is_refused(rng):
    X = pd.DataFrame(rng.normal(size=(40, 2)), columns=["a", "b"])
    draws = rng.normal(1, 0.1, size=(50, 2))
    with pytest.raises(ValueError, match="needs each row's trials"):
        pmd.median(draws, X, family="binomial").predictive(total=True)
    with pytest.warns(UserWarning, match="No useful depth"):
        small = pmd.median(draws, X, family="poisson", max_terms=1)
    with pytest.raises(ValueError, match="dropped add to the scatter"):
        small.predictive(kind="response")


@pytest.mark.filterwarnings("ignore:No useful depth")
def test_a_small_lognormal_keeps_the_total_of_the_response():
    model, trace, whole = models.fitted("y ~ z + I(3 * x)", family="hurdle_lognormal")
    small = pmd.median(trace, model=model, max_terms=1, keep="z")
    assert_allclose(*(x.predictive(total=True)["mean"] for x in (small, whole)), rtol=1e-3)


def test_long_identifiers_stay_apart_beside_a_missing_one(rng):
    rows = pd.DataFrame({"x": 1.0, "id": pd.array([2**60 + 1, 2**60 + 2, None], dtype="Int64")})
    fit = pmd.median(rng.normal(size=(30, 1)), rows[["x"]], family="gaussian")
    assert fit.predictive(rows, total="id").index[:2].tolist() == [2**60 + 1, 2**60 + 2]
