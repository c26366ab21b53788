"""`compare` against scikit-learn and against counts by hand."""

import copy

import arviz_base
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats
from scipy.special import expit
from sklearn import metrics

import pmdepth as pmd
from tests import reference
from tests.diagnostics.builders import NAMED, chains
from tests.problems import logistic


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
    for name, p in (probabilities | {"posterior": fit.predict_proba(X)[:, 1]}).items():
        support, row = np.where(p > threshold, votes, 1 - votes), table.loc[name]
        assert row["differs"] == (support[:200] < 0.5).sum()
        assert row["differs_test"] == (support[200:] < 0.5).sum()
        assert row["error"] == pytest.approx(metrics.zero_one_loss(y[200:], p[200:] > threshold))
        assert row["log_loss"] == pytest.approx(metrics.log_loss(y[200:], p[200:]))
        assert name == "posterior" or row["depth"] == pytest.approx(support[:200].min())
    assert table.loc["vote", "depth"] == pytest.approx(np.maximum(votes, 1 - votes)[:200].min())
    assert table.loc["posterior", "log_loss"] == pytest.approx(
        metrics.log_loss(y[200:], each.mean(axis=1)[200:]), abs=0.002
    )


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
    monkeypatch.setattr("pmdepth.diagnostics.scores.PREDICTIVE_CELLS", 1)
    table = pmd.compare(*logistic(rng, n_rows=1500), family="bernoulli")
    assert any("1,000" in note and "1,500" in note for note in table.attrs["notes"])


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
        got = pmd.depth(fit, point=form, pointwise=True)
        np.testing.assert_allclose(got, expected)
        assert got.index.equals(frame.index)
        with pytest.raises((TypeError, ValueError)):
            pmd.depth(fit, form)
    assert pmd.depth(fit, frame.iloc[0].tolist(), point=fit) == pmd.depth(fit, frame.iloc[:1])
    assert pmd.depth(fit, point=point, X=frame.iloc[:5]) == pytest.approx(expected[:5].min())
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
        "holds NaN at coefficient": lambda: pmd.depth(fit, point=[0, np.nan, 0, 0]),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


@pytest.mark.parametrize("predicates", ["decision", "value"])
def test_agreement_on_the_class_of_a_softmax(rng, predicates):
    draws = rng.normal(size=(3, 4)) + 0.5 * rng.normal(size=(2, 300, 3, 4))
    X = rng.normal(size=(80, 3))
    table = pmd.compare(draws, sparse.csr_array(X), family="categorical", predicates=predicates)
    flat = draws.reshape(-1, 3, 4)
    votes = (X @ flat).argmax(axis=2)
    agreeing = (votes == (X @ flat.mean(axis=0)).argmax(axis=1)).mean(axis=0)
    plurality = (votes[..., None] == np.arange(4)).mean(axis=0).max(axis=1)
    assert table.loc["mean", "depth_class"] == pytest.approx(agreeing.min())
    assert table.loc["vote", "depth_class"] == pytest.approx(plurality.min())
    assert table.loc["mean", "depth_mcse"] > 0.01


@pytest.mark.parametrize("predicates", ["decision", "value"])
def test_agreement_on_an_ordinal_class(rng, predicates):
    beta, X = 1 + 0.3 * chains(rng, 2), rng.normal(size=(60, 2))
    cuts = np.array([-1, 0, 1]) + 0.1 * chains(rng, 3)
    trace = arviz_base.from_dict({"posterior": {"b": beta, "c": cuts}})
    named = {"coef": "b", "cutpoints": "c", "family": "ordinal", "predicates": predicates}
    fit = pmd.median(trace, X, threshold=0.3, **named)
    votes = ((beta @ X.T)[..., None] - cuts[:, :, None] > np.log(0.3 / 0.7)).sum(axis=-1)
    agreeing = (votes == fit.predict()).mean(axis=(0, 1))
    assert pmd.compare(fit).loc["predicate_median", "depth_class"] == pytest.approx(agreeing.min())


