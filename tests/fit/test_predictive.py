"""The representative draws against all the draws: intervals, decisions under costs, monitoring."""

import warnings

import arviz_base
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd
from pmdepth.fit.representative import balanced_order, prefix_lengths
from tests.model.term_models import design_of, fitted, raw_rows, reloaded
from tests.problems import logistic

COSTS = {"false_negative": 4, "false_positive": 1}


def test_few_draws_are_all_kept_and_give_the_definitions(rng):
    draws, X, _ = logistic(rng, n_rows=30, n_draws=200)
    X = pd.DataFrame(X, index=[f"case {at}" for at in range(30)])
    table = pmd.median(draws, X, family="bernoulli", threshold=0.3).predictive(X, ci_prob=0.8)
    each = expit(X.to_numpy() @ draws.reshape(-1, 4).T)
    expected = [
        each.mean(axis=1),
        *np.quantile(each, [0.1, 0.9], axis=1),
        (each > 0.3).mean(axis=1),
    ]
    assert list(table) == ["mean", "eti80_lb", "eti80_ub", "vote", "unfamiliar"]
    assert table.index.equals(X.index) and not table["unfamiliar"].any()
    np.testing.assert_allclose(table.iloc[:, :4].T, expected, atol=1e-6)


def test_the_interval_follows_arviz(rng):
    fit = pmd.median(rng.normal(size=(40, 1)), [[1.0]], family="gaussian")
    assert list(fit.predictive()) == ["mean", "eti89_lb", "eti89_ub", "unfamiliar"]
    with arviz_base.rc_context({"stats.ci_prob": 0.5}):
        assert "eti50_lb" in fit.predictive()


@pytest.mark.parametrize("n_draws", [200, 1500])
def test_weights_are_included(rng, n_draws):
    draws, X = rng.normal(size=(n_draws, 2)), rng.normal(size=(40, 2))
    weights = softmax(0.8 * draws[:, 0])
    fit = pmd.median(draws, X, family="bernoulli", log_weights=np.log(weights), smooth=False)
    new = rng.normal(size=(100, 2))
    assert fit.predictive(new)["mean"].values == pytest.approx(
        expit(new @ draws.T) @ weights, abs=0.03
    )


@given(st.integers(0, 2**32), st.integers(130, 900))
def test_each_prefix_beats_a_random_choice_by_far(seed, n_draws):
    values = np.random.default_rng(seed).uniform(-1, 1, size=(n_draws, 3))
    values -= values.mean(axis=0)
    order = balanced_order(values)
    assert sorted(order) == list(range(n_draws))
    for length in prefix_lengths(n_draws):
        # The sum of a random choice is about 0.6 times the root of its length.
        assert np.abs(values[order[:length]].sum(axis=0)).max() < 1.5


@pytest.mark.parametrize("sd", [0.03, 0.2, 0.6])
@pytest.mark.parametrize(
    ("family", "intercept"), [("bernoulli", 0), ("bernoulli", -8), ("poisson", 1)]
)
def test_averages_are_accurate_on_new_rows(rng, tmp_path, family, intercept, sd):
    X = np.column_stack([np.ones(500), rng.normal(size=(500, 7))])
    draws = rng.normal([intercept, *rng.normal(0, 0.4, 7)], sd, size=(2000, 8))
    fit, new = reloaded(pmd.median(draws, X[:200], family=family), tmp_path), X[200:]
    exact = (expit if family == "bernoulli" else np.exp)(new @ draws.T).mean(axis=1)
    table = fit.predictive(new)
    assert table["mean"].values == pytest.approx(exact, rel=0.2)
    assert table["mean"].sum() == pytest.approx(exact.sum(), rel=0.02)
    assert sd > 0.03 or table.attrs["draws"] == 16
    if family == "bernoulli":
        assert table["mean"].values == pytest.approx(exact, abs=0.03)
        assert (fit.predict_proba(new)[:, 1] == table["mean"]).all()


