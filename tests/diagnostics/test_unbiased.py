"""`unbiased_depth` against the true depth, and its checks of the ratios."""

import numpy as np
import pytest
from scipy import stats

import pmdepth as pmd
from tests.diagnostics.builders import ONE_ROW, narrowed


@pytest.mark.slow
def test_the_unnormalised_estimate_is_unbiased_and_within_its_bound(rng):
    cap, truth, errors = 2 * np.exp(1 / 6), stats.norm.cdf(1), []
    for _ in range(300):
        draws, log_ratios = narrowed(rng, 20)
        found = pmd.unbiased_depth(
            draws, ONE_ROW, family="bernoulli", log_weights=log_ratios, point=[1.0], cap=cap
        )
        assert found["depth"] == pytest.approx(np.mean(np.exp(log_ratios) * (draws[:, 0] > 0)))
        errors.append(found["depth"] - truth)
    assert abs(np.mean(errors)) < 3 * stats.sem(errors)
    assert np.mean(np.abs(errors) > found["error_bound"]) < 0.05
    assert 2 * np.exp(-2 * 20 * found["error_bound"] ** 2 / cap**2) == pytest.approx(0.05)


def test_the_bound_on_the_least_depth_covers_both_sides_of_every_row(rng):
    draws, log_ratios = narrowed(rng, 1000)
    X = np.array([[1.0], [-2.0], [3.0]])
    fit = pmd.median(draws, X, family="gaussian", log_weights=log_ratios - 50)
    options = {"point": [0.2], "log_evidence": -50, "prob": 0.9}
    rows = pmd.unbiased_depth(fit, cap=3, pointwise=True, **options)
    least = pmd.unbiased_depth(fit, cap=3, **options)
    assert np.allclose(rows["depth"], np.mean(np.exp(log_ratios) * (draws[:, 0] <= 0.2)))
    assert least["depth"] == rows["depth"].min()
    for sides, bound in [(2, rows["error_bound"][0]), (6, least["error_bound"])]:
        assert sides * 2 * np.exp(-2 * 1000 * bound**2 / 9) == pytest.approx(0.1)
    assert np.isnan(pmd.unbiased_depth(fit, **options)["error_bound"])
    assert len(pmd.unbiased_depth(fit, X[:2], pointwise=True, **options)) == 2


def test_the_unbiased_depth_checks_its_assumptions(rng):
    draws, log_ratios = narrowed(rng, 1000)
    fit = pmd.median(draws, ONE_ROW, family="bernoulli", log_weights=log_ratios)
    for options, message in [
        ({"cap": 1.5}, "above cap=1.5"),
        ({"cap": 0.5}, "1 or more"),
        ({"prob": 95}, "between 0 and 1"),
        ({"log_evidence": np.nan}, "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            pmd.unbiased_depth(fit, point=[1.0], **options)
    with pytest.warns(UserWarning, match="not 1.*log_evidence"):
        pmd.unbiased_depth(fit, point=[1.0], log_evidence=3)
    with pytest.raises(ValueError, match="no density ratios"):
        pmd.unbiased_depth(draws, ONE_ROW, family="bernoulli", point=[1.0])
