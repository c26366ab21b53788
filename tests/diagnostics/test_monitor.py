"""`monitor` raises an alert on each kind of change, and none on rows like the fit's."""

import warnings
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import stats
from scipy.special import expit

import pmdepth as pmd
from pmdepth.diagnostics.findings import chance_of_shares
from tests.model.term_models import reloaded
from tests.readers.bambi import models


def test_scores_that_move_while_no_input_does_much(rng, tmp_path):
    X, new = (pd.DataFrame(rng.normal(size=(1000, 10))).add_prefix("x") for _ in "ab")
    fit = reloaded(pmd.median(rng.normal(0.4, 0.03, (200, 10)), X, family="bernoulli"), tmp_path)
    assert pmd.monitor(fit, new).attrs["alert"] is False
    table = pmd.monitor(fit, new + 0.15)
    assert table.attrs["alert"] and "scores have moved" in table.attrs["advice"]
    edge = float(table.loc["score", "measured_on"].split()[-1])
    above = [(fit.linear_predictor(rows) > edge).mean() for rows in (X, new + 0.15)]
    assert table.loc["score", ["fit", "new"]].tolist() == pytest.approx(above, abs=0.005)


@pytest.mark.parametrize("formula", ["y ~ x + own", "y ~ x + (1|own)", "y ~ x + x:S(own)"])
def test_a_factor_that_is_stuck_at_its_commonest_level(rng, formula, tmp_path):
    rows, new = (
        models.rows(500, seed).assign(own=rng.choice(list("klm"), 500, p=[0.93, 0.04, 0.03]))
        for seed in (0, 1)
    )
    fit = reloaded(models.fitted(formula, rows)[2], tmp_path)
    assert not pmd.monitor(fit, new).attrs["alert"]
    for stuck in (new.assign(own="k"), dd.from_pandas(new.assign(own="k"), 3)):
        table = pmd.monitor(fit, stuck)
        assert table.attrs["alert"] and "100% of the rows at level k" in table.attrs["advice"]
        assert table.loc["own, levels", "fit"] == (rows["own"] == "k").mean()


OUTCOMES = {
    "bernoulli": lambda rng, eta: rng.random(len(eta)) < expit(eta),
    "poisson": lambda rng, eta: rng.negative_binomial(2, 2 / (2 + np.exp(eta))),
    "gamma": lambda rng, eta: rng.gamma(2, np.exp(eta) / 2),
    "gaussian": lambda rng, eta: rng.normal(eta),
}


@pytest.mark.parametrize("family", OUTCOMES)
def test_outcomes_show_a_change_in_level_or_in_slope(rng, family):
    X = pd.DataFrame({"one": 1.0, "x": rng.normal(size=3000)})
    fit = pmd.median(rng.normal([0, 0.8], 0.01, (200, 2)), X, family=family)
    y = OUTCOMES[family](rng, 0.8 * X["x"])
    table = pmd.monitor(fit, X, pd.Series(y)[::-1])
    assert not table.attrs["alert"]
    expected = [fit.predictive()["mean"].mean(), np.mean(y)]
    assert table.loc["outcome", ["fit", "new"]].tolist() == pytest.approx(expected)
    highest = X["x"] > X["x"].quantile(0.8)
    assert table.loc["outcome, band 5", "new"] == pytest.approx(np.mean(y[highest]))
    for eta in (0.8 * X["x"] + 0.5, 0.2 * X["x"]):
        table = pmd.monitor(fit, X, OUTCOMES[family](rng, eta))
        assert table.attrs["alert"] and table["alert"].filter(like="outcome").any()


def test_the_outcomes_of_several_classes_and_of_blank_rows(rng):
    X, slopes = rng.normal(size=(900, 1)), np.array([[0, 1, -1]])
    fit = pmd.median(rng.normal(slopes, 0.01, (99, 1, 3)), X, family="categorical", classes="abc")
    y = np.array(list("abc"))[(X @ slopes + rng.gumbel(size=(900, 3))).argmax(axis=1)]
    assert not pmd.monitor(fit, X, y).attrs["alert"]
    assert pmd.monitor(fit, X, rng.permutation(y)).attrs["alert"]
    X[0] = np.nan
    table = pmd.monitor(fit, X, y, errors="coerce")
    assert table.loc["outcome b", "new"] == pytest.approx(np.mean(y[1:] == "b"))