def test_a_few_uncertain_rows_among_many_decide_how_many_draws_are_used(rng):
    X = np.column_stack([np.ones(5000), rng.normal(size=5000), np.arange(5000) == 1234])
    draws = rng.normal([0, 0.5, 1], [0.01, 0.01, 1.5], size=(2000, 3))
    table = pmd.median(draws, X, family="poisson").predictive(X[[1234]])
    assert table["mean"].item() == pytest.approx(np.exp(draws @ X[1234]).mean(), rel=0.1)
    assert table.attrs["draws"] > 16


def test_the_order_and_the_units_of_the_data_change_no_probability(rng):
    draws, X, _ = logistic(rng, n_rows=900, n_draws=1000)
    units, columns, rows = np.array([1, 1e4, 1e-3, 7]), [2, 0, 3, 1], rng.permutation(900)
    other = pmd.median(
        (draws / units)[..., columns], (X * units)[rows][:, columns], family="bernoulli"
    )
    expected = pmd.median(draws, X, family="bernoulli").predict_proba()
    np.testing.assert_allclose(other.predict_proba(), expected[rows], atol=1e-6)


def test_large_coefficients_that_cancel_keep_their_precision(rng, tmp_path):
    seconds, slopes = 1.7e9 + rng.normal(size=50), rng.normal(1, 0.3, 600)
    draws = np.column_stack([rng.normal(0, 0.3, 600) - 1.7e9 * slopes, slopes])
    X = np.column_stack([np.ones(50), seconds])
    fit = reloaded(pmd.median(draws, X, family="bernoulli"), tmp_path)
    assert fit.predict_proba(X)[:, 1] == pytest.approx(expit(X @ draws.T).mean(axis=1), abs=0.015)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_a_small_model_keeps_the_total_and_needs_only_its_terms(rng, tmp_path, family):
    X = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd")).assign(one=1.0)
    draws = rng.normal([1, -1, 0.5, 0.5, -1], 0.1, size=(600, 5))
    with warnings.catch_warnings(action="ignore"):
        small = pmd.median(draws, X, family=family, max_terms=2, keep=["a", "b"])
    whole = pmd.median(draws, X, family=family).predictive()["mean"]
    own = reloaded(small, tmp_path).predictive(X[["one", "a", "b"]])["mean"]
    for column in ("one", "a", "b"):
        assert own @ X[column] == pytest.approx(whole @ X[column], rel=0.01)


@pytest.mark.filterwarnings("ignore:No useful depth")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson"])
def test_a_small_model_keeps_the_totals_of_a_wide_or_separated_posterior(seed, family):
    rng, classes = np.random.default_rng(seed), (3,) * (family == "categorical")
    X = pd.DataFrame(rng.normal(size=(120, 3)) * [1, 50, 1e-3], columns=list("abc")).assign(one=1.0)
    size = 0.7 if family == "poisson" else 6
    draws = rng.normal(rng.normal(size=(4, *classes)), 0.3, size=(200, 4, *classes)) * size
    draws = np.moveaxis(np.moveaxis(draws, 1, -1) / [1, 50, 1e-3, 1], -1, 1)
    small, whole = (pmd.median(draws, X, family=family, max_terms=k) for k in (1, None))
    means = [x.predictive(total=True).filter(like="mean").to_numpy() for x in (small, whole)]
    np.testing.assert_allclose(*means, rtol=0.002)


def test_a_projected_draw_is_near_the_regression_on_that_draw(rng):
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=list("ab")).assign(one=1.0)
    draws = rng.normal([2, 3, 0.5], 0.15, size=(60, 3))
    with warnings.catch_warnings(action="ignore"):
        small = pmd.median(draws, X, family="bernoulli", max_terms=1, keep="a")
    learner, twice = LogisticRegression(C=1e9, tol=1e-9), np.tile(X[["a"]], (2, 1))
    each = [
        learner.fit(twice, np.repeat([1, 0], 300), np.append(p, 1 - p)).predict_proba(twice[:300])[
            :, 1
        ]
        for p in expit(draws @ X.T.values)
    ]
    expected = [np.mean(each, axis=0), *np.quantile(each, [0.1, 0.9], axis=0)]
    np.testing.assert_allclose(small.predictive(ci_prob=0.8).iloc[:, :3].T, expected, atol=0.004)


