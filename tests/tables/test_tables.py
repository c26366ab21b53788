"""`summary` against ArviZ, and `compare` against scikit-learn."""

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit
from sklearn import metrics

import pmdepth as pmd
from tests import reference
from tests.problems import logistic

NAMED = {"coef": "beta", "intercept": "alpha", "family": "bernoulli"}


@pytest.fixture
def case(rng):
    draws, X, y = logistic(rng)
    posterior = {"alpha": draws[..., 0], "beta": draws[..., 1:]}
    trace = arviz_base.from_dict(
        {"posterior": posterior, "sample_stats": {"lp": rng.normal(size=draws.shape[:2])}},
        dims={"beta": ["feature"]},
        coords={"feature": ["u", "v", "w"]},
    )
    return trace, draws.reshape(-1, 4), X, y


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ci_prob": 0.5, "ci_kind": "hdi"},
        {"var_names": ["beta"], "coords": {"feature": ["w", "u"]}},
        {"var_names": "~alpha", "kind": "stats"},
        {"var_names": "^al", "filter_vars": "regex", "round_to": 2},
    ],
)
def test_summary_agrees_with_arviz(case, options):
    trace, _, X, _ = case
    options = {"round_to": "none"} | options
    ours = pmd.summary(trace, X[:, 1:], **NAMED, **options)
    theirs = arviz_stats.summary(trace, **options)
    pd.testing.assert_frame_equal(
        ours[theirs.columns],
        theirs,
        check_frame_type=False,
        check_column_type=False,
        check_index_type=False,
    )


def test_summary_follows_rcparams_and_rounds_only_for_display(case):
    trace, draws, X, _ = case
    fit = pmd.median(trace, X[:, 1:], map_point={"alpha": 1, "beta": [2, 3, 4]}, **NAMED)
    with arviz_base.rc_context({"stats.ci_prob": 0.8, "stats.ci_kind": "hdi"}):
        table = pmd.summary(fit)
    leading = ["predicate_median", "map", "mean", "marginal_median", "sd", "hdi80_lb"]
    assert list(table)[:6] == leading
    assert list(table.index) == ["alpha", "beta[u]", "beta[v]", "beta[w]"]
    np.testing.assert_array_equal(table["predicate_median"], fit.vector)
    np.testing.assert_array_equal(table["map"], [1, 2, 3, 4])
    np.testing.assert_array_equal(table["marginal_median"], np.median(draws, axis=0))
    assert f"{fit.vector[0]:.3g} " in repr(table)


def test_without_a_map_the_best_draw_keeps_its_own_name(case):
    trace, draws, X, _ = case
    table = pmd.summary(trace, X[:, 1:], **NAMED)
    assert "map" not in table
    assert "map_point=" in repr(table)
    best = trace["sample_stats"]["lp"].values.argmax()
    np.testing.assert_array_equal(table["best_draw"], draws[best])
    assert "best_draw" not in pmd.summary(draws, X, family="bernoulli")


def test_summary_of_one_chain_and_a_fixed_coefficient(case):
    _, draws, X, _ = case
    draws[:, 0] = 2
    table = pmd.summary(draws, X, family="gaussian")
    assert table.iloc[0][["predicate_median", "mean", "sd"]].tolist() == [2, 2, 0]


@pytest.mark.parametrize("threshold", [0.5, 0.1])
def test_compare_a_classifier(case, threshold):
    _, draws, X, y = case
    fit = pmd.median(draws, X[:200], family="bernoulli", threshold=threshold, map_point=draws[0])
    table = pmd.compare(fit, X[200:], y[200:], points={"mine": draws[1]})
    estimators = ["predicate_median", "map", "mean", "marginal_median", "mine"]
    assert list(table.index) == [*estimators, "vote", "posterior"]

    each = expit(X @ draws.T)
    votes = (each > threshold).mean(axis=1)
    points = [fit.vector, draws[0], draws.mean(axis=0), np.median(draws, axis=0), draws[1]]
    probabilities = dict(zip(estimators, expit(np.array(points) @ X.T), strict=True))
    for name, p in (probabilities | {"posterior": each.mean(axis=1)}).items():
        support, row = np.where(p > threshold, votes, 1 - votes), table.loc[name]
        assert row["differs"] == (support[:200] < 0.5).sum()
        assert row["differs_test"] == (support[200:] < 0.5).sum()
        assert row["error"] == pytest.approx(metrics.zero_one_loss(y[200:], p[200:] > threshold))
        assert row["log_loss"] == pytest.approx(metrics.log_loss(y[200:], p[200:]))
        assert name == "posterior" or row["depth"] == pytest.approx(support[:200].min())
    assert table.loc["vote", "depth"] == pytest.approx(np.maximum(votes, 1 - votes)[:200].min())
    assert table.loc["predicate_median", "log_loss_calibrated"] == pytest.approx(
        metrics.log_loss(y[200:], fit.predict_proba(X[200:]))
    )