def test_many_small_groups_and_a_long_tailed_input_raise_no_alert(rng):
    def batch(size):
        groups = rng.integers(200, size=size).astype(str)
        return pd.DataFrame(
            {"g": groups, "x": rng.lognormal(0, 2, size), "y": rng.normal(size=size)}
        )

    rows = batch(800)
    with warnings.catch_warnings(action="ignore"):
        fit = models.fitted("y ~ x + (1|g)", rows)[2]
    new = (batch(size) for size in [100, 800] * 10)
    assert sum(pmd.monitor(fit, x[x["g"].isin(rows["g"])]).attrs["alert"] for x in new) <= 1


def test_the_inputs_of_a_second_predictor_are_watched():
    formula, rows = models.bmb.Formula("count ~ x", "psi ~ z"), models.rows(200, 0)
    fit = models.fitted(formula, rows, family="zero_inflated_poisson")[2]
    assert not pmd.monitor(fit, rows).attrs["alert"]
    assert "For psi:" in pmd.monitor(fit, rows.assign(z=rows["z"] - 100)).attrs["advice"]


def alerts(table):
    """The rows that raise an alert. The advice must agree with them."""
    found = list(table.index[table["alert"]])
    assert table.attrs["alert"] == bool(found)
    assert not (found and "keep using" in table.attrs["advice"])
    return found


@pytest.mark.parametrize("sizes", [(40, 40), (1000, 60), (3000, 200)])
def test_the_test_of_two_shares_is_near_fishers(sizes):
    first, second = np.mgrid[:30, :30]
    exact = stats.hypergeom.cdf(first, sum(sizes), first + second, sizes[0])
    ours = chance_of_shares(first / sizes[0], second / sizes[1], *np.divide(1, sizes)) / 2
    ratios = (ours / exact)[(exact > 1e-5) & (exact < 0.02)]
    assert ratios.min() > 1 / 2 and ratios.max() < 2


def with_a_scale(rng, likelihood, tmp_path):
    """A loaded model whose predictor is 1 + x / 2, and which knows its distribution."""
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("x", rng.normal(size=500))
        likelihood(eta, pm.HalfNormal("s"), observed=np.ones(500))
    draws = dict(
        zip("abs", rng.normal([1, 0.5, 0.5], 0.01, (1, 200, 3)).transpose(2, 0, 1), strict=True)
    )
    return reloaded(pmd.median(from_dict({"posterior": draws}), model=model), tmp_path)


SCALED = {
    "normal": (partial(pm.Normal, "y"), lambda rng, eta, s: rng.normal(eta, s)),
    "laplace": (partial(pm.Laplace, "y"), lambda rng, eta, s: rng.laplace(eta, s)),
    "lognormal": (partial(pm.LogNormal, "y"), lambda rng, eta, s: rng.lognormal(eta, s)),
    "counts": (
        lambda eta, s, **seen: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=20 * s, **seen),
        lambda rng, eta, s: rng.poisson(
            np.exp(eta) * rng.gamma(0.625 / s**4, s**4 / 0.625, len(eta))
        ),
    ),
}


@pytest.mark.parametrize("name", SCALED)
def test_outcomes_that_fall_outside_their_intervals(rng, name, tmp_path):
    likelihood, outcomes = SCALED[name]
    fit, new = with_a_scale(rng, likelihood, tmp_path), {"x": rng.normal(size=600)}
    ends = fit.predictive(new, kind="response")
    for scale in (0.5, 1.2):
        y = outcomes(rng, 1 + new["x"] / 2, scale)
        table = pmd.monitor(fit, new, y)
        outside = (y < ends["eti89_lb"]) | (y > ends["eti89_ub"])
        assert table.loc["outside_interval", "new"] == pytest.approx(outside.mean())
        assert ("outside_interval" in alerts(table)) == table.attrs["alert"] == (scale > 1)


COUNTS = {
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negativebinomial": OUTCOMES["poisson"],
}