def test_compare_honours_delta(rng):
    draws, X, _ = logistic(rng, n_rows=60)
    fit = pmd.median(draws, X, family="bernoulli", delta=0.1)
    table, flat = pmd.compare(fit), draws.reshape(-1, 4)
    assert table.loc["predicate_median", "depth"] == pytest.approx(fit.depth)
    expected = np.sort(reference.decision_depths(flat, X, flat.mean(axis=0)))[6]
    assert table.loc["mean", "depth"] == pytest.approx(expected)
    assert table.loc["predicate_median", "depth_heldout"] > 0.5
    unlike = (fit.predict() != (X @ flat.mean(axis=0) > 0)).sum()
    assert ("same decisions as the mean" in " ".join(table.attrs["notes"])) == (unlike == 0)
    assert "own worst 6 rows" in repr(table)
    assert set() < set(pmd.contested(fit).query("set_aside").index) <= set(fit.set_aside)


def test_blocks_do_not_change_the_tables(rng, monkeypatch):
    draws, X, y = logistic(rng)
    fit = pmd.median(draws, X, family="bernoulli", y=y)
    makers = (pmd.compare, pmd.contested, pmd.risk, pmd.guarantees)
    whole = [make(fit) for make in makers]
    for module in ("model.linear_predictor", "model.designs"):
        monkeypatch.setattr(f"pmdepth.{module}.BLOCK_CELLS", 200, raising=False)
    fit = copy.copy(fit)  # The original remembers its table.
    assert len(fit._problem.blocks().map(len)) > 1
    for make, expected in zip(makers, whole, strict=True):
        pd.testing.assert_frame_equal(make(fit), expected)


def test_compare_judges_an_approximation_by_its_depth_under_reference_draws(rng):
    exact, X = rng.normal(size=(4000, 2)), rng.normal(size=(30, 2))
    shifted = rng.normal(0.6, 1.3, size=(4000, 2))
    log_weights = (stats.norm.logpdf(shifted) - stats.norm.logpdf(shifted, 0.6, 1.3)).sum(axis=1)
    plain = pmd.median(shifted, X, family="gaussian")
    repaired = pmd.median(shifted, X, family="gaussian", log_weights=log_weights)
    points = {"plain": plain, "repaired": repaired, "its mean": pmd.summary(repaired)["mean"]}
    depths = pmd.compare(pmd.median(exact, X, family="gaussian"), points=points)["depth"]
    assert depths["plain"] == pytest.approx(reference.value_depths(exact, X, plain.vector).min())
    assert depths["plain"] < 0.25 and min(depths["repaired"], depths["its mean"]) > 0.45


def test_a_blank_row_keeps_its_place_in_the_results_by_row(case):
    _, draws, X, _ = case
    fit, gappy = pmd.median(draws, X, family="bernoulli"), X[:6].copy()
    gappy[2, 1] = np.nan
    depths = pmd.depth(fit, gappy, pointwise=True, errors="coerce")
    expected = reference.decision_depths(draws, X[:6], fit.vector)
    np.testing.assert_allclose(depths, np.where(np.arange(6) == 2, np.nan, expected))
    decisions = pmd.risk(fit, gappy, pointwise=True, errors="coerce")["predicate_median"]
    assert decisions.isna().tolist() == [False, False, True, False, False, False]
    assert decisions.dropna().tolist() == np.delete(X[:6] @ fit.vector > 0, 2).tolist()


def test_another_model_is_scored_at_its_own_threshold(case):
    _, draws, X, y = case
    fit, strict = (pmd.median(draws, X, family="bernoulli", threshold=x) for x in (0.5, 0.9))
    decided = X @ strict.vector > np.log(9)
    row = pmd.compare(fit, X, y, points={"strict": strict}).loc["strict"]
    assert row["error"] == pytest.approx(np.mean(decided != y))
    assert row["depth"] == pytest.approx(((draws @ X.T > 0) == decided).mean(axis=0).min())


def test_bare_draws_take_the_test_rows_with_their_offset(rng):
    draws, X, offset = rng.gamma(2, size=(200, 2)), rng.normal(size=(30, 2)), rng.normal(size=30)
    table = pmd.compare(draws, X, family="bernoulli", offset_test=offset)
    expected = pmd.compare(pmd.median(draws, X, family="bernoulli", offset=offset))
    pd.testing.assert_frame_equal(table, expected)
    with pytest.raises(ValueError, match="Pass only one"):
        pmd.compare(draws, X, family="bernoulli", offset=0.0, offset_test=offset)
