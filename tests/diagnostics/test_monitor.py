"""`monitor` raises an alert on each kind of change, and none on rows like the fit's."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import pmdepth as pmd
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
        assert table.attrs["alert"] and "outcomes are not those" in table.attrs["advice"]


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