def test_every_estimator_gets_its_own_temperature(case):
    _, draws, X, y = case
    table = pmd.compare(draws, X, y, {"sharp": 10 * draws.mean(axis=0)}, family="bernoulli")
    assert table.loc["sharp", "log_loss"] > 2 * table.loc["mean", "log_loss"]
    calibrated = table["log_loss_calibrated"]
    assert calibrated["sharp"] == pytest.approx(calibrated["mean"])


def test_binomial_counts_score_like_their_trials(case):
    _, draws, X, y = case
    fit = pmd.median(draws, X, family="binomial")
    counted = pmd.compare(fit, X, np.column_stack([y + 1, np.full(len(y), 2)]))
    spelt = pmd.compare(fit, np.vstack([X, X]), np.append(y, np.ones(len(y))))
    pd.testing.assert_frame_equal(counted.loc[:, "error":], spelt.loc[:, "error":])


def test_compare_a_regression(case, rng):
    _, draws, X, _ = case
    y = X @ draws[0] + rng.normal(size=len(X))
    table = pmd.compare(draws, X=X, y=y, family="gaussian")
    mean = draws.mean(axis=0)
    assert table.loc["mean", "depth"] == reference.value_depths(draws, X, mean).min()
    assert table.loc["vote", "depth"] == 0.5
    for name in ("mean", "posterior"):
        assert table.loc[name, "rmse"] == pytest.approx(
            metrics.root_mean_squared_error(y, X @ mean)
        )


def test_a_subset_for_the_predictive_is_declared(rng, monkeypatch):
    monkeypatch.setattr("pmdepth.tables.scores.PREDICTIVE_CELLS", 1)
    table = pmd.compare(*logistic(rng, n_rows=1500), family="bernoulli")
    assert "estimated from 1,000 of the 1,500 rows" in " ".join(table.attrs["notes"])


def test_points_in_every_form(case):
    trace, draws, X, _ = case
    frame = pd.DataFrame(X[:, 1:], columns=["u", "v", "w"], index=np.arange(300)[::-1])
    fit, point = pmd.median(trace, frame, **NAMED), draws[0]
    expected = reference.decision_depths(draws, X, point)
    backwards = xr.DataArray(point[:0:-1], coords={"feature": ["w", "v", "u"]})
    for form in (
        point.tolist(),
        {"beta": point[1:], "alpha": point[0], "sigma": 1},
        {"beta": backwards, "alpha": point[0]},
        {"beta": backwards.to_pandas(), "alpha": point[0]},
        trace["posterior"].to_dataset().isel(chain=0, draw=0),
        pd.Series(point, index=pmd.summary(fit).index)[::-1],
    ):
        got = pmd.depth(fit, form, pointwise=True)
        np.testing.assert_allclose(got, expected)
        assert got.index.equals(frame.index)
    assert pmd.depth(fit, point, X=frame.iloc[:5]) == pytest.approx(expected[:5].min())
    assert pmd.depth(fit) == fit.depth


def test_bad_arguments(case):
    _, draws, X, y = case
    fit = pmd.median(draws, X, family="bernoulli")
    for message, call in {
        "finished fit": lambda: pmd.summary(fit, threshold=0.2),
        "must pick from": lambda: pmd.summary(fit, var_names="sigma"),
        "ci_prob": lambda: pmd.summary(fit, ci_prob=89),
        "Pass those too": lambda: pmd.compare(fit, y_test=y),
        "are taken": lambda: pmd.compare(fit, points={"mean": draws[0]}),
        "delta": lambda: pmd.depth(fit, delta=1),
        "holds NaN at coefficient": lambda: pmd.depth(fit, [0, np.nan, 0, 0]),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_summary_can_add_the_tukey_median(case):
    _, draws, X, _ = case
    table = pmd.summary(draws[:, :2], X[:, :2], family="bernoulli", tukey=True)
    np.testing.assert_array_equal(table["tukey_median"], pmd.tukey_median(draws[:, :2]).vector)
    assert "approximate" not in repr(table)
    assert "approximate" in repr(pmd.summary(draws, X, family="bernoulli", tukey=True))
