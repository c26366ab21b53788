"""What a small model is chosen for: its predictions, its signs, and the terms it may not use."""

from itertools import combinations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.special import expit, ndtr, softmax
from sklearn.linear_model import LogisticRegression

import pmdepth as pmd
from pmdepth.fit import small_terms
from pmdepth.fit.small_draws import projected_draws
from tests.model.term_models import reloaded

pytestmark = pytest.mark.filterwarnings("ignore:No useful depth")


def rare_event(rng, n_rows):
    X = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 5))])
    slopes = np.array([-3.3, 0.9, -0.7, 0.6, 0, 0])
    p = expit(X @ slopes)
    return rng.multivariate_normal(slopes, np.linalg.inv((X.T * p * (1 - p)) @ X), 600), X


def shared_budget(seed):
    """Positive effects of columns with a fixed sum. Least squares on a few gives negative ones."""
    rng = np.random.default_rng(seed)
    spend = 8 * rng.dirichlet([3] * 4, 50) + rng.normal(0, 0.3, (50, 4))
    slopes = rng.gamma([9, 8, 7, 1], 0.1, (300, 4)) * [1, -1, 1, 1]
    X = np.column_stack([np.ones(50), (spend - spend.mean(axis=0)) * [1, -1, 1, 1]])
    return np.column_stack([rng.normal(0, 0.3, 300), slopes]), X


@pytest.mark.parametrize("delta", [0, 0.02])
@pytest.mark.parametrize("size", [1, 3])
def test_a_rare_event_gets_its_strongest_terms(rng, size, delta):
    draws, X = rare_event(rng, 400)
    fit = pmd.median(draws, X, family="bernoulli", max_terms=size, delta=delta)
    assert np.flatnonzero(fit.vector).tolist() == list(range(size + 1))
    assert np.abs(expit(X @ fit.vector) - fit.predict_proba()[:, 1]).mean() < 0.01


def test_without_useful_depth_it_is_the_best_logistic_fit_to_the_predictive(rng):
    X = np.column_stack([np.ones(300), rng.normal(size=(300, 5)) + rng.normal(size=(300, 1))])
    draws = rng.normal([0.3, 1, 0.9, 0.8, 0.7, 0.6], 0.05, (300, 6))
    p = expit(X @ draws.T).mean(axis=1)

    def fitted(used):
        learner = LogisticRegression(C=1e9, tol=1e-9, fit_intercept=False)
        learner.fit(np.tile(X[:, used], (2, 1)), np.repeat([1, 0], 300), np.append(p, 1 - p))
        eta = X[:, used] @ learner.coef_[0]
        return np.sum(np.logaddexp(0, eta) - p * eta), eta

    best = min((fitted([0, *x]) for x in combinations(range(1, 6), 2)), key=lambda x: x[0])
    fit = pmd.median(draws, X, family="bernoulli", max_terms=2)
    assert fit.depth < 0.25 and X @ fit.vector == pytest.approx(best[1], abs=0.01)


@pytest.mark.parametrize(("vote", "term"), [(0.05, "rare"), (0.49, "common")])
def test_depth_chooses_only_if_it_tells_the_terms_apart(rng, vote, term):
    """The term "common" predicts better, but without "rare" the last row is decided as positive."""
    rows = [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]] * 50 + [[0.05, 0, 1]]
    X = pd.DataFrame(rows, columns=["main", "common", "rare"])
    draws = rng.normal([2, 0.2, 0], [0.01, 0.01, 0.2], (400, 3))
    draws[:, 2] -= np.quantile(draws @ X.iloc[-1], 1 - vote)
    fit = pmd.median(draws, X, family="bernoulli", max_terms=2)
    assert fit.terms == ("main", term) and fit.depth > 0.45 and fit.exact


@pytest.mark.parametrize("case", ["probit", "threshold", "softmax", "copies"])
def test_its_coefficients_give_the_probabilities_that_ship(rng, case):
    X = np.column_stack([np.ones(300), rng.normal(size=(300, 3))])
    draws = rng.normal([-1, 1.2, 0.8, 0.7], 0.05, (200, 4))
    options, inverse = {"family": "bernoulli"}, expit
    if case == "probit":
        options, inverse = options | {"link": "probit"}, ndtr
    elif case == "threshold":
        options["threshold"] = 0.05
    elif case == "copies":
        X[:, 1:] = X[:, 1:] > 1
    else:
        draws = rng.normal(rng.normal(size=(4, 4)), 0.05, (200, 4, 4))
        options, inverse = {"family": "categorical"}, lambda eta: softmax(eta, axis=1)
    fit = pmd.median(draws, X, max_terms=1, **options)
    shipped = fit.predict_proba() if case == "softmax" else fit.predict_proba()[:, 1]
    assert inverse(fit.linear_predictor()) == pytest.approx(shipped, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
@pytest.mark.parametrize(("delta", "most"), [(0, 1000), (0, 0), (0.05, 1000)])
def test_every_size_keeps_the_signs(monkeypatch, seed, family, delta, most):
    monkeypatch.setattr(small_terms, "MOST_ENUMERATED", most)
    monkeypatch.setattr("pmdepth.core.trimming.conflicts.SOLVES", 10)
    draws, X = shared_budget(seed)
    fit = pmd.median(draws, X, family=family, delta=delta, max_terms=4)
    for model in fit._path.models:
        slopes = model.solution.point[1:]
        assert (slopes * [1, -1, 1, 1] >= 0).all() and np.count_nonzero(slopes) == len(model.terms)


@pytest.mark.parametrize("seed", range(3))
def test_the_fit_with_signs_is_bounded_least_squares(seed):
    draws, X = shared_budget(seed)
    draws = draws.mean(axis=0) + (draws - draws.mean(axis=0)) / 50
    sd, full = (X @ draws.T).std(axis=1), pmd.median(draws, X, family="gaussian").vector
    used, bounds = [0, 1, 4], ([-np.inf, 0, 0], np.inf)
    best = lsq_linear(X[:, used] / sd[:, None], X @ full / sd, bounds, method="bvls").x
    fit = pmd.median(draws, X, family="gaussian", max_terms=2, keep=[1, 4])
    assert best[2] == fit.vector[4] == 0 and fit.vector[used] == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_the_projected_draws_keep_the_signs_and_the_total(family):
    draws, X = shared_budget(0)
    fit = pmd.median(draws, X, family=family, max_terms=3, keep=[1, 2, 4])
    weights = np.full(len(draws), 1 / len(draws))
    projected = projected_draws(fit._scorer, draws, weights, {}, fit._data.design)
    assert (projected[:, 1:] * [1, -1, 1, 1] >= 0).all() and projected[:, 4].min() < 1e-6
    inverse = expit if family == "bernoulli" else np.exp
    assert inverse(X @ projected.T).mean() == pytest.approx(inverse(X @ draws.T).mean(), rel=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "poisson"])
