"""The figures on test rows, against scikit-learn, SciPy and simulation."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from pmdepth.diagnostics.performance import class_scores


def two_classes(p, hits, trials=1):
    return class_scores(np.c_[1 - p, p], np.c_[trials - hits, hits].astype(float))


def test_counts_and_ties_give_the_auc_of_single_trials(rng):
    p, trials = rng.random(200).round(1), rng.integers(0, 6, 200)
    hits = rng.binomial(trials, p)
    found = two_classes(p, hits, trials)
    ones, zeros = np.repeat(p, hits), np.repeat(p, trials - hits)
    expected = stats.mannwhitneyu(ones, zeros).statistic / len(ones) / len(zeros)
    assert found.loc[1, "auc"] == pytest.approx(expected)
    assert found.loc[1, "cases"] == hits.sum()


def test_each_of_several_classes_is_set_against_the_rest(rng):
    p = rng.dirichlet([1, 1, 1, 1], 300)
    counts = rng.multinomial(1, np.c_[p[:, :2], 1 - p[:, :2].sum(axis=1), np.zeros(300)])
    found = class_scores(p, counts.astype(float))
    expected = [metrics.roc_auc_score(counts[:, at], p[:, at]) for at in range(3)]
    np.testing.assert_allclose(found["auc"], [*expected, np.nan])


def test_the_interval_of_an_auc_holds_the_true_one(rng):
    many, held = special.expit(rng.normal(-2, 1, 200_000)), 0
    auc = metrics.roc_auc_score(rng.random(len(many)) < many, many)
    for p in many[:18_000].reshape(30, 600):
        found = two_classes(p, rng.random(600) < p)
        held += found.loc[1, "low"] < auc < found.loc[1, "high"]
    assert held >= 25