@pytest.mark.parametrize("name", ["wells", "cancer", "cancer_separated"])
def test_real_posteriors_on_new_rows(shared, name, tmp_path):
    with np.load(shared / "cases" / f"{name}.npz") as case:
        draws, X, new, y = (case[x].astype(float) for x in ("draws", "X", "X_test", "y_test"))
    fit = reloaded(pmd.median(draws, X, family="bernoulli"), tmp_path)
    exact, table = expit(new @ draws.reshape(-1, X.shape[1]).T).mean(axis=1), fit.predictive(new)
    assert np.abs(table["mean"] - exact).max() < 0.03
    ours, best = (-np.log(np.where(y, p, 1 - p)).mean() for p in (table["mean"], exact))
    assert ours < 1.03 * best
    for ratio in (4, 19):
        decided = fit.decide(new, {"false_negative": ratio, "false_positive": 1})
        cost = np.where(decided, 1 - exact, ratio * exact).sum()
        assert cost < 1.01 * np.minimum(1 - exact, ratio * exact).sum()
    assert table["unfamiliar"].mean() < 0.05
    assert fit.predictive(new * np.r_[1, [100] * (X.shape[1] - 1)])["unfamiliar"].mean() > 0.95
    assert "keep using" in pmd.monitor(fit, new).attrs["advice"]


def test_a_log_link_gives_the_expectation_and_not_the_median(rng):
    draws, X = rng.normal(1, 0.6, size=(4000, 2)), rng.uniform(0, 1.5, size=(50, 2))
    fit, exact = pmd.median(draws, X, family="poisson"), np.exp(X @ draws.T).mean(axis=1)
    assert fit.predictive()["mean"].sum() == pytest.approx(exact.sum(), rel=0.01)
    assert fit.predict().sum() < 0.85 * exact.sum()


def test_draws_that_cannot_stand_for_the_posterior_warn(rng, tmp_path):
    fit = pmd.median(5 * rng.normal(size=(500, 20)), rng.normal(size=(80, 20)), family="bernoulli")
    with pytest.warns(UserWarning, match="3 draws are too few"):
        assert reloaded(fit, tmp_path, draws=3).predictive(np.ones(20)).attrs["draws_error"] > 0.06


def test_several_classes_have_a_block_each_and_a_matrix_of_costs(rng):
    draws, X = rng.normal(size=(2, 3)) + rng.normal(size=(120, 2, 3)), rng.normal(size=(50, 2))
    fit = pmd.median(draws, X, family="categorical", classes=list("zab"))
    each, table = softmax(X @ draws, axis=2), fit.predictive(X)
    assert list(table["a"]) == ["mean", "eti89_lb", "eti89_ub", "vote"]
    np.testing.assert_allclose(table["a"]["mean"], each.mean(axis=0)[:, 1], atol=1e-6)
    np.testing.assert_allclose(table["b"]["vote"], (each.argmax(axis=2) == 2).mean(axis=0))
    assert table["unfamiliar"].dtype == bool
    costs = pd.DataFrame([[0, 1, 1], [9, 0, 2], [1, 3, 0]], list("zab"), list("zab"))
    expected = np.array(list("zab"))[(each.mean(axis=0) @ costs.to_numpy()).argmin(axis=1)]
    for form in (costs.to_numpy(), costs.loc[list("abz"), list("bza")]):
        assert (fit.decide(X, form) == expected).all()
    with pytest.raises(ValueError, match="as a matrix"):
        fit.decide(X, COSTS)


def test_ordered_classes_pay_for_each_class_that_they_are_off(rng):
    b, c, X = (
        rng.normal(1, 0.5, (1, 90, 1)),
        rng.normal([-1, 1], 0.2, (1, 90, 2)),
        rng.normal(size=(40, 1)),
    )
    trace = arviz_base.from_dict({"posterior": {"b": b, "c": c}})
    fit = pmd.median(trace, X, coef="b", cutpoints="c", family="ordinal")
    higher = expit((b[0] @ X.T)[..., None] - c[0, :, None]).mean(axis=0)
    assert (fit.decide(X, COSTS) == (higher > 0.2).sum(axis=1)).all()