@pytest.mark.parametrize("left_out", [[2], [4, 7], [3, 5]])
def test_projected_draws_stay_near_the_posterior_where_the_rows_see_little(rng, family, left_out):
    angles = 2 * np.pi * np.outer(np.arange(365), np.arange(1, 7)) / 365
    year = np.column_stack([np.ones(365), np.sin(angles), np.cos(angles)])
    X = year[:150]
    covariance = np.linalg.inv(X.T @ X + np.eye(13))
    draws = rng.multivariate_normal(covariance @ X.T @ X[:, 1], covariance, 250)
    fit = pmd.median(draws, X, family=family, max_terms=12, exclude=left_out)
    projected = projected_draws(fit._scorer, draws, np.full(250, 1 / 250), {}, fit._data.design)
    whole, small = draws @ year.T, projected @ year.T
    assert (small.std(axis=0) < 2.5 * whole.std(axis=0)).all()
    assert (abs(small.mean(axis=0) - whole.mean(axis=0)) < whole.std(axis=0)).all()
    inverse = {"gaussian": np.array, "bernoulli": expit, "poisson": np.exp}[family]
    assert inverse(small[:, :150]).mean() == pytest.approx(inverse(whole[:, :150]).mean(), rel=1e-4)


@pytest.mark.parametrize(("size", "cause"), [(1, "max_terms="), (2, "exclude="), (5, "exclude=")])
def test_a_shallow_model_is_blamed_on_the_option_that_limits_it(rng, size, cause):
    draws, X = rng.normal(1, 0.01, (100, 3)), rng.normal(size=(40, 3))
    with pytest.warns(UserWarning, match=cause):
        pmd.median(draws, X, family="gaussian", max_terms=size, exclude=[0])


def test_the_intercept_may_change_its_sign(rng):
    X = np.column_stack([np.ones(50), rng.normal(100, 1, 50)])
    fit = pmd.median(rng.normal([-50, 1], 0.01, (100, 2)), X, family="gaussian", max_terms=0)
    assert fit.vector[0] == pytest.approx(50, abs=1)
    assert fit.predictive()["mean"].to_numpy() == pytest.approx(50, abs=1)


@pytest.mark.parametrize("size", [2, 4, 9])
def test_excluded_terms_are_neither_used_nor_needed(rng, tmp_path, size):
    draws, X = rare_event(rng, 100)
    X = pd.DataFrame(X, columns=["one", "sex", "age", "debt", "rent", "pets"])
    fit = pmd.median(draws, X, family="bernoulli", max_terms=size, exclude="sex")
    assert fit.vector[1] == 0 and len(fit.terms) == min(size, 4) and "sex" not in fit.terms
    for model in (fit, reloaded(fit, tmp_path)):
        assert model.predict_proba(X.drop(columns="sex")) == pytest.approx(fit.predict_proba())
        assert "sex" not in model.to_sql("new", "sqlite")


def test_exclude_in_the_plot_and_its_errors(rng):
    draws, X = rare_event(rng, 40)
    pc = pmd.plot_terms(draws, X, family="bernoulli", exclude=[1, "coef[2]"], backend="none")
    assert set(pc.viz["term"]["name"].values) == {"coef[3]", "coef[4]", "coef[5]"}
    for options, message in [({}, "exclude names 'sex'"), ({"keep": "coef[1]"}, "both")]:
        with pytest.raises(ValueError, match=message):
            exclude = 1 if options else "sex"
            pmd.median(draws, X, family="bernoulli", max_terms=2, exclude=exclude, **options)


@pytest.mark.parametrize("delta", [0, 0.05])
@pytest.mark.slow
def test_rows_in_dask_give_the_same_model(rng, delta):
    draws, X = rare_event(rng, 200)
    options = {"family": "bernoulli", "max_terms": 2, "delta": delta}
    lazy = pmd.median(draws, da.from_array(X, chunks=(70, -1)), **options)
    assert lazy.vector == pytest.approx(pmd.median(draws, X, **options).vector)
