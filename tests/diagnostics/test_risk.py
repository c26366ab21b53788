"""`risk` against its definitions."""

import arviz_base
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax

import pmdepth as pmd
from tests.diagnostics.builders import chains
from tests.problems import logistic


def test_risk_by_hand():
    # Three draws of four say yes to the first row, but their probabilities average 0.475.
    draws = logit([[0.6], [0.6], [0.6], [0.1]])
    table = pmd.risk(draws, [[1.0], [-1.0]], [1, 1], {"yes": [logit(0.6)]}, family="bernoulli")
    assert table.loc["bayes", "risk"] == pytest.approx(0.475)
    assert table.loc["yes"].tolist() == pytest.approx([0.525, 0.05, 0.25, 0.5])
    assert table.loc["vote", "risk"] == pytest.approx(0.525)
    assert table.loc["mean", "excess_risk"] == 0
    assert table.loc["gibbs", "risk"] == pytest.approx(0.75 * 0.525 + 0.25 * 0.475)


@pytest.mark.parametrize("threshold", [0.5, 0.2])
def test_risk_of_weighted_draws_equals_the_definitions(rng, threshold):
    draws, X, y = logistic(rng)
    weights = rng.random(400) + 1
    log_weights, flat = np.log(weights).reshape(2, -1), draws.reshape(-1, 4)
    options = {"threshold": threshold, "log_weights": log_weights, "smooth": False}
    fit = pmd.median(draws, X[:100], family="bernoulli", **options)
    table = pmd.risk(fit, X[100:], y[100:])
    each, y = expit(X[100:] @ flat.T), y[100:]
    p, votes = (np.average(x, axis=1, weights=weights) for x in (each, each > threshold))

    def cost(yes, truth):
        return 2 * np.mean(threshold * yes * (1 - truth) + (1 - threshold) * (1 - yes) * truth)

    ours = expit(X[100:] @ fit.vector)
    deciders = {"predicate_median": ours > threshold, "vote": votes > 0.5, "gibbs": votes}
    for name, yes in (deciders | {"bayes": p > threshold}).items():
        assert table.loc[name, "risk"] == pytest.approx(cost(yes, p))
        assert table.loc[name, "observed_risk"] == pytest.approx(cost(yes, y))
    excess = 2 * np.mean(np.abs(p - threshold) * ((ours > threshold) != (p > threshold)))
    assert table.loc["predicate_median", "excess_risk"] == pytest.approx(excess)
    assert table.loc["predicate_median", "plugin_bound"] == pytest.approx(2 * abs(ours - p).mean())

    listed = pmd.risk(fit, pd.DataFrame(X[100:], index=range(100, 300)), pointwise=True)
    assert listed.index.tolist() == list(range(100, 300))
    assert (listed["bayes"] == (p > threshold)).all()
    assert listed["bayes_risk"].mean() == pytest.approx(table.loc["bayes", "risk"])


def test_risk_and_theorem_4_of_a_softmax(rng):
    draws, X = rng.normal(size=(2, 3)) + rng.normal(size=(1, 300, 2, 3)), rng.normal(size=(50, 2))
    y, fit = rng.integers(3, size=50), pmd.median(draws, X, family="categorical")
    table, eta = pmd.risk(fit, X, y), X @ draws[0]
    assert table.loc["bayes", "risk"] == pytest.approx(1 - softmax(eta, 2).mean(0).max(1).mean())
    gibbs = (eta.argmax(axis=2) != y).mean()
    assert table.loc["gibbs", "observed_risk"] == pytest.approx(gibbs)
    assert not (table["excess_risk"] > table["plugin_bound"]).any()
    promised = pmd.guarantees(fit, X, y, kl=1.0)
    depth = (eta.argmax(axis=2) == fit.predict()).mean(axis=0).min()
    assert promised.loc["error", "bound"] == pytest.approx(gibbs / depth)
    assert set(promised.loc[["error_of_mean", "pac_bayes_of_mean"], "status"]) == {"unavailable"}


def test_the_risk_of_an_ordinal_model_is_the_distance_in_classes(rng):
    beta, cuts = 1 + chains(rng, 1), np.array([-1, 1]) + 0.1 * chains(rng, 2)
    trace = arviz_base.from_dict({"posterior": {"b": beta, "c": cuts}})
    X, y = rng.normal(size=(40, 1)), rng.integers(3, size=40)
    fit = pmd.median(trace, X, coef="b", cutpoints="c", family="ordinal", y=y)
    table = pmd.risk(fit, points={"far": [-3, -1, 1]})
    above = expit((beta @ X.T)[..., None] - cuts[:, :, None]).mean(axis=(0, 1))
    assert table.loc["bayes", "risk"] == pytest.approx(np.minimum(above, 1 - above).sum() / 40)
    assert table.loc["predicate_median", "observed_risk"] == abs(fit.predict() - y).mean()
    assert 0.1 < table.loc["far", "excess_risk"] <= table.loc["far", "plugin_bound"]
