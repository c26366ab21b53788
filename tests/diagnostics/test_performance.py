"""The figures on test rows, against scikit-learn, SciPy and simulation."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from pmdepth.diagnostics.performance import class_results


def two_classes(p, hits, trials=1):
    return class_results(np.c_[1 - p, p], np.c_[trials - hits, hits].astype(float))


def test_counts_and_ties_give_the_auc_of_single_trials(rng):
    p, trials = rng.random(200).round(1), rng.integers(0, 6, 200)
    hits = rng.binomial(trials, p)
    found = two_classes(p, hits, trials)
    ones, zeros = np.repeat(p, hits), np.repeat(p, trials - hits)
    expected = stats.mannwhitneyu(ones, zeros).statistic / len(ones) / len(zeros)
    assert found.classes.loc[1, "auc"] == pytest.approx(expected)
    assert found.bands["cases"].sum() == trials.sum()


def test_each_of_several_classes_is_set_against_the_rest(rng):
    p = rng.dirichlet([1, 1, 1, 1], 300)
    counts = rng.multinomial(1, np.c_[p[:, :2], 1 - p[:, :2].sum(axis=1), np.zeros(300)])
    found = class_results(p, counts.astype(float))
    expected = [metrics.roc_auc_score(counts[:, at], p[:, at]) for at in range(3)]
    np.testing.assert_allclose(found.classes["auc"], [*expected, np.nan])
    assert found.bands.query("`class` == 3")["missed"].any()


def test_true_probabilities_seldom_miss_and_tripled_odds_do(rng):
    alarms, found, held = [], [], []
    many = special.expit(rng.normal(-2, 1, 200_000))
    auc = metrics.roc_auc_score(rng.random(len(many)) < many, many)
    for _ in range(30):
        p = special.expit(eta := rng.normal(-2, 1, 600))
        results = two_classes(p, rng.random(600) < p)
        alarms.append(results.missed)
        held.append(results.classes.loc[1, "low"] < auc < results.classes.loc[1, "high"])
        found.append(two_classes(p, rng.random(600) < special.expit(eta + np.log(3))).missed)
    assert sum(alarms) <= 2 and sum(found) >= 27 and sum(held) >= 25