@pytest.mark.parametrize("family", ["poisson", "negativebinomial", "gamma", "gaussian"])
@pytest.mark.parametrize("codes", [[999], [-999], [1e300], [9999, -9999] * 2, [999, 1e6, 1e12]])
def test_wild_outcomes_hide_no_change_and_make_none(rng, family, codes):
    X = pd.DataFrame({"one": 1.0, "x": rng.normal(size=600)})
    fit = pmd.median(rng.normal([1, 0.3], 0.01, (100, 2)), X, family=family)
    outcomes = (OUTCOMES | COUNTS)[family]
    for change in (-0.5, 0, 0.5):
        y = outcomes(rng, 1 + change + 0.3 * X["x"]).astype(float)
        y[: len(codes)] = codes
        table = pmd.monitor(fit, X, y)
        assert ("outcome" in alerts(table)) == table.attrs["alert"] == (change != 0)
        assert table.loc["outcome", "new"] == pytest.approx(y[len(codes) :].mean())
        assert table.loc["wild", "new"] == len(codes) / 600


@pytest.mark.parametrize("share", [0.05, 0.4, 0.7, 1])
def test_a_code_on_many_rows_is_a_change(rng, share):
    X = pd.DataFrame({"one": 1.0, "x": rng.normal(size=400)})
    fit = pmd.median(rng.normal([1, 0.3], 0.01, (100, 2)), X, family="gamma")
    y = OUTCOMES["gamma"](rng, 1 + 0.3 * X["x"])
    for code in (-1, 999):
        assert alerts(pmd.monitor(fit, X, np.where(rng.random(400) < share, code, y)))


def test_a_long_tail_is_not_a_change(rng):
    X = pd.DataFrame({"one": 1.0, "x": rng.normal(size=200)})
    fit = pmd.median(rng.normal([0, 0.3], 0.01, (50, 2)), X, family="gamma")
    each = (rng.lognormal(0.3 * X["x"] - 1.125, 1.5) for _ in range(40))
    assert sum(bool(alerts(pmd.monitor(fit, X, y))) for y in each) <= 4


def test_a_great_gap_on_too_few_rows_is_remarked_on(rng):
    fit = pmd.median(rng.normal(0, 0.01, (50, 1)), np.ones((50, 1)), family="gamma")
    table = pmd.monitor(fit, np.ones((5, 1)), [1, 1, 0.5, 1.5, 21])
    assert not alerts(table) and "a mean of 5," in table.attrs["advice"]
    assert "keep using" not in table.attrs["advice"]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_rare_class_whose_rate_multiplies(rng, n_classes, tmp_path):
    def rows(size):
        return np.column_stack([np.ones(size), rng.normal(size=(size, 2))])

    slopes = np.zeros((3, n_classes))
    slopes[:2, -1], slopes[2, 1:-1] = (-7, 3), np.linspace(-1, 1, n_classes - 2)
    draws, X = rng.normal(slopes, 0.01, (100, 3, n_classes)), rows(4000)
    if n_classes == 2:
        fit = pmd.median(draws[..., 1], X, family="bernoulli")
    else:
        fit = pmd.median(draws, X, family="categorical")
    fit, new, rare = reloaded(fit, tmp_path), rows(4000), n_classes - 1
    y = (new @ slopes + rng.gumbel(size=(4000, n_classes))).argmax(axis=1)
    assert not alerts(pmd.monitor(fit, new, y)) and np.mean(y == rare) < 0.03
    more = np.where(rng.random(4000) < 0.03, rare, y)
    assert ("outcome" if n_classes == 2 else "outcome 3") in alerts(pmd.monitor(fit, new, more))
    new[:80, 1] = 3
    table = pmd.monitor(fit, new)
    assert "predicted" in alerts(table)
    shares = [np.mean(fit.predict(x) == rare) for x in (X, new)]
    assert table.loc["predicted", ["fit", "new"]].tolist() == pytest.approx(shares)


@pytest.mark.parametrize("formula", ["y ~ x + own", "y ~ x + (1|own)", "y ~ x + mark"])
@pytest.mark.parametrize("in_the_fit", [3, 15])
def test_a_rare_level_whose_rate_multiplies(rng, formula, in_the_fit, tmp_path):
    def rows(count):
        own = np.where(np.arange(1500) < count, "rare", rng.choice(list("abcdefghi"), 1500))
        return models.rows(1500, count).assign(own=own, mark=1.0 * (own == "rare"))

    fit = reloaded(models.fitted(formula, rows(in_the_fit))[2], tmp_path)
    assert not alerts(pmd.monitor(fit, rows(in_the_fit + 2)))
    table, name = pmd.monitor(fit, rows(60)), "own" if "own" in formula else "mark"
    assert f"{name}, levels" in alerts(table)
    assert table.loc[f"{name}, levels", "new"] == pytest.approx(0.04)
