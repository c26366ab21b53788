"""Switched labels, weights and rival models, where a predictor is not linear."""

import io
import re

import arviz_stats
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pmdepth as pmd
from tests.nonlinear.curves import CASES, SAMPLES, N, X, Y, trace_of, value_depth


def two_decays(p, x):
    return np.exp(-np.multiply.outer(x, p["rate"])) @ p["size"]


def relabelled(shift=0.0):
    """Four chains, of which two number the components the other way round."""
    rng = np.random.default_rng(0)
    draws = {
        "rate": rng.lognormal([-2, 0], 0.1, (4, 300, 2)),
        "size": rng.normal([1, 3], 0.1, (4, 300, 2)),
    }
    draws["size"][3] += shift
    for values in draws.values():
        values[1::2] = values[1::2, :, ::-1].copy()
    return draws, pmd.median(trace_of(draws), X, predictor=two_decays, family="gaussian")


def worst_in_report(fit):
    pmd.report(fit, page := io.StringIO())
    found = re.findall(r"Worst R-hat[^<]*</th><td>([\d.]+)", page.getvalue())
    return max(map(float, found)), page.getvalue()


def test_chains_that_differ_only_in_labels_are_not_called_stuck():
    fit = relabelled()[1]
    table, compared = pmd.summary(fit), pmd.compare(fit)
    assert table["r_hat"].min() > 1.5 and fit.depth > 0.46
    assert "predicate_median" in compared.attrs["ship"]
    assert any("agree on the predictions" in note for note in table.attrs["notes"])
    worst, page = worst_in_report(fit)
    assert worst < 1.02 and "agree on the predictions" in page
    assert not re.search("stuck|not mixed", " ".join([page, *fit.notes, *compared.attrs["notes"]]))


def test_a_chain_that_predicts_otherwise_is_found_among_switched_labels():
    with pytest.warns(UserWarning, match="Chain 3 votes differently"):
        draws, fit = relabelled(0.5)
    each = np.einsum("cdk,cdkr->rcd", draws["size"], np.exp(-draws["rate"][..., None] * X))
    worst, page = worst_in_report(fit)
    assert worst == pytest.approx(arviz_stats.base.array_stats.rhat(each).max(), abs=0.01)
    assert "disagree on the predictions" in page and not pmd.compare(fit).attrs["ship"]


@pytest.mark.parametrize("name", ["ridge", "groups", "carry_over"])
def test_weights_count_as_copies_of_the_draws(name):
    case = CASES[name]()
    each = case.each()
    weights = 1 + 3.0 * (each[:, -1] > np.median(each[:, -1]))
    fit = case.fit(log_weights=np.log(weights).reshape(SAMPLES), smooth=False)
    assert fit.depth == pytest.approx(value_depth(each, case.at(fit.coef), weights).min())
    unweighted = value_depth(each, case.at(case.fit().coef), weights).min()
    assert fit.depth > max(0.43, unweighted + 0.1)


@pytest.mark.slow
def test_a_poor_approximation_is_reweighted_to_the_exact_posterior():
    y = 2 * (1 - np.exp(-0.3 * X)) + 0.3 * Y
    with pm.Model() as model:
        mean = pm.LogNormal("limit") * (1 - pm.math.exp(-pm.LogNormal("rate") * pm.Data("x", X)))
        pm.Normal("y", mean, 0.3, observed=y)
        approx = pm.fit(3_000, random_seed=0, progressbar=False)
        trace = approx.sample(2_000, random_seed=0)
    logs = np.mgrid[-1:3:300j, -4:1:300j].reshape(2, -1, 1)
    each = np.exp(logs[0]) * (1 - np.exp(-np.exp(logs[1]) * X))
    exact = np.exp(-(((each - y) / 0.3) ** 2).sum(axis=1) / 2 - (logs**2).sum(axis=(0, 2)) / 2)
    fit = pmd.median(trace, model=model, approx=approx, progressbar=False)
    assert value_depth(each, fit.predict(), exact).min() > 0.44


def running(p, rows):
    return np.cumsum(p[0] * rows["x"].to_numpy())


def of_total(slopes):
    return xr.Dataset({"b": (("chain", "draw", "column"), slopes[None])}, {"column": ["total"]})


@pytest.fixture
def rival_and_rows(monkeypatch):
    monkeypatch.setattr("pmdepth.model.predictor.BLOCK_VALUES", 1_000)
    monkeypatch.setattr("pmdepth.readers.other_models.BLOCK_CELLS", 8)
    rows = pd.DataFrame({"x": X, "total": X.cumsum()})
    slopes = np.random.default_rng(0).normal(1, 0.1, (201, 1))
    return pmd.median(slopes, rows, predictor=running, family="gaussian"), rows, slopes


@pytest.mark.parametrize("linear", [True, False])
def test_a_rival_whose_rows_depend_on_each_other_is_given_them_all(rival_and_rows, linear):
    rival, rows, slopes = rival_and_rows
    if linear:
        draws, options = of_total(slopes), {"coef": "b"}
    else:
        draws, options = slopes, {"predictor": lambda p, rows: p[0] * rows["total"].to_numpy()}
    fit = pmd.median(draws, rows, family="gaussian", y=X.cumsum() + Y, **options)
    wanted = value_depth(slopes * X.cumsum(), rival.predict())
    assert wanted.min() > 0.49
    assert np.asarray(pmd.depth(fit, point=rival, pointwise=True)) == pytest.approx(
        wanted, abs=0.006
    )
    table = pmd.compare(fit, points={"rival": rival})
    assert table.loc["rival", "depth"] == pytest.approx(wanted.min(), abs=0.006)
    errors = rival.predict() - X.cumsum() - Y
    assert table.loc["rival", "rmse"] == pytest.approx(np.sqrt(errors @ errors / N))


def test_such_a_rival_refuses_rows_in_partitions(rival_and_rows):
    dd = pytest.importorskip("dask.dataframe")
    rival, rows, slopes = rival_and_rows
    draws, lazy = of_total(slopes), dd.from_pandas(rows, npartitions=3)
    options = {"coef": "b", "family": "gaussian"}
    with pytest.raises(ValueError, match="depend on each other"):
        pmd.depth(draws, lazy, point=rival, **options)
    with pytest.raises(ValueError, match="depend on each other"):
        pmd.compare(pmd.median(draws, rows, **options), lazy, Y, points={"rival": rival})