def test_labelled_costs_follow_their_labels_or_are_refused(rng):
    draws, X = rng.normal(1, 0.3, size=(40, 1)), np.linspace(-3, 3, 30)[:, None]
    fit = pmd.median(draws, X, family="bernoulli", classes=["no", "yes"])
    expected = np.where((1 / (1 + np.exp(-X @ draws.T))).mean(axis=1) > 0.2, "yes", "no")
    frame = pd.DataFrame([[0, 4], [1, 0]], ["yes", "no"], ["yes", "no"])
    for costs in (frame, xr.DataArray(frame), pd.Series(COSTS)):
        assert (fit.decide(X, costs) == expected).all()
    for costs, message in [
        (pl.DataFrame(frame.to_dict("list")), "Label both"),
        (frame.reset_index(drop=True), "Label both"),
        ({"false_negative": -4, "false_positive": -1}, "cheaper than the right"),
        ({"false_negative": np.ones(30), "false_positive": 1}, "one number"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.decide(X, costs)


@pytest.mark.parametrize(
    ("costs", "message"),
    [({"false_negative": 1}, "needs"), ([1, 2], "shape"), ([[0, np.nan], [1, 0]], "NaN")],
)
def test_bad_costs_are_refused(rng, costs, message):
    with pytest.raises(ValueError, match=message):
        pmd.median(rng.normal(size=(9, 1)), [[1.0]], family="bernoulli").decide([[1.0]], costs)


def test_risk_prices_every_estimator_in_the_users_units(rng):
    draws, X, y = logistic(rng, n_draws=200)
    fit, p = (
        pmd.median(draws, X, y=y, family="bernoulli"),
        expit(X @ draws.reshape(-1, 4).T).mean(axis=1),
    )
    table = pmd.risk(fit, costs=COSTS)
    assert table.loc["predicate_median", "risk"] == pytest.approx(
        np.where(fit.predict(), 1 - p, 4 * p).mean()
    )
    assert table.loc[["decide", "bayes"], "risk"].values == pytest.approx(
        np.minimum(1 - p, 4 * p).mean()
    )
    assert table.loc["decide", "observed_risk"] == pytest.approx(
        np.where(p > 0.2, 1 - y, 4 * y).mean()
    )
    assert (pmd.risk(fit, costs=COSTS, pointwise=True)["decide"] == (p > 0.2)).all()
    assert "fit.decide" in repr(pmd.compare(draws, X, family="bernoulli", threshold=0.2))
    assert "fit.decide" not in repr(pmd.compare(fit))


def test_live_and_loaded_fits_agree_on_raw_rows(rng, tmp_path):
    rows, new = raw_rows(rng), raw_rows(rng, 40)
    fit, draws = fitted(rng, rows)
    loaded, (X, offset) = reloaded(fit, tmp_path), design_of(new)
    pd.testing.assert_frame_equal(loaded.predictive(new), fit.predictive(new))
    pd.testing.assert_frame_equal(pmd.monitor(loaded, new), pmd.monitor(fit, new))
    exact = expit(X @ draws.T + offset[:, None]).mean(axis=1)
    assert loaded.predictive(new)["mean"].values == pytest.approx(exact, abs=0.03)
    lazy = dd.from_pandas(new, npartitions=3, sort=False)
    pd.testing.assert_frame_equal(loaded.predictive(lazy), fit.predictive(new))
    assert (loaded.decide(lazy, COSTS).compute() == fit.decide(new, COSTS)).all()
    new.iloc[2, 0] = np.nan
    assert loaded.predictive(new, errors="coerce").isna().all(axis=1).tolist() == list(
        np.arange(40) == 2
    )
    assert np.isnan(loaded.decide(new, COSTS, errors="coerce")).sum() == 1


def test_an_unseen_group_has_the_spread_of_all_the_groups(rng):
    rows = raw_rows(rng)
    fit, draws = fitted(rng, rows, "gaussian")
    each = [design_of(rows.assign(site=site)) for site in rows["site"].unique()]
    pooled = np.hstack([X @ draws.T + offset[:, None] for X, offset in each])
    table = fit.predictive(rows.assign(site="new"), new_groups="population")
    expected = [pooled.mean(axis=1), *np.quantile(pooled, [0.055, 0.945], axis=1)]
    assert (np.abs(table.iloc[:, :3].to_numpy().T - expected) < 0.5 * pooled.std(axis=1)).all()


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_an_unseen_group_gets_the_mean_over_all_the_groups(rng, family):
    rows = raw_rows(rng)
    fit, draws = fitted(rng, rows, family, n_draws=4000)
    each = [design_of(rows.assign(site=site)) for site in rows["site"].unique()]
    pooled = np.hstack([X @ draws.T + offset[:, None] for X, offset in each])
    exact = (expit if family == "bernoulli" else np.exp)(pooled).mean(axis=1)
    found = fit.predictive(rows.assign(site="new"), new_groups="population")["mean"]
    assert found.values == pytest.approx(exact, rel=0.1)
    assert found.sum() == pytest.approx(exact.sum(), rel=0.02)


def test_a_file_without_draws_says_so_and_no_file_holds_a_row(rng, tmp_path):
    rows = raw_rows(rng)
    fit = fitted(rng, rows)[0]
    fit.save(tmp_path / "whole.json")
    text = (tmp_path / "whole.json").read_text(encoding="utf-8")
    assert not any(f"{value:.9f}"[:-1] in text for value in np.log(rows["dose"]))
    loaded = reloaded(fit, tmp_path, draws=0)
    assert (loaded.predict(rows) == fit.predict(rows)).all()
    for call in (
        loaded.predictive,
        loaded.predict_proba,
        lambda X: loaded.decide(X, COSTS),
        lambda X: pmd.monitor(loaded, X),
    ):
        with pytest.raises(ValueError, match="draws=0"):
            call(rows)


def test_monitor_names_what_moved(rng):
    fit = fitted(rng, raw_rows(rng, 300))[0]
    new = raw_rows(rng, 300)
    table = pmd.monitor(fit, new)
    votes = fit.predictive(new)["vote"]
    assert table.loc["contested", "new"] == pytest.approx(((votes > 0.25) & (votes < 0.75)).mean())
    assert table.attrs["advice"].endswith("keep using the model.")
    table = pmd.monitor(fit, new.assign(dose=1000 * new["dose"]))
    assert table.loc["unfamiliar", "new"] == 1
    assert "units and the coding of 'dose'" in table.attrs["advice"]
    table = pmd.monitor(fit, new.assign(site="south"))
    assert table["shift"].idxmax() == "site"
    table = pmd.monitor(
        fit,
        new.assign(site=np.resize(["new", "south", None], 300)),
        new_groups="population",
        errors="coerce",
    )
    assert table.loc[["unseen_group", "blank"], "new"].tolist() == pytest.approx([1 / 2, 1 / 3])


def test_one_far_row_or_a_missing_rare_level_is_no_alarm(rng):
    X, new = (pd.DataFrame({"dose": rng.normal(size=400), "rare": 0.0, "fixed": 0.0}) for _ in "ab")
    X.loc[:1, "rare"], new.loc[0, "dose"] = 1.0, 28.0
    fit = pmd.median(rng.normal(1, 0.1, (200, 3)), X, family="bernoulli")
    assert "keep using" in pmd.monitor(fit, new).attrs["advice"]
    assert "'dose' moved" in pmd.monitor(fit, new.assign(dose=X["dose"] / 100)).attrs["advice"]


def test_an_offset_is_watched_like_a_column(rng):
    X, offset = rng.normal(size=(300, 2)), rng.normal(size=300)
    fit = pmd.median(rng.normal(1, 0.1, (200, 2)), X, family="poisson", offset=offset)
    assert "keep using" in pmd.monitor(fit, X, offset=offset[::-1]).attrs["advice"]
    assert "'offset' moved" in pmd.monitor(fit, X, offset=offset + np.log(7)).attrs["advice"]
